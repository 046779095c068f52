"""Each contender has its own process, stopped outside its turn because idle threads spin."""

import multiprocessing
import os
import signal
from unittest import mock

from bench.contenders import make
from bench.timing import seconds_per_call

# glibc then keeps freed pages, so a peer pays no page faults for its results.
KEEP_PAGES = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
    "MALLOC_ARENA_MAX": "1",
}


def _serve(name: str, pipe) -> None:
    call = None
    while (request := pipe.recv()) is not None:
        if not isinstance(request, float):
            call = None  # frees the last row's arrays first
            call = make(name, request)
            if call is not None:
                call()
            pipe.send(call is not None)
        else:
            pipe.send(seconds_per_call(call, request))


class Worker:
    def __init__(self, name: str, keep_pages: bool) -> None:
        context = multiprocessing.get_context("spawn")
        self._name = name
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(name, theirs))
        quiet = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with mock.patch.dict(os.environ, quiet | (KEEP_PAGES if keep_pages else {})):
            self._process.start()
        theirs.close()
        os.kill(self._process.pid, signal.SIGSTOP)

    def _ask(self, request):
        os.kill(self._process.pid, signal.SIGCONT)
        self._pipe.send(request)
        try:
            answer = self._pipe.recv()
        except EOFError:
            raise SystemExit(f"{self._name} failed; its traceback is above") from None
        os.kill(self._process.pid, signal.SIGSTOP)
        return answer

    def prepare(self, row) -> bool:
        """Whether it can run the row."""
        return self._ask(row)

    def measure(self, budget: float) -> float:
        return self._ask(budget)

    def close(self) -> None:
        self._process.kill()
        self._process.join()
