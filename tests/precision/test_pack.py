"""`pack` with a precision: errors against float64, any arrays, pickles, manifests and refusals."""

import json
import pickle
import zlib

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dnnact
from tests.conftest import run_python
from tests.support import reference
from tests.support.int8 import hard_integers, relative_error, rotating_to
from tests.support.layouts import gaps_are_untouched, relaid
from tests.support.reference import as_float64
from tests.support.rules import BFLOAT16, DTYPES, assert_same_bits, assert_within, normal

MOST_ERROR = {"int8": 0.016, "bfloat16": 0.004}
NARROW = [dtype for dtype in DTYPES if dtype.itemsize < 8]
each_precision = pytest.mark.parametrize("precision", MOST_ERROR)


def exact(x, weight):
    return np.einsum("...k,nk->...n", as_float64(x), as_float64(weight))


@each_precision
@pytest.mark.parametrize("depth", [64, 65, 100, 384, 1000, 1024, 3072, 131072])
def test_the_error_on_hard_data(depth, precision):
    count = 128 if depth < 10_000 else 24
    x, weight = normal((count, depth)), normal((count, depth), seed=1)
    cases = [x, x * 1e-25, x * 1e25, x + 1000, x * np.logspace(-25, 25, count, dtype="f4")[:, None]]
    for seed in range(8 if depth <= 1024 else 0):
        cases.append(x.copy())
        cases[-1][:, np.random.default_rng(seed).choice(depth, 1 + seed % 4)] *= 100
    packed = dnnact.pack(weight, precision)
    for case in cases:
        expected = exact(case, weight)
        sizes = np.abs(case).max(-1, keepdims=True)  # so that every row counts
        got = dnnact.linear(case, packed)
        assert 1e-4 < relative_error(got / sizes, expected / sizes) < MOST_ERROR[precision]


def test_the_ends_of_float32():
    weight = normal((40, 64), seed=1) / 100
    for size, most in [(5e37, 0.016), (1e-33, 0.02)]:
        x = normal((9, 64)) * np.float32(size)
        assert (
            relative_error(dnnact.linear(x, dnnact.pack(weight, "int8")), exact(x, weight)) < most
        )
    assert not np.isnan(dnnact.linear(x * np.float32(1e-10), dnnact.pack(weight, "int8"))).any()


@given(data=st.data())
def test_any_arrays(data):
    sizes = st.sampled_from([0, 1, 2, 7, 16, 63, 64, 65, 130, 257])
    leading = data.draw(st.sampled_from([(), (0,), (1,), (5,), (2, 3), (3, 1, 7), (200,)]))
    depth, columns = data.draw(sizes | st.just(2100)), data.draw(sizes)
    shapes = (*leading, depth), (columns, depth), (columns,), (*leading, columns)
    x, weight, bias, residual = (
        data.draw(relaid(normal(shape, data.draw(st.sampled_from(DTYPES if i > 1 else NARROW)), i)))
        for i, shape in enumerate(shapes)
    )
    bias, residual = (a if data.draw(st.booleans()) else None for a in (bias, residual))
    activation = data.draw(st.sampled_from([None, "relu", "tanh"]))
    precision = data.draw(st.sampled_from([*MOST_ERROR]))
    dnnact.configure(num_threads=data.draw(st.sampled_from([1, 2, 5])))
    packed, before = dnnact.pack(weight, precision), x.tobytes()
    y = dnnact.linear(x, packed, bias, activation, residual=residual)
    assert y.dtype == dnnact.linear(x, weight, bias, residual=residual).dtype

    z = exact(x, weight) + sum(as_float64(a) for a in (bias, residual) if a is not None)
    # Each term's rounding is independent, so the error of a sum has about this deviation.
    norms = [np.sqrt(np.square(as_float64(a)).sum(-1)) for a in (x, weight)]
    spread = (
        MOST_ERROR[precision] * norms[0][..., None] * norms[1] / np.sqrt(np.clip(depth, 1, None))
    )
    expected = reference.activation(activation, z)[0] if activation else z
    assert_within(y, expected, 6 * spread + 1e-5 * (1 + np.abs(z)))

    out = data.draw(relaid(np.zeros_like(y)))
    dnnact.linear(x, packed, bias, activation, residual=residual, out=out)
    assert gaps_are_untouched(out) and x.tobytes() == before
    assert_same_bits(out, y)
    if precision == "int8":
        dnnact.configure(num_threads=1)
        tidy = [
            None if a is None else np.array(a, a.dtype.name) for a in (x, weight, bias, residual)
        ]
        tidy[1] = dnnact.pack(tidy[1], "int8")
        assert_same_bits(dnnact.linear(*tidy[:3], activation, residual=tidy[3]), y)


