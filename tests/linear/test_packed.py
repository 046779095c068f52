"""Packed weights: their identity, their memory, and the primitives behind them."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import torch

import dnnact
from tests.conftest import HAS_ONEDNN, ROOT, needs_onednn, run_python
from tests.support.calls import every_dtype
from tests.support.products import check_backward, check_forward
from tests.support.rules import assert_same_bits, normal

# It must never change, and must always open.
VERSION_2 = ROOT / "tests" / "data" / "manifest_v2.json"


@every_dtype
def test_a_packed_weight_never_changes(dtype):
    weight, x = normal((150, 70), dtype), normal((9, 70), dtype, 1)
    source = weight.copy("F")
    packed = dnnact.pack(source)
    source[...] = 0
    assert (packed.shape, packed.dtype, packed.nbytes) == (weight.shape, dtype, weight.nbytes)
    for _ in ("plain", "reordered"):
        packed.unpack()[...] = 0
        for same in (packed, copy.deepcopy(packed), pickle.loads(pickle.dumps(packed))):
            assert_same_bits(same.unpack(), weight)
        assert_same_bits(
            dnnact.linear(x, packed, backend="simd"), dnnact.linear(x, weight, backend="simd")
        )
        for other in (x, x.astype("f4"), x.astype("f8")):
            check_forward(dnnact.linear(other, packed), other, weight, backend="onednn")
        dnnact.cache_clear()
    with pytest.raises(AttributeError, match="never changes"):
        packed.shape = (1, 1)


@pytest.mark.parametrize("convert", [torch.from_numpy, jax.numpy.asarray], ids=["torch", "jax"])
def test_it_goes_beside_any_library(convert):
    x, weight = normal((5, 40)), normal((30, 40), seed=1)
    packed = dnnact.pack(convert(weight))
    y = dnnact.forward("linear", convert(x), packed, None, "tanh")
    assert {type(a) for a in (y, *dnnact.backward(y, y)[:2])} == {type(convert(x))}
    assert_same_bits(y, dnnact.linear(x, packed, None, "tanh"))


def test_pack_refuses_what_is_no_weight():
    with pytest.raises(TypeError, match=r"^pack: weight has dtype int64"):
        dnnact.pack(np.ones((2, 2), np.int64))
    with pytest.raises(MemoryError, match=r"^pack: cannot allocate"):
        dnnact.pack(np.broadcast_to(np.float32(1), (2**25, 2**25)))


@needs_onednn
def test_equal_layers_share_an_entry_and_keep_their_own_weights():
    x, layers = np.ones((4, 64), np.float32), [np.full((32, 64), i, np.float32) for i in (1, 2)]
    results = [dnnact.forward("linear", x, dnnact.pack(weight)) for weight in layers]
    assert [y[0, 0] for y in results] == [64, 128]
    assert [dnnact.backward(y, np.ones_like(y))[0][0, 0] for y in results] == [32, 64]
    (entry,), info = dnnact.cache_entries(), dnnact.cache_info()
    assert (entry.backend, entry.params, entry.shapes) == (
        "onednn",
        {"packed": True},
        ((4, 64), (32, 64)),
    )
    assert (info.misses, info.backward_hits) == (
        1,
        2,
    ) and "linear(packed=True)" in dnnact.cache_report()
    assert dnnact.explain("linear", x, layers[0]).backend == "simd"
    assert "no float64" in dnnact.explain("linear", x.astype("f8"), dnnact.pack(layers[0])).reason


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("rows", [1, 37, 300])
def test_threads_divide_the_sum_of_the_input_gradient(rows, threads):
    dnnact.configure(num_threads=threads)
    x, weight, dy = normal((rows, 700), seed=1), normal((1500, 700)), normal((rows, 1500), seed=2)
    dx, packed = x.copy(), dnnact.pack(weight)
    keywords = {"out": (dx, None, None, None), "needs": (True, False, False, False)}
    got = dnnact.linear_backward(dy, x, packed, accumulate=True, **keywords)
    backend = dnnact.explain("linear", x, packed).backend
    check_backward(got, dy, x, weight, backend=backend, before=(x, None, None, None))


@needs_onednn
@pytest.mark.resources
def test_many_row_counts_share_a_few_primitives():
    done = run_python(
        """
        import numpy as np, dnnact
        x, packed = np.ones((500, 96), np.float32), dnnact.pack(np.ones((128, 96), np.float32))
        assert all((dnnact.linear(x[:rows], packed) == 96).all() for rows in range(1, 501))
        """,
        env={"ONEDNN_VERBOSE": "2"},
    )
    created = [
        line for line in done.stdout.splitlines() if ",create" in line and "inner_product" in line
    ]
    assert 0 < len(created) <= 23


def test_threads_share_a_weight_from_its_first_use():
    weight, x = normal((400, 300)), normal((150, 300), seed=1)
    dnnact.configure(cache_size=2)
    for threads in (1, 3):
        packed = dnnact.pack(weight)

        def work(rows, packed=packed, threads=threads):
            dnnact.configure(num_threads=threads + rows % 2)
            check_forward(dnnact.linear(x[:rows], packed), x[:rows], weight, backend="onednn")
            assert_same_bits(packed.unpack(), weight)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, [150, 1, 37, 129] * 6))


@pytest.mark.resources
def test_one_copy_in_all_which_a_fork_shares_and_which_dies_with_its_handle():
    done = run_python("""
        import os, signal
        import numpy as np, dnnact
        from tests.support.memory import peak_growth, resident
        dnnact.configure(num_threads=2)
        x, weight = np.ones((130, 4096), np.float32), np.ones((4096, 4096), np.float32)
        def traffic(packed):
            return all((dnnact.linear(x[:n], packed) == 4096).all() for n in (1, 8, 37, 130))
        traffic(dnnact.pack(weight))
        start = resident()
        packed = dnnact.pack(weight)
        assert traffic(packed)
        dnnact.cache_clear()
        print(round((resident() - start) / weight.nbytes), flush=True)
        if os.fork() == 0:
            signal.alarm(60)
            shared = peak_growth(lambda: traffic(packed)) < weight.nbytes / 2
            os._exit(0 if shared and traffic(packed) else 1)
        del packed
        print(os.wait()[1], round((resident() - start) / weight.nbytes))
    """)
    assert done.stdout == "1\n0 0\n"


@pytest.mark.resources
@pytest.mark.parametrize(
    "weight",
    ["w", "w.T", "w.astype('f2')", "w.astype('>f4')", "np.broadcast_to(w[:, :1], w.shape)"],
)
def test_a_plain_weight_is_not_copied(weight):
    done = run_python(f"""
        import numpy as np, dnnact
        from tests.support.memory import peak_growth
        dnnact.configure(num_threads=2)
        w = np.ones((4096, 4096), np.float32)
        x, weight = np.ones((2, 150, 4096), np.float32)[:, 1:], {weight}
        grown = peak_growth(lambda: dnnact.linear(x, weight, backend="simd"))
        print((grown - 3 * x.nbytes) / 2**20)
    """)
    # The result itself, and temporaries as large as x and the result, plus 4 MiB for each thread.
    assert float(done.stdout) < 8


def traffic():
    x, weight = normal((2, 5, 8)), normal((6, 8))
    dnnact.linear(x, dnnact.pack(weight), weight[:, 0], "gelu", approximate="tanh")
    dnnact.linear(x, weight.T.copy().T, residual=x[..., :6])
    dnnact.relu(x)


def test_manifests(tmp_path):
    traffic()
    dnnact.save_manifest(tmp_path / "m.json")
    assert json.loads((tmp_path / "m.json").read_text())["version"] == 2
    for path in (tmp_path / "m.json", VERSION_2):
        with dnnact.Cache() as cache:
            assert dnnact.warm_up(path) == 3
            traffic()
        assert cache.info()[:2] == (3, 0)
        assert (cache.entries()[-1].backend == "onednn") == HAS_ONEDNN


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda inputs: inputs[0].update(order="packed"), "x cannot be packed"),
        (lambda inputs: inputs.__setitem__(1, None), "weight is missing"),
        (lambda inputs: inputs[1].update(shape=[6, 9]), "do not fit"),
    ],
)
def test_a_bad_manifest_entry_is_named(spoil, words, tmp_path):
    document = json.loads(VERSION_2.read_text())
    spoil(document["entries"][0]["inputs"])
    (tmp_path / "m.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=f"entry 1: .*{words}"):
        dnnact.warm_up(tmp_path / "m.json")
