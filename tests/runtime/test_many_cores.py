"""What a machine with many cores, other caches or AMX would do. None of it needs such a machine."""

import json
import os

import numpy as np
import pytest

import dnnact
from dnnact import _core
from dnnact._cpus import cache_sizes
from tests.conftest import needs_linux, needs_onednn, needs_openmp, needs_torch, run_python
from tests.support import convolutions, products
from tests.support.rules import assert_same_bits, normal

# Multiply-adds, or elements of an activation or a norm, in about 20 microseconds.
TERMS_PER_TASK, ELEMENTS_PER_TASK = 1.5e6, 50_000
TEXT_LAYERS = [(384, 384), (384, 1536), (1536, 384), (768, 768), (768, 3072), (3072, 768)]
# ResNet-50's, as (size, channels, filters, kernel, stride).
IMAGE_LAYERS = [(224, 3, 64, 7, 2), (56, 64, 64, 1, 1)] + [
    layer
    for size, width in [(56, 64), (28, 128), (14, 256), (7, 512)]
    for layer in [
        (size, width, width, 3, 1),
        (size, width, 4 * width, 1, 1),
        (size, 4 * width, width, 1, 1),
        *[
            (2 * size, 2 * width, width, 1, 1),
            (2 * size, width, width, 3, 2),
            (2 * size, 2 * width, 4 * width, 1, 2),
        ]
        * (size < 56),
    ]
]