@each_precision
def test_an_out_that_is_an_input(precision):
    x, residual = normal((300, 192)), normal((300, 192), seed=1)
    weight = dnnact.pack(normal((192, 192), seed=2), precision)
    expected = dnnact.linear(x, weight, residual=residual)
    for chosen in (0, 1):
        arrays = x.copy(), residual.copy()
        dnnact.linear(arrays[0], weight, residual=arrays[1], out=arrays[chosen])
        assert_same_bits(arrays[chosen], expected)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@pytest.mark.parametrize(("precision", "nbytes"), [("int8", 70 * 132), ("bfloat16", 70 * 200)])
def test_the_handle(precision, nbytes, dtype):
    weight, x = normal((70, 100), dtype), normal((3, 100), dtype)
    packed = dnnact.pack(weight, precision=precision)
    assert (packed.shape, packed.dtype, packed.precision) == ((70, 100), dtype, precision)
    assert packed.nbytes == nbytes and precision in repr(packed)
    assert packed.unpack().dtype == dtype and relative_error(packed.unpack(), weight) < 0.008
    assert dnnact.pack(packed) is dnnact.pack(packed, precision) is packed
    assert dnnact.pack(weight).precision is None
    assert_same_bits(dnnact.pack(dnnact.pack(weight), precision).unpack(), packed.unpack())

    y, saved = dnnact.linear(x, packed), pickle.dumps(packed)
    assert len(saved) < nbytes + 250 and pickle.dumps(pickle.loads(saved)) == saved
    assert_same_bits(dnnact.linear(x, pickle.loads(saved)), y)


@each_precision
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_the_largest_values_unpack_to_finite_ones(precision, dtype):
    # bfloat16 refuses the very largest of float32.
    largest = float(ml_dtypes.finfo(dtype).max)
    largest = min(largest, 3.38e38) if (precision, dtype) == ("bfloat16", "f4") else largest
    weight = (np.sign(normal((40, 100))) * np.float64(largest)).astype(dtype)
    weight[::2, 1:] = 1
    packed = dnnact.pack(weight, precision)
    for own in (packed, pickle.loads(pickle.dumps(packed))):
        assert_within(own.unpack(), as_float64(weight), np.full(weight.shape, 0.05 * largest))
        assert_same_bits(own.unpack(), packed.unpack())
    if dtype == np.float16:
        (other,) = {*MOST_ERROR} - {precision}
        assert np.isfinite(dnnact.pack(packed, other).unpack()).all()
        assert precision == "int8" or np.array_equal(packed.unpack(), weight)


def test_an_exact_weight_keeps_its_infinities():
    assert dnnact.pack(np.float16([[np.inf, -np.inf]])).unpack().tolist() == [[np.inf, -np.inf]]


def test_a_pickle_holds_the_rotated_rows_and_then_their_scales():
    values = hard_integers(5, 128, 0)
    packed = dnnact.pack(rotating_to(values), "int8")
    assert values.astype("i1").tobytes() + np.full(5, 64, "<f4").tobytes() in pickle.dumps(packed)
    assert_same_bits(packed.unpack(), rotating_to(values))


@each_precision
def test_a_damaged_pickle_is_refused(precision):
    load, (version, header, stored, checksum) = dnnact.pack(normal((3, 64)), precision).__reduce__()
    flipped = bytes([stored[0] ^ 1]) + stored[1:]
    with pytest.raises(ValueError, match="damaged: its checksum"):
        load(version, header, flipped, checksum)
    with pytest.raises(ValueError, match="newer release"):
        load(2, header, stored, checksum)
    forged = [
        (header, stored[:-1]),
        (header, stored[:-4] + b"\xff" * 4),  # a NaN
        (header, b"\x80\x7f" + stored[2:]),  # -128, or an infinity
        (("float64", *header[1:]), stored),
        (("float32", (3, -64), precision), stored),
        (("float32", (2**40, 2**17), precision), stored),
        (("float32", (2**62, 0), "int8"), b""),
        ((*header[:2], "int4"), stored),
        (None, stored),
    ]
    for fields, data in forged:
        with pytest.raises((ValueError, MemoryError), match=r"damaged|too large"):
            load(version, fields, data, zlib.crc32(data, zlib.crc32(ascii(fields).encode())))


