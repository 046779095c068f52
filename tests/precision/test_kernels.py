"""The int8 and bfloat16 products of each backend. test_processors.py repeats it on other kernels,
some of them emulated, so the products here are small."""

import numpy as np
import pytest

import dnnact
from dnnact import _core
from tests.conftest import CPU_BACKENDS, needs_onednn
from tests.support import attention, convolutions, products
from tests.support.int8 import exact_product, hard_integers, relative_error, rotating_to
from tests.support.layouts import fenced
from tests.support.reference import as_float64
from tests.support.rules import BFLOAT16, assert_same_bits, normal


@pytest.fixture(params=CPU_BACKENDS)
def int8_backend(request):
    weight = dnnact.pack(normal((4, 4)), "int8")
    try:
        dnnact.explain("linear", normal(4), weight, backend=request.param)
    except dnnact.UnsupportedError as error:
        assert "would saturate" in str(error)
        pytest.skip("oneDNN needs VNNI")
    return request.param


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        *((rows, 128, 67) for rows in (1, 2, 3, 4, 5, 6, 7, 13)),
        *((5, 64, columns) for columns in (1, 7, 16, 33, 64, 300)),
        (200, 64, 5),
        (19, 4160, 5),
        (2, 131072, 3),
    ],
)
def test_sums_are_exact_on_inputs_made_to_saturate(rows, depth, columns, int8_backend):
    x, weight = (rotating_to(hard_integers(n, depth, 0)) for n in (rows, columns))
    out = fenced(np.zeros((rows, columns), np.float32))
    dnnact.linear(fenced(x), dnnact.pack(fenced(weight), "int8"), out=out, backend=int8_backend)
    assert_same_bits(out, exact_product(x, weight))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16], ids=str)
@pytest.mark.parametrize("activation", [None, "gelu"])
def test_a_row_has_the_same_bits_in_any_batch_and_backend(activation, dtype, int8_backend):
    x, residual = fenced(normal((21, 101), dtype)), fenced(normal((21, 75), dtype, 3))
    weight = dnnact.pack(normal((75, 101), dtype, 1), "int8")
    rest = weight, fenced(normal(75, dtype, 2)), activation
    whole = dnnact.linear(x, *rest, residual=residual, backend="simd")
    for rows in (slice(None), slice(20, 21), slice(3, 10)):
        got = dnnact.linear(x[rows], *rest, residual=residual[rows], backend=int8_backend)
        assert_same_bits(got, whole[rows])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_row_that_is_not_finite_spoils_only_itself(bad, int8_backend):
    x, weight, bias = normal((7, 70)), dnnact.pack(normal((9, 70), seed=1), "int8"), normal(9)
    x[5] = 0
    expected = dnnact.linear(x, weight, bias, "relu", backend=int8_backend)
    assert_same_bits(expected[5], np.maximum(bias, 0))
    x[1, 69], x[3, 0], expected[[1, 3]] = bad, bad, np.nan
    assert_same_bits(dnnact.linear(x, weight, bias, "relu", backend=int8_backend), expected)


@pytest.mark.parametrize("backend", ["auto", *CPU_BACKENDS])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16], ids=str)
@pytest.mark.parametrize(("rows", "depth"), [(1, 65), (19, 96)])
def test_bfloat16_rounds_the_weight_once_and_at_most_x(rows, depth, dtype, backend):
    x, weight, bias = normal((rows, depth), dtype), normal((37, depth), seed=1), normal(37, seed=2)
    packed, rounded = dnnact.pack(weight, "bfloat16"), weight.astype(BFLOAT16).astype(np.float32)
    y = dnnact.linear(x, packed, bias, backend=backend)
    try:
        products.check_forward(y, x, rounded, bias, backend="onednn")
    except AssertionError:
        products.check_forward(y, x.astype(BFLOAT16), rounded, bias, backend="onednn")
    assert y.dtype == np.float32 and relative_error(y, as_float64(x) @ weight.T + bias) < 0.004
    gradients = dnnact.linear_backward(y, x, packed, bias, backend=backend)
    products.check_backward(gradients, y, x, rounded, bias, backend="onednn")
    assert_same_bits(packed.unpack(), rounded)


@needs_onednn
def test_a_convolution_takes_bfloat16():
    x, weight = normal((1, 16, 6, 6), BFLOAT16).astype("f4"), normal((16, 16, 3, 3), seed=1)
    y = dnnact.conv(x, dnnact.pack(weight, "bfloat16"), padding=1)
    convolutions.check_forward(y, x, weight.astype(BFLOAT16), padding=1)


def test_attention_in_words():
    inputs = attention.operands(1, 1, 1, 64, 65, 6)
    got = _core.forward("rounded_attention", (*inputs, None), (False, None), None, None)
    np.testing.assert_allclose(got, attention.reference(*inputs), atol=1e-3)
