"""Threads, forks and exits."""

import ctypes
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnact
from tests.conftest import (
    CPU_BACKENDS,
    needs_linux,
    needs_onednn,
    needs_openmp,
    needs_torch,
    run_python,
)
from tests.support.rules import assert_same_bits, normal

needs_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one CPU")
COUNT_THREADS = "threads = lambda: len(__import__('os').listdir('/proc/self/task'))"


def test_sixteen_threads_on_a_cache_of_one():
    dnnact.configure(cache_size=1, pool_bytes="1MiB")
    cases = [
        (normal(n, seed=n), alpha, b)
        for n in (5, 9000, 70_001)
        for alpha in (1, 2)
        for b in CPU_BACKENDS
    ]
    expected = [
        (dnnact.elu(x, a, backend=b), dnnact.elu_backward(x, x, a, backend=b)) for x, a, b in cases
    ]

    def work(seed):
        for index in np.random.default_rng(seed).integers(len(cases), size=100):
            x, alpha, backend = cases[index]
            own = x.copy()
            assert np.array_equal(
                dnnact.elu(own, alpha, out=own, backend=backend), expected[index][0]
            )
            y = dnnact.forward("elu", x, alpha, backend=backend)
            dnnact.cache_clear() if index == 0 else dnnact.cache_report()
            assert np.array_equal(dnnact.backward(y, x), expected[index][1])

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert dnnact.cache_info().currsize <= 1


def test_each_concurrent_call_counts_once():
    x, cache = normal(20_000), dnnact.Cache(3)

    def work(seed):
        with cache:
            for i in range(200):
                dnnact.gelu(x[(seed + i) % 5 :])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert sum(cache.info()[:2]) == 1600