def calls_of(family):
    """Each call's name, the call, and the number of tasks that its work is worth."""
    if family == "conv":
        for size, channels, filters, kernel, stride in IMAGE_LAYERS:
            x = convolutions.channels_last(np.ones((1, channels, size, size), "f4"))
            weight = dnnact.pack(np.ones((filters, channels, kernel, kernel), "f4"))
            options = {"stride": stride, "padding": kernel // 2}
            terms = (size // stride) ** 2 * np.prod(weight.shape)
            call = lambda x=x, w=weight, options=options: dnnact.conv(x, w, **options)  # noqa: E731
            yield (x.shape, weight.shape, stride), call, terms / TERMS_PER_TASK
        return
    for rows in (1, 16, 128, 2048):
        for depth, columns in TEXT_LAYERS:
            x = np.ones((rows, depth), "f4")
            if family in ("gelu", "softmax", "layer_norm"):
                call = lambda x=x: getattr(dnnact, family)(x)  # noqa: E731
                yield x.shape, call, x.size / ELEMENTS_PER_TASK
            elif rows < 2048 or depth == columns:
                weight = np.ones((columns, depth), "f4", order="F" if family == "outer" else "C")
                weight = dnnact.pack(weight) if family == "packed" else weight
                call = lambda x=x, weight=weight: dnnact.linear(x, weight)  # noqa: E731
                yield (rows, depth, columns), call, x.size * columns / TERMS_PER_TASK


def longest_shares(family, threads):
    """For each call, the longest thread's share of its tasks over the least that is possible."""
    dnnact.configure(num_threads=threads)
    for name, call, worth in calls_of(family):
        call()
        members, tasks = [(1, 1), *_core.splits_during(call)][-1]
        yield name, -(-tasks // members) / tasks * min(threads, max(worth, 1))


@pytest.mark.resources
@pytest.mark.parametrize("threads", [2, 16, 64])
def test_the_layers_of_minilm_bert_and_resnet_keep_the_threads_busy(threads):
    families = ["dot", "outer", "packed", "gelu", "softmax", "layer_norm"]
    done = run_python(
        f"""
        import json
        from tests.conftest import HAS_ONEDNN
        from tests.runtime.test_many_cores import longest_shares
        families = {families} + ["conv"] * HAS_ONEDNN
        print(json.dumps([(f, *row) for f in families for row in longest_shares(f, {threads})]))
        """,
        env={"OMP_NUM_THREADS": str(threads)},
    )
    rows = json.loads(done.stdout)
    assert len(rows) > 100
    assert not [row for row in rows if row[-1] > (1.5 if threads == 2 else 2)]


@pytest.mark.resources
@needs_onednn
def test_the_finest_cuts_give_the_right_values():
    run_python(
        """
        import numpy as np, dnnact
        from tests.support import convolutions, products
        from tests.support.rules import assert_same_bits, normal

        x, weight, dy = normal((150, 700)), normal((530, 700), seed=1), normal((150, 530), seed=2)
        images, filters = normal((1, 70, 19, 17)), normal((150, 70, 3, 3), seed=1)
        packed, plain = dnnact.pack(weight), [weight, np.asfortranarray(weight)]
        dnnact.configure(num_threads=1)
        alone = [dnnact.linear(x, w) for w in plain]
        for threads in (64, 16, 2):
            dnnact.configure(num_threads=threads)
            for w, expected in zip(plain, alone):
                assert_same_bits(dnnact.linear(x, w), expected)
            products.check_forward(dnnact.linear(x, packed), x, weight, backend="onednn")
            got = dnnact.linear_backward(dy, x, packed)
            products.check_backward(got, dy, x, weight, backend="onednn")
            y = dnnact.conv(images, filters, padding=1)
            convolutions.check_forward(y, images, filters, padding=1)
            got = dnnact.conv_backward(y, images, filters, padding=1)
            convolutions.check_backward(got, y, images, filters, padding=1)
        """,
        env={"OMP_NUM_THREADS": "64"},
    )


@pytest.mark.resources
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one CPU")
@needs_linux
@needs_openmp
@pytest.mark.parametrize("first", ["numpy", pytest.param("torch", marks=needs_torch)])
@pytest.mark.parametrize("setting", ["OMP_PROC_BIND", "GOMP_CPU_AFFINITY"])
def test_openmp_pins_the_main_thread_and_not_dnnacts(setting, first):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    value = "close" if setting == "OMP_PROC_BIND" else " ".join(map(str, cpus))
    done = run_python(
        f"""
        import os
        os.sched_setaffinity(0, {cpus})
        import {first}
        import numpy as np, dnnact
        x = np.ones(10**6, "f4")
        before = set(os.listdir("/proc/self/task"))
        [(members, _)] = dnnact._core.splits_during(lambda: dnnact.gelu(x))
        [helper] = set(os.listdir("/proc/self/task")) - before
        print(len(os.sched_getaffinity(0)), members, {cpus[1]} in os.sched_getaffinity(int(helper)))
        """,
        env={setting: value, "OMP_NUM_THREADS": "2"},
    )
    assert done.stdout == "1 2 True\n"


def test_cache_sizes_are_read_from_the_kernels_files(tmp_path):
    assert cache_sizes(tmp_path) == (0, 0)
    folder = tmp_path / f"sys/devices/system/cpu/cpu{min(os.sched_getaffinity(0))}/cache"
    for index, (level, size) in enumerate([(1, "48K"), (1, "32K"), (2, "1280K"), (3, "")]):
        (folder / f"index{index}").mkdir(parents=True)
        (folder / f"index{index}/level").write_text(f"{level}\n")
        (folder / f"index{index}/size").write_text(f"{size}\n")
    assert cache_sizes(tmp_path) == (1280 << 10, 0)


def test_cache_sizes_change_the_blocks_and_no_bits(set_cache_sizes):
    x, weight = normal((700, 1600)), normal((700, 1600), seed=1)
    dnnact.configure(num_threads=2)
    results, splits = [], []
    for second_level in (1 << 19, 1 << 21):
        set_cache_sizes(second_level, 16 * second_level)
        results.append([dnnact.linear(x, weight), dnnact.layer_norm(x.T), dnnact.gelu(x)])
        splits.append(_core.splits_during(lambda: dnnact.linear(x, weight)))
    products.check_forward(results[0][0], x, weight)
    assert splits[0] != splits[1]
    for small, large in zip(*results, strict=True):
        assert_same_bits(small, large)


def planned(name, x, weight, order, params=(), features=("bfloat16", "amx")):
    inputs = [("bfloat16", x, tuple(range(len(x)))), ("bfloat16", weight, order), None, None]
    found = _core.layouts_described(name, inputs, params, "auto", -1, {*features})
    return found["backend"], *found["facts"].get("operand_bits", ())


@needs_onednn
@pytest.mark.parametrize("rows", [1, 4096])
def test_amx_serves_packed_weights_only(rows):
    assert planned("linear", (rows, 2048), (8192, 2048), (0, 1)) == ("simd",)
    assert planned("linear", (rows, 2048), (8192, 2048), "packed") == ("onednn", 16)
    assert planned("linear", (rows, 2048), (8192, 2048), "packed", features=()) == ("onednn", 32)


@needs_onednn
def test_amx_is_kept_from_the_cases_that_onednn_gets_wrong():
    for depth, bits in [(32, 32), (64, 16), (500, 32), (513, 16)]:
        shapes = "linear", (1, depth), (64, depth), "packed"
        assert planned(*shapes) == ("onednn", bits)
        assert planned(*shapes, features=["bfloat16"]) == ("onednn", 16)
    for stride, bits in [(1, 16), (2, 16), (3, 32)]:
        shapes = "conv", (1, 64, 20, 20), (64, 64, 2, 2), "packed", (stride, 0, 1, 1)
        assert planned(*shapes) == ("onednn", bits)
        assert planned(*shapes, features=["bfloat16"]) == ("onednn", 16)
