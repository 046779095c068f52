"""Both passes of conv against float64, in any dtypes and layouts. test_isa.py repeats it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnact
from tests.conftest import needs_onednn
from tests.support.convolutions import (
    Convolution,
    any_layout,
    channels_last,
    check_backward,
    check_forward,
    geometries,
)
from tests.support.layouts import fenced, gaps_are_untouched, relaid
from tests.support.reference import ACTIVATIONS, as_float64
from tests.support.rules import BFLOAT16, DTYPES, assert_same_bits, normal

pytestmark = needs_onednn
NARROW = [dtype for dtype in DTYPES if dtype.itemsize < 8]
plain_and_packed = pytest.mark.parametrize("given_as", [np.asarray, dnnact.pack])


@given(geometry=geometries(), data=st.data())
def test_any_arrays(geometry, data):
    x_shape, weight_shape, options = geometry
    shape = Convolution(x_shape, weight_shape, **options).shape
    dtypes = st.sampled_from([data.draw(st.sampled_from(NARROW))] * 8 + NARROW)
    x, weight, residual, dy = (
        data.draw(any_layout(normal(own, data.draw(dtypes), seed)))
        for seed, own in enumerate([x_shape, weight_shape, shape, shape])
    )
    bias = data.draw(st.none() | relaid(normal(shape[1], data.draw(dtypes), 5)))
    residual = residual if data.draw(st.booleans()) else None
    operands = x, weight, bias, residual
    sources = [np.array(array) for array in (*operands, dy)]
    activation = data.draw(st.sampled_from([None, "gelu", "tanh"]))
    arguments = x, dnnact.pack(weight) if data.draw(st.booleans()) else weight, bias, activation
    keywords = {"residual": residual, **options}
    dnnact.configure(num_threads=data.draw(st.sampled_from([1, 2, 5])))

    y = dnnact.forward("conv", *arguments, **keywords)
    kinds = {array.dtype.name for array in operands if array is not None}
    assert y.dtype.name == (kinds.pop() if len(kinds) == 1 else "float32")
    check_forward(y, x, weight, bias, activation, **keywords)
    out = data.draw(any_layout(np.zeros_like(y)))
    assert dnnact.conv(*arguments, **keywords, out=out) is out and gaps_are_untouched(out)
    assert_same_bits(out, y)

    needs = data.draw(st.tuples(*[st.sampled_from([True, True, False])] * 4))
    outs = [
        None if a is None else data.draw(st.none() | relaid(normal(a.shape, a.dtype.name, 7)))
        for a in operands
    ]
    accumulate = data.draw(st.booleans())
    before = [out.copy() if accumulate and out is not None else None for out in outs]
    wanted = {"needs": needs, "out": outs, "accumulate": accumulate}
    if data.draw(st.booleans()):
        got = dnnact.backward(y, dy, **wanted)
    else:
        got = dnnact.conv_backward(dy, *arguments, **keywords, **wanted)
    present = [needed and a is not None for needed, a in zip(needs, operands, strict=True)]
    assert [g is not None for g in got] == present
    check_backward(got, dy, x, weight, bias, activation, before=before, **keywords)
    assert all(gaps_are_untouched(out) for out in outs if out is not None)
    for array, source in zip((*operands, dy), sources, strict=True):
        assert array is None or np.array(array).tobytes() == source.tobytes()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "options"),
    [
        pytest.param((1, 3, 131, 90), (40, 3, 7, 7), {"stride": 2, "padding": 3}, id="bands"),
        pytest.param((1, 40, 61, 50), (24, 40, 1, 1), {}, id="bands that do not overlap"),
        pytest.param((2, 3, 31, 58), (4, 3, 1, 1), {"stride": 2}, id="samples"),
        pytest.param((2, 3, 1, 9), (4, 3, 1, 1), {"stride": 2, "padding": 1}, id="only zeros"),
        pytest.param((37, 16, 9, 8), (32, 16, 3, 3), {"padding": 1}, id="groups of images"),
        pytest.param((2, 300, 5, 5), (210, 300, 3, 3), {"padding": 1}, id="blocks of filters"),
        pytest.param((1, 260, 21, 19), (130, 260, 3, 3), {"stride": 2}, id="blocks, strided"),
        pytest.param((1, 260, 400), (130, 260, 7), {"padding": "same"}, id="blocks and bands"),
        pytest.param((2, 96, 50, 40), (96, 1, 3, 3), {"padding": 1, "groups": 96}, id="depthwise"),
        pytest.param((1, 8, 1, 9000), (8, 8, 1, 4), {"padding": "same"}, id="one long row"),
        pytest.param((1, 4, 30, 20, 20), (9, 4, 3, 2, 3), {"dilation": 2}, id="slabs"),
    ],
)
def test_each_way_to_cut_up_to_the_end_of_a_page(x_shape, weight_shape, options, threads):
    def images(shape, seed):
        return np.moveaxis(fenced(np.moveaxis(normal(shape, seed=seed), 1, -1)), -1, 1)

    dnnact.configure(num_threads=threads)
    x, dy = images(x_shape, 0), images(Convolution(x_shape, weight_shape, **options).shape, 1)
    weight, bias = fenced(normal(weight_shape, seed=2)), fenced(normal(weight_shape[0], seed=3))
    y = dnnact.conv(x, weight, bias, residual=dy, out=images(dy.shape, 4), **options)
    check_forward(y, x, weight, bias, residual=dy, **options)
    outs = images(x_shape, 5), fenced(weight), None, None
    got = dnnact.conv_backward(dy, x, weight, bias, out=outs, **options)
    check_backward(got, dy, x, weight, bias, **options)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_result_is_channels_last_if_x_is(rank):
    x, weight = normal((2, 3, *[6] * rank)), normal((5, 3, *[2] * rank), seed=1)
    first, last = (dnnact.conv(a, weight, padding="same") for a in (x, channels_last(x)))
    assert first.flags.c_contiguous and np.moveaxis(last, 1, -1).flags.c_contiguous
    assert_same_bits(first, last)
    assert dnnact.conv(np.asfortranarray(x), weight).flags.c_contiguous
    assert np.moveaxis(dnnact.conv(channels_last(x)[..., 1:], weight), 1, -1).flags.c_contiguous
    one = dnnact.forward("conv", x[0], weight, padding="same")
    check_forward(one[None], x[:1], weight, padding="same")
    dx, dweight, *_ = dnnact.backward(one, one)
    check_backward((dx[None], dweight, None, None), one[None], x[:1], weight, padding="same")


def test_each_activation_is_bias_activations():
    # Eighths multiply and add exactly, so the argument is the same however it is summed.
    random, shapes = np.random.default_rng(0), [(2, 4, 9), (6, 4, 3), 6, (2, 6, 7)]
    x, weight, bias, dy = ((random.integers(-8, 9, s) / 8).astype("f4") for s in shapes)
    z = Convolution(x.shape, weight.shape).forward(x, weight).astype("f4")
    for name in ACTIVATIONS.keys() - {"rrelu"}:
        params = ACTIVATIONS[name].cases[-1]
        y = dnnact.forward("conv", x, weight, bias, name, residual=0 * dy, **params)
        assert_same_bits(y, dnnact.bias_activation(z, bias[:, None], name, **params))
        dz, _ = dnnact.bias_activation_backward(dy, z, bias[:, None], name, **params)
        assert_same_bits(dnnact.backward(y, dy)[3], dz)


@plain_and_packed
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16], ids=str)
@pytest.mark.parametrize("groups", [1, 19])
def test_nan_stays_where_it_is_seen_and_survives_relu(given_as, dtype, groups):
    x, weight = np.ones((3, 19, 7, 7), dtype), -np.ones((19, 19 // groups, 3, 3), dtype)
    x[1, 0, 0, 0] = x[1, -1, -1, -1] = np.nan
    exact = Convolution(x.shape, weight.shape, padding=1, groups=groups).forward(
        as_float64(x), as_float64(weight)
    )
    for images in (x, channels_last(x)):
        y = dnnact.conv(images, given_as(weight), None, "relu", padding=1, groups=groups)
        np.testing.assert_array_equal(as_float64(y), exact * 0)


@plain_and_packed
def test_an_empty_batch(given_as):
    x, weight, bias = normal((0, 3, 8, 8)), given_as(normal((4, 3, 3, 3))), normal(4)
    y = dnnact.forward("conv", x, weight, bias, "relu", stride=2)
    dx, dweight, dbias, _ = dnnact.backward(y, y)
    assert (y.shape, dx.shape, dweight.shape) == ((0, 4, 3, 3), x.shape, weight.shape)
    assert not dweight.any() and not dbias.any()


@plain_and_packed
def test_an_out_that_is_an_input(given_as):
    x, dy = (channels_last(normal((2, 32, 40, 40), seed=seed)) for seed in (0, 1))
    weight = given_as(normal((32, 32, 3, 3)))
    expected = dnnact.conv(x, weight, padding=1, residual=dy)
    for chosen in (0, 1):
        arrays = [x.copy("K"), dy.copy("K")]
        dnnact.conv(arrays[0], weight, padding=1, residual=arrays[1], out=arrays[chosen])
        assert_same_bits(arrays[chosen], expected)
    gradients = dnnact.conv_backward(dy, x, weight, padding=1)
    got = dnnact.conv_backward(dy, x, weight, padding=1, out=(dy, None, None, None))
    np.testing.assert_equal((dy, got[1]), gradients[:2])


def test_a_plain_weight_is_never_stale():
    x, weight = np.ones((2, 30, 5, 5), np.float32), np.ones((20, 30, 5, 5), np.float32)
    for value in (1, 2, 3):
        weight[...] = value  # at the same address, as a freed and replaced one may be
        y = dnnact.conv(x, weight)
        assert (y == 750 * value).all()
        assert (dnnact.conv_backward(np.ones_like(y), x, weight)[0] == 20 * value).all()
    assert dnnact.cache_info()[:2] == (5, 1)


def test_forward_keeps_the_product_for_backward():
    x, weight, bias = normal((5, 8, 4)), normal((3, 8, 2)), np.zeros(3, np.float32)
    y = dnnact.forward(dnnact.conv, x, weight, bias, "relu")
    bias -= 1000  # would switch every unit off, if the product were computed again
    counts = (y > 0).sum((0, 2)).tolist()
    assert dnnact.backward(y, np.ones_like(y))[2].tolist() == counts != [0, 0, 0]
