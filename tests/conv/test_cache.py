"""What conv keeps from call to call: primitives, reordered weights and pooled buffers."""

import pickle
import platform
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnact
from tests.conftest import needs_onednn, run_python
from tests.support.convolutions import channels_last, check_backward, check_forward
from tests.support.rules import BFLOAT16, assert_same_bits, normal

pytestmark = needs_onednn


def onednn_events(code):
    """What oneDNN created or executed, as lists of (event, primitive) between lines of dashes."""
    done = run_python("import numpy as np, dnnact\n" + code, env={"ONEDNN_VERBOSE": "2"})
    return [re.findall(r"(create|exec)\S*?,cpu,(\w+)", part) for part in done.stdout.split("---")]


@pytest.mark.resources
def test_a_chain_reorders_nothing_after_its_first_time_and_backward_is_built_on_first_use():
    first, second, backward, again = onednn_events("""
x = np.ones((2, 20, 20, 32), np.float32).transpose(0, 3, 1, 2)
weights = [dnnact.pack(np.ones((32, 32, k, k), np.float32)) for k in (5, 3, 3)]
for _ in range(2):
    y = x
    for weight in weights:
        y = dnnact.forward("conv", y, weight, None, "relu", padding="same", residual=y)
    print("---", flush=True)
dnnact.backward(y, y)
print("---", flush=True)
dnnact.backward(y, y)
assert dnnact.cache_info()[:2] == (6, 2)
""")
    assert first.count(("create", "convolution")) == 2 and ("exec", "reorder") in first
    assert set(second) == {("exec", "convolution")}
    assert backward.count(("create", "convolution")) == 2
    assert {event for event, _ in again} == {"exec"}


def test_an_entry_serves_both_passes_and_names_its_kernel():
    x, weight = normal((2, 8, 9, 9)), normal((4, 8, 3, 3))
    y = dnnact.conv(x, weight, None, "relu", stride=(2, 1), padding="valid")
    dnnact.conv_backward(y, x, weight, None, "relu", stride=[2, 1])
    (entry,), report = dnnact.cache_entries(), dnnact.cache_report()
    options = {"stride": (2, 1), "padding": 0, "dilation": 1, "groups": 1}
    assert (entry.backend, entry.params) == ("onednn", {"activation": "relu", **options})
    assert (entry.hits, dnnact.cache_info().backward_hits) == (1, 1)
    assert re.search("brg|jit|gemm", entry.implementation) and "slow" not in entry.implementation
    assert entry.implementation in report and entry.build_seconds > 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the case is one of oneDNN's for SSE")
def test_a_reference_kernel_is_called_slow():
    done = run_python(
        """
        import numpy as np, dnnact
        x, weight = np.ones((1, 16, 7, 9, 7), np.float32), np.ones((2, 16, 5, 3, 5), np.float32)
        options = {"padding": "same", "dilation": (1, 1, 2)}
        dnnact.conv_backward(dnnact.conv(x, weight, **options), x, weight, **options)
        print(dnnact.cache_report())
        """,
        env={"DNNACT_MAX_ISA": "sse2"},
    )
    assert "[slow reference kernel" in done.stdout


