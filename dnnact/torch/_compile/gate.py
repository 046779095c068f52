"""Keeps the building of a graph, and a fork, apart from other threads' calls of optimized models.

While PyTorch traces, `torch.compiler.is_compiling()` is true in every thread. transformers then
keeps each call's hidden states in one global. Dynamo also holds a lock while it checks a call's
guards, which a forked child would wait on for ever.
"""

import contextlib
import os
import threading
from collections.abc import Iterator

# For dnnact's own handlers of a fork, which must run after ours.
import dnnact._forks  # noqa: F401

# How long other threads' calls are waited for. One of them may be waiting for this very thread.
PATIENCE_SECONDS = 5.0


class _Gate:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        # How many calls each thread is inside of, unless it is waiting to be alone.
        self.depths: dict[int, int] = {}
        self.owner: int | None = None
        # For each time that the owner has closed the gate, its depth before that.
        self.closings: list[int] = []

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self.changed:
            while self.owner not in (None, thread) and thread not in self.depths:
                self.changed.wait()
            self.depths[thread] = self.depths.get(thread, 0) + 1

    def __exit__(self, *_: object) -> None:
        thread = threading.get_ident()
        with self.changed:
            if depth := self.depths.pop(thread, 1) - 1:
                self.depths[thread] = depth
            elif self.owner is not None:
                self.changed.notify_all()

    def close(self) -> bool:
        """Stops new calls. Returns whether all that were running have ended."""
        thread = threading.get_ident()
        with self.changed:
            depth = self.depths.pop(thread, 0)
            self.changed.notify_all()
            try:
                self.changed.wait_for(lambda: self.owner in (None, thread))
            except BaseException:
                if depth:
                    self.depths[thread] = depth
                raise
            self.owner = thread
            self.closings.append(depth)
            try:
                return self.changed.wait_for(lambda: not self.depths, PATIENCE_SECONDS)
            except BaseException:
                self.open()
                raise

    def open(self) -> None:
        thread = threading.get_ident()
        with self.changed:
            if self.owner != thread:  # Ctrl-C ended the wait before a fork
                return
            if depth := self.closings.pop():
                self.depths[thread] = depth
            if not self.closings:
                self.owner = None
                self.changed.notify_all()

    def open_in_child(self) -> None:
        self.changed = threading.Condition()
        self.depths.clear()
        self.open()


# A call of a model runs inside `with passage`.
passage = _Gate()
os.register_at_fork(
    before=passage.close, after_in_parent=passage.open, after_in_child=passage.open_in_child
)


@contextlib.contextmanager
def closed() -> Iterator[bool]:
    """No call starts inside it. Gives whether all other threads' calls have ended."""
    is_alone = passage.close()
    try:
        yield is_alone
    finally:
        passage.open()
