"""`backward` refuses a saved input that has changed, and no other."""

import itertools

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dnnact
from dnnact import _core
from tests.conftest import needs_onednn
from tests.support import layouts
from tests.support.producers import Producer
from tests.support.rules import DTYPES, assert_same_bits, normal


def refused(argument="x"):
    return pytest.raises(RuntimeError, match=f"^backward: .* {argument} has changed since forward")


def bits_of(array):
    return array.view(f"u{array.itemsize}")


@given(st.data())
def test_one_bit_of_any_array(data):
    values = normal(data.draw(layouts.shapes()), data.draw(st.sampled_from(DTYPES)))
    x = data.draw(layouts.relaid(values))
    repeated = np.broadcast_to(x, (*data.draw(st.sampled_from([(), (), (3,)])), *x.shape))
    y = dnnact.forward("square", repeated)
    index = tuple(data.draw(st.sampled_from([-1, 0]) | st.integers(0, n - 1)) for n in x.shape)
    bits_of(x)[(*index, ...)] ^= 1 << data.draw(st.integers(0, 8 * x.itemsize - 1))
    with refused():
        dnnact.backward(y, y)
    x.base[...] = 0  # the bytes between its elements may change
    x[...] = values
    expected = dnnact.square_backward(y, np.broadcast_to(values, y.shape))
    assert_same_bits(dnnact.backward(y, y), expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("fill", [0, 1, None])
def test_every_swap_and_pair_of_signs(dtype, fill):
    values = normal(37, dtype) if fill is None else np.full(37, fill, dtype)
    values[[4, 21]] = 5, 6
    x = layouts.fenced(values)
    y = dnnact.forward("square", x)
    for i, j in itertools.combinations_with_replacement(range(37), 2):
        for changed in (-values[[i, j]], values[[j, i]]):
            x[[i, j]] = changed
            if x.tobytes() != values.tobytes():
                with refused():
                    dnnact.backward(y, y)
            x[...] = values


def test_a_large_array_at_any_number_of_threads():
    values = normal((256, 4096))
    x = values.copy()
    dnnact.configure(num_threads=3)
    y = dnnact.forward("square", x)
    assert _core.splits_during(lambda: _core.start_checksum(x, "x"))[0][0] == 3
    for threads, change in itertools.product((1, 2, 5), [np.negative, np.flipud, np.fliplr]):
        dnnact.configure(num_threads=threads)
        x[-2:] = change(values[-2:])
        with refused():
            dnnact.backward(y, y)
        x[...] = values
        assert_same_bits(dnnact.backward(y, np.ones_like(y)), 2 * values)


def _aliased_by_jax(memory):
    array = jax.dlpack.from_dlpack(memory)
    assert array.unsafe_buffer_pointer() == memory.ctypes.data
    return array


@pytest.mark.parametrize(
    "wrap",
    [
        torch.from_numpy,
        lambda memory: torch.from_numpy(memory).requires_grad_(),
        torch.inference_mode()(torch.from_numpy),
        _aliased_by_jax,
        Producer,
    ],
    ids=["tensor", "requires_grad", "inference", "jax", "dlpack"],
)
def test_a_write_that_its_library_does_not_see(wrap):
    memory = dnnact.abs(np.ones((200, 100), np.float32))  # aligned, so that JAX does not copy it
    x = wrap(memory)
    y = dnnact.forward("square", x)
    assert dnnact.backward(y, x)[199, 50].item() == 2
    memory[199, 50] = 3
    with refused():
        dnnact.backward(y, x)


def test_a_tensor_that_is_transposed_in_place():
    x = torch.arange(4.0).view(2, 2)
    y = dnnact.forward("square", x)
    x.t_()
    with refused():
        dnnact.backward(y, y)


ROWS, IMAGES = {"x": (3, 4)}, {"x": (1, 4, 5, 5), "weight": (4, 4, 1, 1)}
LINEAR = ROWS | {"weight": (4, 4), "bias": (4,), "residual": (3, 4)}


@pytest.mark.parametrize(
    ("op", "shapes", "params"),
    [
        *((op, ROWS | {"y": (4,)}, {}) for op in ("add", "sub", "mul", "div", "maximum")),
        ("prelu", ROWS | {"weight": (4,)}, {}),
        ("bias_activation", ROWS | {"bias": (4,)}, {"activation": "gelu"}),
        ("gated_activation", {"gate": (3, 4), "up": (3, 4)}, {}),
        ("layer_norm", ROWS | {"weight": (4,), "bias": (4,)}, {}),
        ("rms_norm", ROWS | {"weight": (4,)}, {}),
        ("linear", LINEAR, {}),
        ("linear", LINEAR, {"activation": "gelu"}),
        pytest.param("conv", IMAGES | {"bias": (4,)}, {"activation": "relu"}, marks=needs_onednn),
    ],
)
def test_exactly_the_inputs_that_are_read_are_checked(op, shapes, params, monkeypatch):
    """An input is read if, without the check, a change to it changes a gradient that is needed."""
    count = 4 if op == "conv" else len(shapes)
    for argument, needs in itertools.product(shapes, np.eye(count, dtype=bool).tolist()):
        inputs = {name: normal(shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
        y = dnnact.forward(op, **inputs, **params)
        dy = normal(y.shape, seed=9)
        expected = dnnact.backward(y, dy, needs=needs)
        inputs[argument][...] = 3 * normal(shapes[argument], seed=8)
        with monkeypatch.context() as unchecked:
            unchecked.setattr(_core, "finish_checksum", lambda _: 0)
            got = dnnact.backward(y, dy, needs=needs)
        if all(map(np.array_equal, got, expected)):
            np.testing.assert_equal(dnnact.backward(y, dy, needs=needs), expected)
        else:
            with refused(argument):
                dnnact.backward(y, dy, needs=needs)


def test_a_bias_is_read_where_autograd_runs_forward_again():
    x, weight, bias = torch.ones(2, 3), torch.ones(4, 3), torch.ones(4)
    y = dnnact.forward("linear", x, weight, bias, "gelu")
    bias += 1
    with refused("bias"):
        dnnact.backward(y, torch.ones(2, 4, requires_grad=True))


@pytest.mark.parametrize("copy", [False, True])
def test_from_output_reads_the_result_and_not_the_input(copy):
    x, dy = np.float32([-1, 2]), np.float32([3, 4])
    y = dnnact.forward("relu", x, copy=copy)
    x *= -1
    assert dnnact.backward(y, dy, from_output=True).tolist() == [0, 4]
    x *= -1
    y += 1
    with refused("result y"):
        dnnact.backward(y, dy, from_output=True)
    assert dnnact.backward(y, dy).tolist() == [0, 4]


@pytest.mark.parametrize(("accumulate", "expected"), [(False, [2, 4]), (True, [3, 6])])
def test_an_out_that_is_the_saved_input(accumulate, expected):
    x, dy = np.float32([1, 2]), np.ones(2, np.float32)
    y = dnnact.forward("square", x)
    assert dnnact.backward(y, dy, out=x, accumulate=accumulate).tolist() == expected
    before = dnnact.cache_info()
    with refused():
        dnnact.backward(y, dy, out=x, accumulate=accumulate)
    assert x.tolist() == expected and dnnact.cache_info() == before


def test_a_nan_is_no_change_and_an_empty_array_has_none():
    for x in (np.float32([np.nan, 1]), np.ones((3, 0, 2))):
        np.testing.assert_equal(dnnact.backward(dnnact.forward("square", x), x), 2 * x * x)


@pytest.mark.parametrize("needs", [3, (True,), (np.ones(2), True), {"a": 1, "b": 2}])
def test_senseless_needs_get_their_own_error(needs):
    y = dnnact.forward("mul", np.ones(2), np.ones(2))
    with pytest.raises(TypeError, match="needs must be"):
        dnnact.backward(y, y, needs=needs)