def test_temporaries_come_from_the_pool():
    x, weight = normal((2, 64, 40, 40)), normal((64, 64, 3, 3))
    dnnact.configure(num_threads=1)
    counts = []
    for _ in range(3):
        dnnact.conv_backward(dnnact.conv(x, weight, padding=1), x, weight, None, "relu", padding=1)
        counts.append(dnnact.cache_info()[8:10])
    assert counts[2][1] == counts[1][1] and counts[2][0] - counts[1][0] > 6


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16], ids=str)
@pytest.mark.parametrize("groups", [1, 4, 72])
def test_a_packed_weight_never_changes_whatever_its_layouts(dtype, groups):
    weight = normal((72, 72 // groups, 3, 3), dtype)
    source = weight.copy()
    packed = dnnact.pack(source)
    source[...] = 0
    options = {"padding": 1, "groups": groups}
    for size, own in [(30, dtype), (1, dtype), (7, np.float32), (30, dtype)]:
        x = normal((1, 72, size, size), own, 1)
        y = dnnact.forward("conv", x, packed, **options)
        check_forward(y, x, weight, **options)
        check_backward(dnnact.backward(y, x), x, x, weight, **options)
        assert_same_bits(pickle.loads(pickle.dumps(packed)).unpack(), weight)
        dnnact.cache_clear()


def test_equal_layers_share_an_entry_and_keep_their_own_weights():
    x = np.ones((1, 8, 3), np.float32)
    layers = [dnnact.pack(np.full((4, 8, 3), i, np.float32)) for i in (1, 2)]
    assert [dnnact.conv(x, weight)[0, 0, 0] for weight in layers] == [24, 48]
    assert dnnact.cache_info()[:2] == (1, 1)


def test_threads_share_primitives_and_a_weight_at_any_thread_count():
    weight, x = normal((40, 24, 3, 3)), channels_last(normal((2, 24, 30, 30), seed=1))
    packed = dnnact.pack(weight)
    dnnact.configure(cache_size=2)

    def work(size):
        dnnact.configure(num_threads=1 + size % 4)
        images = x[..., :size, :size]
        y = dnnact.forward("conv", images, packed)
        check_forward(y, images, weight)
        check_backward(dnnact.backward(y, y), y, images, weight)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, [30, 3, 17, 29] * 5))


@pytest.mark.resources
def test_two_copies_at_most_which_a_fork_shares_and_which_die_with_their_handle():
    done = run_python("""
        import os, signal
        import numpy as np, dnnact
        from tests.support.memory import peak_growth, resident
        dnnact.configure(num_threads=2, pool_bytes=0)
        weight = np.ones((1024, 1024, 3, 3), np.float32)
        def call(packed, size):
            y = dnnact.conv(np.ones((1, 1024, size, size), np.float32), packed)
            return (y == 9216).all()
        start = resident()
        packed = dnnact.pack(weight)
        assert all(call(packed, size) for size in (3, 4, 5, 9, 12, 16, 3))
        x = np.ones((1, 1024, 3, 3), np.float32)
        dnnact.conv_backward(x[..., :1, :1], x, packed, needs=(True, False, False, False))
        dnnact.cache_clear()
        print(round((resident() - start) / weight.nbytes) in (1, 2), flush=True)
        if os.fork() == 0:
            signal.alarm(60)
            shared = peak_growth(lambda: call(packed, 3)) < weight.nbytes / 2
            os._exit(0 if shared and call(packed, 5) else 1)
        del packed
        print(os.wait()[1], round((resident() - start) / weight.nbytes))
    """)
    assert done.stdout == "True\n0 0\n"


@pytest.mark.resources
def test_memory_levels_off_over_many_image_sizes():
    # `python -m bench.checks image_sizes` goes through 10,000.
    done = run_python("""
        import numpy as np, dnnact
        from tests.support.memory import resident
        dnnact.configure(cache_size=10**6, cache_bytes="32MiB", pool_bytes="8MiB")
        x = np.ones((1, 40, 40, 16), np.float32).transpose(0, 3, 1, 2)
        packed = dnnact.pack(np.ones((16, 16, 3, 3), np.float32))
        dnnact.conv(x, packed)
        start = resident()
        for height in range(11, 41):
            for width in range(11, 41):
                dnnact.conv(x[..., :height, :width], packed, padding=1)
        print((resident() - start) / 2**20, dnnact.cache_info().evictions)
    """)
    grown, evictions = map(float, done.stdout.split())
    assert grown < 32 + 8 and evictions > 450


def test_a_manifest_builds_the_primitives(tmp_path):
    def traffic():
        x, weight = normal((2, 4, 9, 9)), normal((6, 2, 3, 2))
        dnnact.conv(channels_last(x), dnnact.pack(weight), padding="same", groups=2)
        dnnact.conv(x, weight, normal(6), "elu", stride=(2, 1), dilation=2, groups=2, alpha=2)

    traffic()
    dnnact.save_manifest(tmp_path / "m.json")
    with dnnact.Cache() as cache:
        assert dnnact.warm_up(tmp_path / "m.json") == 2
        traffic()
    assert cache.info()[:2] == (2, 0)
