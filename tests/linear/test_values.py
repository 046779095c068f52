"""Both passes of linear against float64, in any dtypes and layouts. test_isa.py repeats it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnact
from tests.conftest import HAS_ONEDNN, needs_onednn
from tests.support.calls import every_dtype
from tests.support.layouts import fenced, gaps_are_untouched, relaid
from tests.support.products import check_backward, check_forward
from tests.support.reference import ACTIVATIONS, as_float64
from tests.support.rules import BFLOAT16, DTYPES, assert_same_bits, normal

WAYS = ["plain", "transposed", "packed", pytest.param("onednn", marks=needs_onednn)]
every_way = pytest.mark.parametrize("way", WAYS)


def given_as(way, weight):
    """The weight as it is passed, and the backend that is named."""
    if way == "packed":
        return dnnact.pack(weight), None
    if way == "transposed":
        return fenced(weight.T.copy()).T, "simd"
    return weight, "onednn" if way == "onednn" and weight.dtype != np.float64 else "simd"


def bound_of(*arguments, **keywords):
    return dnnact.explain("linear", *arguments, **keywords).backend


@st.composite
def problems(draw):
    """Each array has a dtype and a layout of its own."""
    sizes = st.sampled_from([1, 2, 5, 7, 16, 19, 37, 64, 67, 130, 257, 515, 1601])
    leading = draw(st.lists(st.sampled_from([1, 2, 3, 7, 13, 20, 50]), max_size=3))
    leading = leading if np.prod(leading) <= 450 else leading[:1]
    depth, columns = draw(sizes), draw(sizes)
    columns = columns if depth * columns * np.prod(leading) < 1e7 else 5
    usual = draw(st.sampled_from(DTYPES))
    dtypes = st.sampled_from([usual] * 8 + DTYPES)
    shapes = (*leading, depth), (columns, depth), (columns,), *[(*leading, columns)] * 2
    x, weight, bias, residual, dy = (
        draw(relaid(normal(shape, draw(dtypes), seed))) for seed, shape in enumerate(shapes)
    )
    bias, residual = (array if draw(st.booleans()) else None for array in (bias, residual))
    return x, weight, bias, residual, dy


@given(problem=problems(), data=st.data())
def test_any_arrays(problem, data):
    x, weight, bias, residual, dy = problem
    operands = x, weight, bias, residual
    sources = [np.array(array) for array in problem]
    activation = data.draw(st.sampled_from([None, "gelu", "tanh"]))
    given_weight = dnnact.pack(weight) if data.draw(st.integers(0, 3)) == 3 else weight
    wide = any(array is not None and array.itemsize == 8 for array in operands)
    names = ["auto", "simd", *["onednn"] * (HAS_ONEDNN and not wide)]
    arguments = x, given_weight, bias, activation
    keywords = {"residual": residual, "backend": data.draw(st.sampled_from(names))}
    backend = bound_of(*arguments, **keywords)
    dnnact.configure(num_threads=data.draw(st.sampled_from([1, 2, 5])))

    y = dnnact.forward("linear", *arguments, **keywords)
    kinds = {array.dtype.name for array in operands if array is not None}
    assert y.dtype.name == (kinds.pop() if len(kinds) == 1 else "float64" if wide else "float32")
    check_forward(y, x, weight, bias, activation, residual, backend)
    out = data.draw(relaid(np.zeros_like(y)))
    assert dnnact.linear(*arguments, **keywords, out=out) is out and gaps_are_untouched(out)
    assert_same_bits(out, y)

    needs = data.draw(st.tuples(*[st.booleans()] * 4))
    outs = [
        None if a is None else data.draw(st.none() | relaid(normal(a.shape, a.dtype.name, 7)))
        for a in operands
    ]
    accumulate = data.draw(st.booleans())
    before = [out.copy() if accumulate and out is not None else None for out in outs]
    options = {"needs": needs, "out": outs, "accumulate": accumulate}
    if data.draw(st.booleans()):
        got = dnnact.backward(y, dy, **options)
    else:
        got = dnnact.linear_backward(dy, *arguments, **keywords, **options)
    assert [g is not None for g in got] == [
        n and a is not None for n, a in zip(needs, operands, strict=True)
    ]
    check_backward(got, dy, x, weight, bias, activation, residual, backend, before)
    assert all(gaps_are_untouched(out) for out in outs if out is not None)
    assert all(
        np.array(a).tobytes() == s.tobytes()
        for a, s in zip(problem, sources, strict=True)
        if a is not None
    )


@every_dtype
@every_way
def test_every_tail_up_to_the_end_of_a_page(way, dtype):
    sizes = [(m, k, n) for m in (1, 7, 20) for k in (1, 3, 15, 17, 33, 63) for n in (1, 6, 65)]
    for rows, depth, columns in [*sizes, (2, 1569, 3), (19, 1025, 127), (400, 9, 70)]:
        shapes = (rows, depth), (columns, depth), (columns,), (rows, columns)
        x, weight, bias, dy = (fenced(normal(s, dtype, i)) for i, s in enumerate(shapes))
        passed, name = given_as(way, weight)
        backend = bound_of(x, passed, backend=name)
        y = dnnact.linear(x, passed, bias, residual=dy, out=fenced(dy), backend=name)
        check_forward(y, x, weight, bias, None, dy, backend)
        check_backward(
            dnnact.linear_backward(dy, x, passed, bias, backend=name),
            dy,
            x,
            weight,
            bias,
            backend=backend,
        )


@pytest.mark.parametrize("name", [name for name in ACTIVATIONS if name != "rrelu"])
def test_each_activation_is_bias_activations(name):
    # Eighths multiply and add exactly, so the argument is the same however it is summed.
    random = np.random.default_rng(0)
    x, weight, bias, dy = (
        (random.integers(-8, 9, s) / 8).astype("f4") for s in [(9, 20), (70, 20), 70, (9, 70)]
    )
    for params in ACTIVATIONS[name].cases[:2]:
        y = dnnact.forward("linear", x, weight, bias, name, **params)
        assert_same_bits(y, dnnact.bias_activation(x @ weight.T, bias, name, **params))
        dz, _ = dnnact.bias_activation_backward(dy, x @ weight.T, bias, name, **params)
        got = dnnact.linear_backward(dy, x, weight, bias, name, residual=0 * dy, **params)
        assert_same_bits(got[3], dz)
        np.testing.assert_equal(dnnact.backward(y, dy)[:3], got[:3])


@every_dtype
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("depth", "columns"), [(45, 130), (1700, 200), (513, 64)])
def test_a_row_has_the_same_bits_in_any_batch(depth, columns, order, dtype):
    x, bias = normal((410, depth), dtype), normal(columns, dtype, 1)
    weight = normal((columns, depth), dtype, 2).copy(order)
    whole = dnnact.linear(x, weight, bias, "gelu", backend="simd")
    for threads, rows in enumerate([1, 2, 3, 4, 5, 6, 7, 13, 18, 19, 37, 200]):
        dnnact.configure(num_threads=1 + threads % 4)
        for part in (x[5 : 5 + rows], np.asfortranarray(x[5 : 5 + rows])):
            assert_same_bits(
                dnnact.linear(part, weight, bias, "gelu", backend="simd"), whole[5 : 5 + rows]
            )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, BFLOAT16], ids=str)
@pytest.mark.parametrize("order", "CF")
def test_long_sums_of_like_terms(order, dtype):
    weight = np.ones((70, 65_536), dtype, order)
    # Each small term is lost when it is added straight to the 1.
    x = np.full((2, 65_536), 2.0**-54 if dtype == np.float64 else 2.0**-25, dtype)
    x[0, 0], x[1] = 1, 0.1
    # A float32 residual keeps the sum from being rounded to a half.
    residual = np.zeros((2, 70), np.float32)
    check_forward(dnnact.linear(x, weight, residual=residual, backend="simd"), x, weight)


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16], ids=str)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [2, 20])
def test_sums_in_which_every_addition_is_a_lost_tie(rows, order, dtype):
    # After the 1 come halves of its last place: as single terms, and then as sums of 256.
    x, weight = np.full((rows, 65_536), 2.0**-32, dtype), np.ones((70, 65_536), dtype, order)
    x[0, :256], x[1:, :512], x[:, 0] = 2.0**-24, 2.0**-24, 1
    residual = np.zeros((rows, 70), np.float32)
    y = dnnact.linear(x, weight, residual=residual, backend="simd")
    assert np.abs(y / as_float64(x).sum(1, keepdims=True) - 1).max() <= 2e-5


@every_way
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16], ids=str)
def test_nan_stays_in_its_row_or_column_and_survives_relu(way, dtype):
    for rows in (3, 23):
        x, weight = np.ones((rows, 37), dtype), -np.ones((67, 37), dtype)
        x[1, 0], x[1, -1], weight[4, 0], weight[65, -1] = np.nan, np.inf, np.nan, np.inf
        passed, backend = given_as(way, weight)
        expected = np.zeros((rows, 67))
        expected[:, 65], expected[1], expected[:, 4] = np.inf, np.nan, np.nan
        y = dnnact.linear(x, passed, None, "relu", backend=backend)
        np.testing.assert_array_equal(as_float64(y), expected)


@every_way
@pytest.mark.parametrize(("rows", "depth", "columns"), [(0, 3, 4), (2, 0, 4), (2, 3, 0), (0, 0, 0)])
def test_empty_axes(rows, depth, columns, way):
    x, weight, bias = normal((rows, depth)), normal((columns, depth)), normal(columns)
    passed, backend = given_as(way, weight) if way != "transposed" else (weight.T.copy().T, None)
    y = dnnact.linear(x, passed, bias, "abs", backend=backend)
    assert_same_bits(y, np.broadcast_to(np.abs(bias), (rows, columns)))
    dy = np.ones_like(y)
    dx, dweight, dbias, _ = dnnact.linear_backward(dy, x, passed, bias, backend=backend)
    assert (dx.shape, dweight.shape) == (x.shape, weight.shape)
    assert not dx.any() and not dweight.any() and (dbias == rows).all()


@every_way
def test_an_out_that_is_an_input(way):
    x, weight, dy = normal((300, 300)), normal((300, 300), seed=1), normal((300, 300), seed=2)
    passed, backend = given_as(way, weight)
    expected = dnnact.linear(x, passed, residual=dy, backend=backend)
    for chosen in (0, 1):
        arrays = [x.copy(), dy.copy()]
        dnnact.linear(arrays[0], passed, residual=arrays[1], out=arrays[chosen], backend=backend)
        assert_same_bits(arrays[chosen], expected)
    gradients = dnnact.linear_backward(dy, x, passed, backend=backend)
    dnnact.linear_backward(dy, x, passed, out=(dy, x, None, None), backend=backend)
    np.testing.assert_equal((dy, x), gradients[:2])


@pytest.mark.parametrize("backend", ["auto", pytest.param("onednn", marks=needs_onednn)])
def test_a_plain_weight_is_never_stale(backend):
    x, weight = np.ones((40, 300), np.float32), np.ones((200, 300), np.float32)
    for value in (1, 2, 3):
        weight[...] = value  # at the same address, as a freed and replaced one may be
        assert (dnnact.linear(x, weight, backend=backend) == 300 * value).all()
        assert (
            dnnact.linear_backward(x[:, :200], x, weight, backend=backend)[0] == 200 * value
        ).all()
    assert dnnact.cache_info()[:2] == (5, 1)


def test_forward_keeps_the_product_for_backward():
    x, weight, bias = normal((5, 8)), normal((3, 8)), np.zeros(3, np.float32)
    y = dnnact.forward(dnnact.linear, x, weight, bias, "relu")
    bias -= 1000  # would switch every unit off, if the product were computed again
    assert dnnact.backward(y, np.ones_like(y))[2].tolist() == (y > 0).sum(0).tolist() != [0, 0, 0]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (
            lambda x, w: dnnact.linear(x, w.T),
            ValueError,
            r"x of shape \(2, 3\) and weight of shape \(3, 4\)",
        ),
        (
            lambda x, w: dnnact.linear(x, dnnact.pack(w[None])),
            ValueError,
            r"\(2, 3\) and weight of shape \(1, 4, 3\)",
        ),
        (lambda x, w: dnnact.linear(2.0, w), ValueError, r"x of shape \(\) and"),
        (
            lambda x, w: dnnact.linear(x, w, w[0]),
            ValueError,
            r"bias has shape \(3,\), but weight of shape \(4, 3\)",
        ),
        (
            lambda x, w: dnnact.linear(x, w, residual=x),
            ValueError,
            r"residual has shape \(2, 3\), but the result has shape \(2, 4\)",
        ),
        (lambda x, w: dnnact.linear(x, None), TypeError, "weight: expected an array"),
        (lambda x, w: dnnact.linear(dnnact.pack(x), w), TypeError, "x: a PackedWeight can only be"),
        (
            lambda x, w: dnnact.linear(x, w, alpha=1),
            TypeError,
            "without an activation there is no 'alpha'",
        ),
        (lambda x, w: dnnact.linear(x, w, None, "rrelu"), ValueError, "'rrelu' cannot be fused"),
        (
            lambda x, w: dnnact.linear(x, w, None, "celu", alpha=0),
            ValueError,
            "alpha must not be 0",
        ),
        (lambda x, w: dnnact.linear(x, w, out=x), ValueError, r"out has shape \(2, 3\)"),
        (lambda x, w: dnnact.linear(x, w, backend="cuda"), dnnact.UnsupportedError, "CPU only"),
        (
            lambda x, w: dnnact.linear(x, w, backend="onednn"),
            dnnact.UnsupportedError,
            "no float64|no oneDNN",
        ),
        (lambda x, w: dnnact.linear_backward(x, x, w), ValueError, r"dy has shape \(2, 3\)"),
        (
            lambda x, w: dnnact.linear_backward(x @ w.T, x, w, needs=(1, 1)),
            TypeError,
            "needs must be a tuple of 4",
        ),
    ],
)
def test_refusals(call, error, words):
    x, weight = np.full((2, 3), 2.0), np.ones((4, 3))
    with pytest.raises(error, match=f"^linear.*{words}"):
        call(x, weight)
    assert (x == 2).all() and dnnact.cache_info()[:4] == (0, 0, 1024, 0)
