"""Every array of a call has a dtype, layout, byte order and alignment of its own."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnnact
from tests.conftest import CUDA, HAS_ONEDNN
from tests.support import reference
from tests.support.calls import check_gradient, passes
from tests.support.layouts import gaps_are_untouched, operand_shape, relaid, shapes
from tests.support.reference import as_float64
from tests.support.rules import DTYPES, assert_elementwise, assert_same_bits, assert_sum, normal

# From three tiles to enough for a second thread.
SEVERAL_TILES = shapes(least=13_000, most=120_000)
TWO_INPUT = ["add", "sub", "mul", "div", "maximum", "prelu", "bias_activation", "gated_activation"]


@st.composite
def arrays(draw, shape, seed, dtype=None):
    return draw(relaid(normal(shape, dtype or draw(st.sampled_from(DTYPES)), seed)))


@st.composite
def inputs(draw, shape, seed):
    """Unlike an `out`, an input may also repeat its elements."""
    if draw(st.integers(0, 7)) < 7:
        return draw(arrays(shape, seed))
    return np.broadcast_to(draw(arrays(draw(operand_shape(shape)), seed)), shape)


def native(*operands):
    """The dtype of a result."""
    kinds = {operand.dtype.name for operand in operands}
    return np.dtype(kinds.pop() if len(kinds) == 1 else "f8" if "float64" in kinds else "f4")


def check_forward(data, name, arguments, value, dtype, backend):
    out = data.draw(st.none() | arrays(value.shape, 4, dtype))
    got = getattr(dnnact, name)(*arguments, out=out, backend=backend)
    assert got.dtype.name == dtype.name and (out is None or gaps_are_untouched(out))
    assert_elementwise(got, value)


def check_backward(data, name, arguments, operands, partials, backend):
    dz = data.draw(inputs(partials[0].shape, 3))
    outs = [data.draw(st.none() | arrays(x.shape, 5, native(x))) for x in operands]
    accumulate = any(out is not None for out in outs) and data.draw(st.booleans())
    before = [out.copy() if accumulate and out is not None else None for out in outs]
    sources = [np.array(array) for array in (dz, *operands)]
    needs = data.draw(st.sampled_from([(True, True), (True, False), (False, True)]))
    keywords = {"out": outs, "needs": needs} if len(operands) == 2 else {"out": outs[0]}
    got = passes(name)[1](dz, *arguments, accumulate=accumulate, backend=backend, **keywords)
    for i, gradient in enumerate(got if len(operands) == 2 else [got]):
        assert (gradient is None) == (len(operands) == 2 and not needs[i])
        assert outs[i] is None or gaps_are_untouched(outs[i])
        if gradient is not None:
            check_gradient(gradient, operands[i], dz, partials[i], before[i])
    for source, array in zip(sources, (dz, *operands), strict=True):
        assert_same_bits(array, source)


def cpu_backend(data, *operands):
    dnnact.configure(num_threads=data.draw(st.sampled_from([1, 2, 5])))
    in_onednn = HAS_ONEDNN and native(*operands) != np.float64
    return data.draw(st.sampled_from(["simd", "simd", "onednn" if in_onednn else "auto"]))


@given(data=st.data())
def test_one_input(data):
    name = data.draw(st.sampled_from(["relu", "silu", "affine", "round"]))
    x = data.draw(inputs(data.draw(SEVERAL_TILES), 1))
    value, slope = reference.activation(name, x)
    backend = cpu_backend(data, x)
    check_forward(data, name, [x], value, native(x), backend)
    check_backward(data, name, [x], [x], [slope], backend)


def check_two_inputs(data, name, full, choose_backend):
    placed = name in ("prelu", "bias_activation")
    x = data.draw(inputs(full if placed else data.draw(operand_shape(full)), 1))
    shape = data.draw(operand_shape(full))
    y = data.draw(inputs((1,) * (len(full) - len(shape)) * placed + shape, 2))
    arguments = [x, y, "silu"] if name.endswith("activation") else [x, y]
    value, *partials = reference.two_input(name, *arguments)
    if placed and y.ndim == 1:
        x, y, value, *partials = (array[None] for array in (x, y, value, *partials))
        arguments[:2] = x, y
    forward, backward = choose_backend(x, y)
    check_forward(data, name, arguments, value, native(x, y), forward)
    check_backward(data, name, arguments, [x, y], partials, backward)


@settings(max_examples=settings.default.max_examples * 2)
@given(data=st.data())
def test_two_inputs(data):
    name = data.draw(st.sampled_from(TWO_INPUT))

    def choose_backend(x, y):
        backend = "simd" if name.endswith("activation") else cpu_backend(data, x, y)
        return backend, backend if name == "prelu" else "simd"

    check_two_inputs(data, name, data.draw(SEVERAL_TILES), choose_backend)


# Each set of dtypes is compiled, so there are few examples.
@pytest.mark.parametrize("complete_backend", [CUDA], indirect=True)
@settings(max_examples=settings.default.max_examples // 16 + 1)
@given(data=st.data())
def test_two_inputs_on_the_device(complete_backend, data):
    full = data.draw(shapes(least=1000, most=5000))
    check_two_inputs(data, "mul", full, lambda *_: [complete_backend] * 2)


@given(data=st.data())
def test_sums(data):
    x = data.draw(inputs(data.draw(SEVERAL_TILES), 1))
    shape = data.draw(operand_shape(x.shape))
    out = data.draw(st.none() | arrays(shape, 2, native(x)))
    assert_sum(dnnact.sum_to_shape(x, shape, out=out), as_float64(x))
    assert out is None or gaps_are_untouched(out)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "relay",
    [np.transpose, np.flip, lambda g: g.repeat(2, 1)[:, ::2], lambda g: g.astype(">f8")],
    ids=["transposed", "reversed", "sliced", "swapped"],
)
def test_a_gradient_wider_than_its_inputs(relay, dtype):
    x, dy = np.ones((512, 512), dtype), relay(np.arange(2.0**18).reshape(512, 512) % 251)
    assert_same_bits(dnnact.relu_backward(dy, x), dy.astype(dtype))
    dx, drow = dnnact.add_backward(dy, x, x[0])
    assert_same_bits(dx, dy.astype(dtype))
    assert_sum(drow, as_float64(dy))
