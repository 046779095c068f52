"""Any forward pass on dnnact's own kernels, against float64. test_isa.py repeats it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnact
from dnnact import UnsupportedError
from tests.conftest import HAS_ONEDNN
from tests.support.convolutions import (
    MOSTLY_ZEROS,
    Convolution,
    any_layout,
    channels_last,
    check_forward,
    geometries,
)
from tests.support.layouts import fenced, gaps_are_untouched, relaid
from tests.support.reference import as_float64
from tests.support.rules import DTYPES, assert_same_bits, normal

NARROW = [dtype for dtype in DTYPES if dtype.itemsize < 8]
# Only a build with oneDNN needs to be told.
BACKEND = "simd" if HAS_ONEDNN else "auto"


@given(geometry=geometries(), data=st.data())
def test_any_arrays(geometry, data):
    x_shape, weight_shape, options = geometry
    shape = Convolution(x_shape, weight_shape, **options).shape
    dtypes = st.sampled_from([data.draw(st.sampled_from(NARROW))] * 8 + NARROW)
    x, weight, residual = (
        data.draw(any_layout(normal(own, data.draw(dtypes), seed)))
        for seed, own in enumerate([x_shape, weight_shape, shape])
    )
    bias = data.draw(st.none() | relaid(normal(shape[1], data.draw(dtypes), 5)))
    residual = residual if data.draw(st.booleans()) else None
    activation = data.draw(st.sampled_from([None, "relu", "gelu"]))
    arguments = x, dnnact.pack(weight) if data.draw(st.booleans()) else weight, bias, activation
    keywords = {"residual": residual, **options}

    dnnact.configure(num_threads=1)
    y = dnnact.forward("conv", *arguments, **keywords, backend=BACKEND)
    check_forward(y, x, weight, bias, activation, **keywords)
    dnnact.configure(num_threads=data.draw(st.sampled_from([2, 5])))
    out = data.draw(any_layout(np.zeros_like(y)))
    dnnact.conv(*arguments, **keywords, backend=BACKEND, out=out)
    assert gaps_are_untouched(out)
    assert_same_bits(out, y)
    assert {entry.backend for entry in dnnact.cache_entries()} == {"simd"}


@pytest.mark.parametrize("given_as", [np.asarray, dnnact.pack])
@pytest.mark.parametrize(("x_shape", "weight_shape", "options"), MOSTLY_ZEROS)
def test_taps_that_mostly_fall_on_zeros(x_shape, weight_shape, options, given_as):
    x, weight = normal(x_shape), normal(weight_shape, seed=1)
    y = dnnact.conv(x, given_as(weight), None, "tanh", **options, backend=BACKEND)
    check_forward(y, x, weight, None, "tanh", **options)


@pytest.mark.parametrize(
    ("weight_shape", "options", "has_patches"),
    [
        ((32, 6, 3, 3), {"padding": 1}, False),
        ((32, 6, 1, 1), {"stride": 2}, False),
        ((7, 6, 3, 3), {"padding": 1}, True),
        ((6, 2, 3, 2), {"groups": 3, "dilation": 2}, True),
        ((16, 6, 3, 3, 3), {"padding": 1}, True),
    ],
)
def test_each_image_has_its_own_bits_and_nans(weight_shape, options, has_patches):
    x, weight = normal((5, 6, *[11] * (len(weight_shape) - 2))), fenced(normal(weight_shape))
    x[1].flat[0] = np.nan
    x = np.moveaxis(fenced(np.moveaxis(x, 1, -1)), -1, 1)
    y = dnnact.conv(x, weight, None, "relu", **options, backend=BACKEND)
    assert dnnact.cache_entries()[0].implementation.endswith(":patches") == has_patches
    exact = Convolution(x.shape, weight_shape, **options).forward(as_float64(x), weight)
    np.testing.assert_allclose(y, np.maximum(exact, 0), atol=1e-4)
    assert_same_bits(dnnact.conv(x[3:4], weight, None, "relu", **options, backend=BACKEND), y[3:4])


@pytest.mark.parametrize("filters", [7, 16])
def test_an_out_that_is_an_input(filters):
    x, residual = (channels_last(normal((2, filters, 30, 30), seed=seed)) for seed in (0, 1))
    weight, keywords = normal((filters, filters, 3, 3)), {"padding": 1, "backend": BACKEND}
    for chosen in (0, 1):
        arrays = [x.copy("K"), residual.copy("K")]
        dnnact.conv(arrays[0], weight, residual=arrays[1], out=arrays[chosen], **keywords)
        check_forward(arrays[chosen], x, weight, residual=residual, padding=1)


def test_backward_is_refused():
    x, weight = normal((1, 8, 6, 6)), normal((5, 8, 1, 1))
    y = dnnact.forward("conv", x, weight, backend=BACKEND)
    words = "'simd' has no backward pass" if HAS_ONEDNN else "no oneDNN, which a convolution's back"
    with pytest.raises(UnsupportedError, match=words):
        dnnact.backward(y, y)