def lets_other_threads_run(call, attempts):
    """Whether a thread that only needs the GIL gets it while `call` is being repeated."""
    ran, gate = [], threading.Lock()
    gate.acquire()
    other = threading.Thread(target=lambda: (gate.acquire(), ran.append(True)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so the other thread runs only if the GIL is given up
    try:
        other.start()
        gate.release()  # unlike an Event's set, this cannot block and so give up the GIL itself
        for attempt in range(attempts):
            if ran:
                break
            call(attempt)
        return bool(ran)
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_the_gil_is_released_by_long_calls_only():
    # Into an `out`, since NumPy gives up the GIL itself while it allocates.
    long, short = normal(2_000_000), normal(64)
    assert lets_other_threads_run(lambda _: dnnact.gelu(long, out=long), 2000)
    assert not lets_other_threads_run(lambda _: dnnact.gelu(short, out=short), 20_000)


@needs_onednn
def test_the_gil_is_released_while_a_plan_compiles():
    x = normal(64)
    assert lets_other_threads_run(lambda i: dnnact.elu(x, 7.5 + i, out=x, backend="onednn"), 2000)
    dnnact.relu(x, backend="onednn")
    assert not lets_other_threads_run(
        lambda i: dnnact.relu(x[i:], out=x[i:], backend="onednn"), x.size
    )


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_values_do_not_depend_on_the_thread_count(backend):
    x = normal(300_007) * 5
    dnnact.configure(num_threads=1)
    expected = dnnact.mish(x, backend=backend)
    for threads in (2, 3, 8):
        dnnact.configure(num_threads=threads)
        assert_same_bits(dnnact.mish(x, backend=backend), expected)


@needs_two_cpus
@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize(
    ("before", "after", "workers"),
    [
        ("", "dnnact.configure(num_threads=2)", 1),
        ("", "dnnact.configure(num_threads=1)", 0),
        ("os.environ['OMP_NUM_THREADS'] = '1'", "", 0),
        pytest.param(
            "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", "", 0, marks=needs_linux
        ),
        pytest.param(
            "", "import threadpoolctl; threadpoolctl.threadpool_limits(1)", 0, marks=needs_openmp
        ),
    ],
)
def test_the_thread_budget(backend, before, after, workers):
    done = run_python(f"""
        import os; {COUNT_THREADS}
        {before}
        import numpy as np, dnnact
        {after}
        start = threads()
        dnnact.gelu(np.ones(1_000_000, np.float32), backend="{backend}")
        print(threads() - start)
    """)
    assert int(done.stdout) == workers


# Only on Linux do they have a name. Elsewhere they are the threads that came after this.
HELPERS = """import pathlib
        others = {*pathlib.Path("/proc/self/task").iterdir()}
        def helpers():
            tasks = pathlib.Path("/proc/self/task").iterdir()
            if dnnact._core.system_layer() != "linux":
                return [*{*tasks} - others - {pathlib.Path(f"/proc/self/task/{os.getpid()}")}]
            return [task for task in tasks if (task / "comm").read_text() == "dnnact\\n"]"""


@pytest.mark.resources
def test_helpers_sleep_when_idle_and_end_before_a_fork():
    done = run_python(f"""
        import os, time
        import numpy as np, dnnact
        {HELPERS}
        dnnact.configure(num_threads=3)
        before, x = dict(os.environ), np.ones(1_000_000, np.float32)
        dnnact.gelu(x)
        while any((task / "stat").read_text().split()[2] != "S" for task in helpers()):
            time.sleep(0.01)
        used = [(task / "schedstat").read_text() for task in helpers()]
        time.sleep(0.2)
        print(len(used), used == [(task / "schedstat").read_text() for task in helpers()])
        if os.fork() == 0:
            os._exit(0)
        while helpers():  # a joined thread leaves /proc a moment later
            time.sleep(0.01)
        print(dnnact.relu(x).all(), len(helpers()), os.environ == before)
    """)
    assert done.stdout == "2 True\nTrue 2 True\n"


@pytest.mark.resources
def test_a_call_does_not_wait_for_a_helper_that_cannot_run():
    # A debugger's stop freezes one thread, as a scheduler that never gets to it would.
    done = run_python(f"""
        import ctypes, os, signal, time
        import numpy as np, dnnact
        {HELPERS}
        dnnact.configure(num_threads=2)
        libc, x = ctypes.CDLL(None), np.ones(1_000_000, np.float32)
        (ready, tell), (frozen, confirm) = os.pipe(), os.pipe()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            dnnact.gelu(x)
            (helper,) = helpers()
            while (helper / "stat").read_text().split()[2] != "S":
                time.sleep(0.01)
            os.write(tell, helper.name.encode())
            os.read(frozen, 1)
            print(all((dnnact.affine(x, i) == i).all() for i in range(20)), flush=True)
            os._exit(0)
        helper, seize, interrupt, any_task = int(os.read(ready, 99)), 0x4206, 0x4207, 0x40000000
        if libc.ptrace(seize, helper, 0, 0) == 0 == libc.ptrace(interrupt, helper, 0, 0):
            os.waitpid(helper, any_task)
            os.write(confirm, b"!")
            os.waitpid(helper, any_task)
        else:
            print("forbidden")
            os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    """)
    if done.stdout == "forbidden\n":
        pytest.skip("ptrace is forbidden here")
    assert done.stdout == "True\n"


@pytest.mark.resources
@needs_torch
def test_between_pytorch_operations_and_after_a_fork():
    done = run_python("""
        import os, signal, warnings
        import torch, dnnact
        warnings.simplefilter("ignore", DeprecationWarning)
        x = torch.arange(500_000.0)
        def alternate(threads):
            torch.set_num_threads(threads)
            return all(torch.equal(dnnact.affine(x + i, -1), -i - x) for i in range(40))
        print(all(map(alternate, (2, 4, 1, 3))), torch.get_num_threads(), flush=True)
        if os.fork() == 0:
            signal.alarm(60)
            results = [dnnact.affine(x.numpy(), i)[-1] == i * 499_999 for i in range(30)]
            os._exit(0 if all(results) else 1)
        print(os.wait()[1], alternate(2))
    """)
    assert done.stdout == "True 3\n0 True\n"


@needs_onednn
@pytest.mark.parametrize("first", ["torch", "dnnact"])
@needs_torch
def test_torchs_setting_stays_as_it_was(first):
    done = run_python(f"""
        import {first}, dnnact, torch
        torch.set_num_threads(3)
        for n in (64, 1_000_000):
            x = torch.ones(n)
            dnnact.prelu_backward(x, x, x[:1], backend="onednn")
        agree = torch.nn.functional.gelu(x).allclose(dnnact.gelu(x, backend="onednn"))
        print(torch.get_num_threads(), agree)
    """)
    assert done.stdout == "3 True\n"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core leaves nothing to lower")
@needs_torch
@needs_openmp
def test_torchs_limit_holds_in_a_fresh_thread():
    done = run_python("""
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, dnnact, threadpoolctl, torch
        x = np.ones((1000, 1000), np.float32)
        dnnact.configure(num_threads=2)

        def most_members(work, prepare=lambda: None):
            with ThreadPoolExecutor(1, initializer=prepare) as fresh:
                splits = fresh.submit(dnnact._core.splits_during, work).result()
            return max((members for members, _ in splits), default=1)

        calls = [
            lambda: dnnact.gelu(x),
            lambda: dnnact.linear(x, x),
            lambda: dnnact.pack(x, "int8"),
            lambda: dnnact.attention(x, x, x),
        ]
        for threads in (2, 1):
            torch.set_num_threads(threads)
            print(*map(most_members, calls))
        torch.set_num_threads(2)
        print(most_members(calls[0], lambda: threadpoolctl.threadpool_limits(1, "openmp")))
    """)
    assert done.stdout == "2 2 2 2\n1 1 1 1\n1\n"


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_the_callers_rounding_mode_is_neither_used_nor_changed(backend):
    libm, x = ctypes.CDLL("libm.so.6"), normal(100_000)
    expected = dnnact.gelu(x, backend=backend)
    toward_zero = 0xC00 if os.uname().machine == "x86_64" else 0xC00000
    assert libm.fesetround(toward_zero) == 0
    try:
        got = dnnact.gelu(x, backend=backend)
        third = np.float32(1) / np.float32(3)
    finally:
        libm.fesetround(0)
    assert third < np.float32(1) / np.float32(3) and np.float32(1e-38) / np.float32(4) > 0
    assert_same_bits(got, expected)


@pytest.mark.resources
def test_forks_under_load():
    done = run_python(f"""
        import itertools, os, signal, threading, warnings
        import numpy as np, dnnact
        warnings.simplefilter("ignore", DeprecationWarning)
        backends, x = {CPU_BACKENDS}, np.full(200_000, -1, np.float32)
        def load():
            for i in itertools.count(1):
                backend = backends[i % len(backends)]
                y = dnnact.forward("leaky_relu", x[i % 99 :], i, backend=backend)
                dnnact.backward(y, y)
        for _ in range(3):
            threading.Thread(target=load, daemon=True).start()
        statuses = set()
        for i in range(60):
            dnnact.gelu(x)
            pid = os.fork()
            if pid == 0:
                signal.alarm(60)
                results = [dnnact.leaky_relu(x, -i - 0.5, backend=name) for name in backends]
                dnnact.configure(cache_size=1)
                os._exit(0 if all((y == i + 0.5).all() for y in results) else 1)
            statuses.add(os.waitpid(pid, 0)[1])
        print(statuses)
    """)
    assert done.stdout == "{0}\n"


@pytest.mark.resources
@pytest.mark.parametrize(
    "x",
    [
        "np.ones(9)",
        pytest.param("__import__('torch').ones(9, requires_grad=True)", marks=needs_torch),
    ],
    ids=["numpy", "autograd"],
)
def test_a_fork_during_another_threads_first_call(x):
    done = run_python(f"""
        import os, signal, sys, threading, time, warnings
        import numpy as np, dnnact
        warnings.simplefilter("ignore", DeprecationWarning)
        x, reached = {x}, threading.Event()
        def linger_in_an_import(event, arguments):
            if event == "exec" and "dnnact" in arguments[0].co_filename and not reached.is_set():
                reached.set()
                time.sleep(0.5)
        sys.addaudithook(linger_in_an_import)
        threading.Thread(target=lambda: (dnnact.relu(x), reached.set())).start()
        reached.wait()
        pid = os.fork()
        if pid == 0:
            signal.alarm(30)
            os._exit(0 if dnnact.abs(x).sum() == 9 else 1)
        print(os.waitpid(pid, 0)[1])
    """)
    assert done.stdout == "0\n"


@pytest.mark.parametrize("attempt", range(4))
def test_exit_while_threads_compute(attempt):
    done = run_python(f"""
        import itertools, threading, time
        import numpy as np, dnnact
        def load(n, backend):
            x = np.ones(n, np.float32)
            for i in itertools.count():
                dnnact.backward(dnnact.forward("elu", x, 1 + i % 3000, backend=backend), x)
                dnnact.add([1.0], 2)
        for n, backend in itertools.product((10, 20_000, 3_000_000), {CPU_BACKENDS}):
            threading.Thread(target=load, args=(n, backend), daemon=True).start()
        time.sleep(0.05 * {attempt + 1})
    """)
    assert done.stderr == ""