@each_precision
def test_keys_reports_and_manifests_name_the_precision(precision, tmp_path):
    x, weight, path = normal((2, 64)), normal((8, 64)), tmp_path / "manifest.json"
    dnnact.linear(x, dnnact.pack(weight))
    dnnact.save_manifest(path)
    assert json.loads(path.read_text())["version"] == 2
    packed = dnnact.pack(weight, precision)
    dnnact.linear(x, packed)
    assert dnnact.cache_info().misses == 2 and f"precision={precision}" in dnnact.cache_report()
    assert dnnact.explain("linear", x, packed).params == {"packed": True, "precision": precision}
    dnnact.save_manifest(path)
    assert json.loads(path.read_text())["version"] == 3
    with dnnact.Cache() as cache:
        assert dnnact.warm_up(path) == 2
        dnnact.linear(x, packed)
        assert cache.info()[:2] == (1, 0)
    text = path.read_text()
    for old, new in [(precision, "int4"), ('"packed", "pre', '[0, 1], "pre'), ("32", "64")]:
        path.write_text(text.replace(old, new))
        with pytest.raises(ValueError, match=r"entry 2: .*(precision|float64)"):
            dnnact.warm_up(path)


def with_one(value, dtype=np.float32):
    weight = np.ones((300, 70), dtype)
    weight[298, 69] = value
    return weight


@pytest.mark.parametrize(
    ("weight", "precision", "error", "words"),
    [
        (with_one(1), "int4", ValueError, "precision must be 'bfloat16', 'int8' or None"),
        (with_one(1), "bf16", ValueError, "did you mean 'bfloat16'"),
        (with_one(1), "packed", ValueError, "precision must be"),
        (with_one(1), np.int8, TypeError, "precision must be"),
        (with_one(1, np.float64), "int8", TypeError, "float64"),
        (with_one(1, np.float64), "bfloat16", TypeError, "float64"),
        (with_one(np.nan), "int8", ValueError, "finite, but row 298"),
        (with_one(-np.inf, BFLOAT16), "int8", ValueError, "finite"),
        (with_one(np.nan), "bfloat16", ValueError, "finite"),
        (with_one(3.4e38), "bfloat16", ValueError, "too large for bfloat16"),
        (np.ones((2, 2, 2), "f4"), "int8", ValueError, r"shape \(N, K\)"),
        (np.broadcast_to(np.float32(1), (10**6, 131073)), "int8", ValueError, "at most 131,072"),
    ],
)
def test_refusals_of_pack(weight, precision, error, words):
    before = dnnact._core.pool_counters()["packed_bytes"]
    with pytest.raises(error, match=f"^pack: .*{words}"):
        dnnact.pack(weight, precision)
    assert dnnact._core.pool_counters()["packed_bytes"] <= before


def test_refusals_of_a_call():
    x, weight = normal((2, 64)), dnnact.pack(normal((64, 64)), "int8")
    with pytest.raises(TypeError, match="x is float64, but the weight is packed as int8"):
        dnnact.linear(as_float64(x), weight)
    with pytest.raises(dnnact.UnsupportedError, match="int8 weight is for inference"):
        dnnact.linear_backward(x, x, weight)
    assert dnnact.cache_info()[:2] == (0, 0)
    with pytest.raises(dnnact.UnsupportedError, match="int8 weight is for inference"):
        dnnact.backward(dnnact.forward("linear", x, weight, None, "gelu"), x)
    with pytest.raises(dnnact.UnsupportedError, match="int8 weight is for inference"):
        dnnact.linear(torch.ones(2, 64, requires_grad=True), weight).sum().backward()


def test_a_handle_that_is_initialized_again_is_refused_by_backward():
    x, weight = normal((64, 64)), dnnact.pack(normal((64, 64)))
    y = dnnact.forward("linear", x, weight)
    weight.__init__(x, "int8")
    with pytest.raises(ValueError, match="weight is not packed as it was in forward"):
        dnnact.backward(y, x)


@pytest.mark.resources
@pytest.mark.parametrize(("precision", "share"), [("int8", 0.27), ("bfloat16", 0.53)])
def test_a_copy_is_small_and_a_fork_shares_it(precision, share):
    done = run_python(
        f"""
        import os, re, numpy as np, dnnact
        from pathlib import Path
        from tests.support.memory import resident

        weight = np.ones((8192, 4096), "f4")
        inputs = [np.ones((rows, 4096), "f4") for rows in (1, 24)]
        dnnact.configure(num_threads=1)
        for x in inputs:
            dnnact.linear(x, dnnact.pack(weight, "{precision}"))
        before = resident()
        packed = dnnact.pack(weight, "{precision}")
        for x in inputs:
            dnnact.linear(x, packed)
        print((resident() - before) / weight.nbytes, flush=True)
        if os.fork() == 0:
            for x in inputs:
                dnnact.linear(x, packed)
            totals = Path("/proc/self/smaps_rollup").read_text()
            own = re.search(r"Private_Dirty:\\s*(\\d+)", totals)
            print(int(own[1]) * 1024 / weight.nbytes, flush=True)
            os._exit(0)
        os.wait()
        """
    )
    kept, private = map(float, done.stdout.split())
    assert 0.2 < kept < share and private < 0.12
