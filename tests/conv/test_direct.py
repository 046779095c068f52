"""conv's forward pass on dnnact's own kernels, against float64. test_isa.py repeats it."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnact
from dnnact import _core
from tests.conftest import needs_onednn
from tests.support.convolutions import Convolution, channels_last, check_backward, check_forward
from tests.support.layouts import fenced, gaps_are_untouched, relaid
from tests.support.reference import ACTIVATIONS, as_float64
from tests.support.rules import assert_same_bits, normal

STRIP = {"avx512": 64, "avx2": 16, "sse2": 8}.get(_core.isa(), 16)
LANES = {"avx512": 16, "avx2": 8}.get(_core.isa(), 4)
LAYERS = {
    "depthwise": ((80, 1, 3, 3), {"padding": 1, "groups": 80}),
    "strided depthwise": ((48, 1, 5, 5), {"padding": 2, "stride": 2, "groups": 48}),
    "pointwise": ((112, 19, 1, 1), {}),
    "large pointwise": ((400, 700, 1, 1), {}),
    "grouped": ((3 * STRIP, 5, 3, 3), {"padding": 1, "groups": 3}),
    "stem": ((32, 3, 7, 7), {"padding": 3, "stride": 2}),
}
each_layer = pytest.mark.parametrize(("weight_shape", "options"), LAYERS.values(), ids=LAYERS)


def images_for(weight_shape, options, size=(2, 23, 17)):
    channels = weight_shape[1] * options.get("groups", 1)
    return channels_last(normal((size[0], channels, *size[1:]), seed=1))


@st.composite
def geometries(draw):
    kind = draw(st.sampled_from(["depthwise", "pointwise", "stem", "grouped"]))
    rank = draw(st.integers(1, 2))

    def per_axis(*values):
        own = values[:1] if kind == "pointwise" else values
        return np.array([draw(st.sampled_from(own)) for _ in range(rank)])

    kernel, dilation = per_axis(1, 2, 3, 3, 4, 7), per_axis(1, 1, 1, 2, 9)
    keeps_size = draw(st.sampled_from([False, False, False, True]))
    stride = per_axis(1) if keeps_size else per_axis(1, 1, 2, 3, 5)
    zeros = per_axis(0, 1, 1, 2, 11)
    least = 1 if keeps_size else np.maximum((kernel - 1) * dilation + 1 - 2 * zeros, 1)
    sizes = least + np.array([draw(st.sampled_from([0, 1, 4, 6, 12, 25])) for _ in range(rank)])
    sizes[-1] += draw(st.sampled_from([0, 0, 0, 110 if rank == 2 else 900]))
    filters = LANES * draw(st.sampled_from([1, 2, 3, 4, 5, 7, 10]))
    depths = {"depthwise": [1], "pointwise": [2, 7, 32, 300], "stem": [2, 3, 4], "grouped": [1, 6]}
    depth, groups = draw(st.sampled_from(depths[kind])), filters if kind == "depthwise" else 1
    if kind == "grouped":
        groups = draw(st.integers(2, 3))
        filters = groups * STRIP * draw(st.integers(1, 2))
    options = {
        "stride": stride.tolist(),
        "padding": "same" if keeps_size else zeros.tolist(),
        "dilation": dilation.tolist(),
        "groups": groups,
    }
    batch = draw(st.sampled_from([1, 1, 3])) if np.prod(sizes) < 1000 else 1
    return (batch, depth * groups, *sizes.tolist()), (filters, depth, *kernel.tolist()), options


def any_layout(values):
    return relaid(values) | relaid(np.moveaxis(values, 1, -1)).map(lambda a: np.moveaxis(a, -1, 1))


def lies_channels_last(x):
    strides = np.abs([x.strides[i] for i in (0, *range(2, x.ndim), 1) if x.shape[i] > 1])
    return (np.diff(strides) < 0).all()


@given(geometry=geometries(), data=st.data())
def test_any_arrays(geometry, data):
    x_shape, weight_shape, options = geometry
    shape = Convolution(x_shape, weight_shape, **options).shape
    x = data.draw(any_layout(normal(x_shape)))
    x = x if lies_channels_last(x) else channels_last(x)
    weight = normal(weight_shape, seed=1)
    bias = data.draw(st.none() | relaid(normal(shape[1], seed=2)))
    residual = data.draw(st.none() | any_layout(normal(shape, seed=3)))
    activation = data.draw(st.sampled_from([None, "relu", "relu6", "gelu"]))
    arguments = x, dnnact.pack(weight), bias, activation
    keywords = {"residual": residual, **options}

    dnnact.configure(num_threads=1)
    y = dnnact.conv(*arguments, **keywords, backend="simd")
    check_forward(y, x, weight, bias, activation, **keywords)
    dnnact.configure(num_threads=data.draw(st.sampled_from([2, 5])))
    out = data.draw(any_layout(np.zeros(shape, "f4")))
    dnnact.conv(*arguments, **keywords, backend="simd", out=out)
    assert gaps_are_untouched(out)
    assert_same_bits(out, y)
    assert_same_bits(pickle.loads(pickle.dumps(arguments[1])).unpack(), weight)


@each_layer
def test_nothing_is_read_or_written_beyond_an_array(weight_shape, options):
    def at_a_fence(images):
        return np.moveaxis(fenced(np.moveaxis(images, 1, -1)), -1, 1)

    x, weight = at_a_fence(images_for(weight_shape, options)), normal(weight_shape)
    residual = at_a_fence(normal(Convolution(x.shape, weight_shape, **options).shape, seed=2))
    bias, keywords = fenced(normal(len(weight), seed=3)), {"residual": residual, **options}
    out = at_a_fence(residual)
    dnnact.conv(x, dnnact.pack(weight), bias, **keywords, backend="simd", out=out)
    check_forward(out, x, weight, bias, **keywords)


@each_layer
@pytest.mark.parametrize("activation", [None, "relu", "relu6"])
def test_nan_and_infinity_stay_where_they_are_seen(weight_shape, options, activation):
    x, weight = 0 * images_for(weight_shape, options), np.ones(weight_shape, "f4")
    x[0, 0, 0, 0], x[1, -1, -1, -1], x[1, 1, 5, 5] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        exact = Convolution(x.shape, weight_shape, **options).forward(as_float64(x), weight)
    bounds = {None: (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}[activation]
    y = dnnact.conv(x, dnnact.pack(weight), None, activation, **options, backend="simd")
    assert np.isnan(exact).any()
    np.testing.assert_array_equal(y, np.clip(exact, *bounds))


def test_each_activation_gives_the_bits_of_its_own_function():
    x, weight = channels_last(3 * normal((2, 5, 9, 7))), dnnact.pack(normal((32, 5, 1, 1), seed=1))
    z = dnnact.conv(x, weight, backend="simd")
    for name in ACTIVATIONS.keys() - {"rrelu"}:
        for params in ACTIVATIONS[name].cases:
            y = dnnact.conv(x, weight, None, name, **params, backend="simd")
            assert_same_bits(y, dnnact.bias_activation(z, np.zeros(1, "f4"), name, **params))


@needs_onednn
@each_layer
def test_auto_takes_them_and_backward_shares_the_entry(weight_shape, options):
    x, weight = images_for(weight_shape, options, (2, 9, 8)), normal(weight_shape) / 8
    bias = normal(len(weight), seed=2)
    arguments = x, dnnact.pack(weight), bias, "gelu"
    y = dnnact.forward("conv", *arguments, **options)
    check_forward(y, x, weight, bias, "gelu", **options)
    for got in (dnnact.backward(y, y), dnnact.conv_backward(y, *arguments, **options)):
        check_backward(got, y, x, weight, bias, "gelu", **options)
    (entry,) = dnnact.cache_entries()
    assert (entry.backend, entry.hits, entry.implementation) == ("simd", 2, f"simd:{_core.isa()}")


@needs_onednn
def test_the_kept_argument_is_not_clamped():
    x, weight = channels_last(normal((2, 16, 5, 4))), normal((16, 1, 3, 3), seed=1)
    y = dnnact.forward("conv", x, dnnact.pack(weight), None, "clip", groups=16, min=-1, max=2)
    z = Convolution(x.shape, weight.shape, groups=16).forward(as_float64(x), as_float64(weight))
    check_backward(dnnact.backward(y, y), y * ((z > -1) & (z < 2)), x, weight, groups=16)
    assert dnnact.cache_entries()[0].backend == "simd"


@pytest.mark.parametrize("activation", [None, "relu6", "silu"])
def test_a_depthwise_layer_reads_bfloat16(activation):
    weight_shape, options = LAYERS["strided depthwise"]
    x, weight = images_for(weight_shape, options).astype("bfloat16"), normal(weight_shape)
    arguments = dnnact.pack(weight), None, activation
    y = dnnact.conv(x, *arguments, **options, backend="simd")
    check_forward(y, x, weight, None, activation, **options)


@needs_onednn
def test_auto_leaves_the_rest_to_onednn():
    x, weight = channels_last(normal((1, 8, 6, 6))), normal((16, 8, 1, 1))
    packed = dnnact.pack(weight)
    for arguments, options in [
        ((x, weight), {}),
        ((x.copy(), packed), {}),
        ((x.astype("f2"), packed), {}),
        ((x, packed), {"stride": 2}),
        ((x, dnnact.pack(weight[:15])), {}),
    ]:
        assert dnnact.explain("conv", *arguments, **options).backend == "onednn"
        assert dnnact.explain("conv", *arguments, **options, backend="simd").backend == "simd"
