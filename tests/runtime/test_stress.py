"""Long runs, huge arrays, and a machine that says no."""

import numpy as np
import pytest

import dnnact
from tests.conftest import CPU_BACKENDS, needs_onednn, needs_torch, run_python
from tests.support.memory import resident

pytestmark = pytest.mark.resources


def growth(step, count):
    """Of the resident set, in MiB, over `count` steps after a warm-up."""
    done = run_python(f"""
        import sys, threading
        import numpy as np, dnnact
        from tests.support.memory import resident
        backends, x = {CPU_BACKENDS}, np.ones(70_000, np.float32)
        def step(i):
            backend = backends[i % len(backends)]
            {step}
        def references():
            return sys.getrefcount(x), sys.getrefcount(x.dtype)
        for i in range({count}, {count} * 13 // 10):
            step(i)
        before, counts = resident(), references()
        for i in range({count}):
            step(i)
        assert references() == counts
        print((resident() - before) / 2**20)
    """)
    return float(done.stdout)


def test_memory_is_level_over_distinct_shapes():
    assert growth("dnnact.gelu(x[: i + 1], backend=backend)", 50_000) < 8


def test_memory_is_level_over_distinct_parameters():
    assert (
        growth("dnnact.configure(cache_size=8); dnnact.elu(x[:9], i, backend=backend)", 8000) < 16
    )


def test_memory_is_level_in_a_cache_without_a_size_limit():
    settings = "dnnact.configure(cache_size=10**9, cache_bytes='32MiB')"
    assert growth(f"{settings}; dnnact.elu(x[:9], i, backend='{CPU_BACKENDS[-1]}')", 4000) < 16


def test_memory_is_level_over_short_lived_threads():
    step = """thread = threading.Thread(target=lambda: dnnact.gelu(x[::2], backend=backend))
            thread.start()
            thread.join()"""
    assert growth(step, 2000) < 16


def test_memory_and_reference_counts_are_level_over_a_million_calls():
    step = """a = x[: i % 50]
            dnnact.backward(dnnact.forward("silu", a, backend=backend), a)
            dnnact.mul_backward(a, a, 2.0, needs=(i % 2, True))
            dnnact.bias_activation(a, [1.0], "gelu")
            dnnact.relu(a, out=dnnact.sum_to_shape(a, a.shape))
            try: dnnact.relu(x, out=a)
            except ValueError: pass
            try: dnnact.relu(x, backend=x)
            except TypeError: pass"""
    assert growth(step, 125_000) < 4


@pytest.mark.large
def test_more_than_two_to_the_31_elements():
    count = 2**31 + 70
    before = resident()
    y = dnnact.abs(np.broadcast_to(np.float16(-1), count))
    y[[2**31 - 1, -1]] = 3, 5
    dnnact.square(y, out=y)
    assert y[[0, 2**31 - 1, 2**31, -1]].tolist() == [1, 9, 1, 25]
    _, total = dnnact.add_backward(y, y, np.zeros(1), needs=(False, True))
    assert total == count + 32
    assert dnnact.square(y[:: 2**31 - 1]).tolist() == [1, 81]
    del y
    assert resident() - before < 2**28


def test_allocation_failure_under_a_memory_cap():
    done = run_python("""
        import resource
        import numpy as np, dnnact
        from tests.support.memory import resident
        def ones(mib):
            return np.broadcast_to(np.float32(1), mib * 2**18)
        dnnact.relu(ones(200))
        resource.setrlimit(resource.RLIMIT_AS, (resident("VmSize") + 100 * 2**20, -1))
        try:
            dnnact.relu(ones(1000))
        except MemoryError as error:
            print(error)
        print(dnnact.relu(ones(250))[-1], dnnact.cache_info().misses)
    """)
    assert done.stdout == "relu: cannot allocate 1048576000 bytes\n1.0 2\n"


@pytest.mark.parametrize("beside", ["numpy", pytest.param("torch", marks=needs_torch)])
@pytest.mark.parametrize("spare_mib", [1, 4, 9, 30, 60])
def test_a_large_call_when_few_threads_or_none_can_start(beside, spare_mib):
    done = run_python(f"""
        import resource, {beside}
        import numpy as np, dnnact
        from tests.support.memory import resident
        x = np.full(4_000_000, -2, np.float32)[::2]
        out = np.zeros(2_000_000, np.float32)
        dnnact.configure(num_threads=16)
        resource.setrlimit(resource.RLIMIT_AS, (resident("VmSize") + {spare_mib} * 2**20, -1))
        for _ in range(20):
            dnnact.abs(x, out=out)
        print(out.min(), out.max())
    """)
    assert done.stdout == "2.0 2.0\n"


@needs_onednn
def test_auto_needs_no_executable_memory_and_onednn_says_that_it_does():
    # Since Linux 6.3 a process can forbid itself new executable memory, as hardened services do.
    done = run_python("""
        import ctypes
        import numpy as np, dnnact
        x = np.full(2**20, 4, np.float32)
        if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) == 0:
            print(dnnact.sqrt(x)[0], dnnact.cache_entries()[0])
            try:
                dnnact.sqrt(x, backend="onednn")
            except dnnact.UnsupportedError as error:
                print(error)
    """)
    if not done.stdout:
        pytest.skip("this kernel has no PR_SET_MDWE")
    fallback, refusal = done.stdout.splitlines()
    assert fallback.startswith("2.0 ") and "simd" in fallback
    assert "could not create" in refusal and "forbidden executable memory" in refusal
