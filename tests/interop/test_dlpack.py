"""Arrays of other libraries, well behaved or not."""

import ctypes

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dnnact
from tests.support.producers import Producer
from tests.support.rules import DTYPES, assert_same_bits, normal


def as_torch(array):
    return torch.from_numpy(array.astype(np.float64)).to(getattr(torch, array.dtype.name))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (300, 200)])
def test_torch_in_torch_out(dtype, shape):
    x = normal(shape, dtype)
    tensor = as_torch(x).t()
    y = dnnact.gelu(tensor)
    assert type(y) is torch.Tensor and y.dtype == tensor.dtype
    assert y.numel() == 0 or y.stride() == tensor.stride()
    assert torch.equal(y, as_torch(dnnact.gelu(x.T)))
    dx, dy = dnnact.mul_backward(tensor, tensor, 2.0)
    assert torch.equal(dx, tensor * 2) and (dy.shape, dy.dtype) == ((), tensor.dtype)


@pytest.mark.parametrize("dtype", [d for d in DTYPES if d != np.float64], ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (300, 200)])
def test_jax_in_jax_out(dtype, shape):
    x = normal(shape, dtype)
    array = jax.numpy.asarray(x)
    y = dnnact.forward("gelu", array, copy=True)
    assert isinstance(y, jax.Array) and y.devices() == array.devices()
    assert_same_bits(y, dnnact.gelu(x))
    assert_same_bits(dnnact.backward(y, array), dnnact.gelu_backward(x, x))


@pytest.mark.parametrize(
    ("ones", "address"),
    [(torch.ones, torch.Tensor.data_ptr), (jax.numpy.ones, lambda a: a.unsafe_buffer_pointer())],
    ids=["torch", "jax"],
)
def test_results_are_pooled_memory(ones, address):
    pooled = dnnact.relu(np.ones(100_000, np.float32)).ctypes.data
    y = dnnact.relu(ones(100_000))
    assert address(y) == pooled and dnnact.cache_info().pool_bytes == 0
    assert float(y.sum()) == 100_000


def test_writing_to_a_tensor_bumps_its_version():
    x = torch.tensor([-1.0, 2.0])
    assert dnnact.relu(x, out=x) is x
    assert x.tolist() == [0, 2] and x._version == 1


def test_a_negative_bit_view_is_resolved():
    x = torch.tensor([1 + 2j]).conj().imag
    assert x.is_neg() and dnnact.affine(x).item() == -2


def test_a_tensor_that_requires_grad_stays_in_its_graph():
    x = torch.tensor([1.0, 3.0], requires_grad=True)
    y = dnnact.forward("square", x)
    (dnnact.mul(y, 2).sum() + dnnact.backward(y, torch.ones(2)).sum()).backward()
    assert x.grad.tolist() == [6, 14]
    assert dnnact.backward(dnnact.forward("add", x, 1), x)[1].requires_grad
    with torch.no_grad():
        assert dnnact.square(x, out=x).tolist() == [1, 9] and x.is_leaf


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (
            lambda t: dnnact.add(t, t.numpy()),
            TypeError,
            "y is a numpy array on the CPU, but x is a torch",
        ),
        (lambda t: dnnact.relu(t.numpy(), out=t), TypeError, "out is a torch array"),
        (lambda t: dnnact.relu(t.long()), TypeError, "dtype int64"),
        (lambda t: dnnact.relu(t.long() > 0), TypeError, "dtype bool"),
        (
            lambda t: dnnact.relu(t.long().requires_grad_(False).to(torch.cfloat)),
            TypeError,
            "dtype complex64",
        ),
        (lambda t: dnnact.relu(t.to_sparse()), TypeError, "x cannot be read"),
        (lambda t: dnnact.relu(t.to("meta")), TypeError, "x cannot be read"),
        (
            lambda t: dnnact.relu(t.clone().requires_grad_(), out=t),
            ValueError,
            "while autograd records",
        ),
        (lambda t: dnnact.relu(t, out=t.clone().requires_grad_()), ValueError, "out requires grad"),
        (lambda t: dnnact.relu(t, out=t[:1].expand(2)), ValueError, "overlaps itself"),
        (lambda t: dnnact.relu(t, out=t._neg_view()), ValueError, "negative-bit"),
        (lambda t: dnnact.elu(t.clone().requires_grad_(), "1"), TypeError, "alpha must be a real"),
        (
            lambda t: dnnact.add(t.clone().requires_grad_(), t.numpy()),
            TypeError,
            "expected torch tensors",
        ),
        (lambda t: dnnact.relu(jax.numpy.ones(2), out=jax.numpy.ones(2)), ValueError, "immutable"),
        (lambda t: jax.jit(dnnact.relu)(t.numpy()), TypeError, "tracer"),
        (lambda t: jax.grad(dnnact.relu)(1.0), TypeError, "tracer"),
    ],
)
def test_refusals(call, error, words):
    tensor = -torch.ones(2)
    with pytest.raises(error, match=words):
        call(tensor)
    assert tensor.tolist() == [-1, -1] and tensor._version == 0


@pytest.mark.parametrize("library", [torch, jax.numpy], ids=["torch", "jax"])
def test_an_empty_view_needs_no_storage(library):
    for x in (library.empty((0, 5))[:, 1:], library.empty((4, 0))[3:], library.ones((3, 4))[3:]):
        assert dnnact.relu(x).shape == dnnact.relu_backward(x, x).shape == x.shape
    x = library.empty((0, 5))[:, 1:]
    assert dnnact.mul_backward(x, x, library.ones(4))[1].tolist() == [0] * 4
    assert library is not torch or dnnact.relu(x, out=x) is x


def test_a_tensor_without_storage_is_refused():
    x = torch.ones(9)[2:]
    x.untyped_storage().resize_(0)
    with pytest.raises((TypeError, ValueError), match=r"^relu: x"):
        dnnact.relu(x)


@pytest.mark.parametrize("versioned", [False, True])
def test_offsets_null_strides_and_one_deleter_call(versioned):
    memory = normal(20)
    producer = Producer(memory, versioned=versioned, shape=(2, 3), strides=None, byte_offset=8)
    assert_same_bits(dnnact.abs(producer), np.abs(memory[2:8].reshape(2, 3)))
    assert producer.deleted == producer.exported == 1


def test_the_read_only_flag():
    memory = np.float32([-1])
    with pytest.raises(ValueError, match="out is read-only"):
        dnnact.abs(Producer(memory), out=Producer(memory, flags=1))
    dnnact.abs(Producer(memory), out=Producer(memory))
    assert memory == 1


LIES = {
    "rank": [-1, 65, 2**30],
    "shape": [None, (-1,), (2**62, 2**62)],
    "strides": [(2**62,), (-(2**63),)],
    "data": [None],
    "code": [0, 3, 5, 6, 9, 200],
    "bits": [0, 8, 128],
    "lanes": [0, 4],
    "device_type": [0, 4, 10, -1],
    "major": [0, 2],
}


@given(
    st.lists(
        st.sampled_from([(k, v) for k, values in LIES.items() for v in values]),
        min_size=1,
        max_size=3,
    )
)
def test_a_malformed_tensor_is_refused_and_released(lies):
    producer = Producer(normal(4), **dict(lies))
    with pytest.raises(
        (TypeError, ValueError, MemoryError, dnnact.UnsupportedError), match=r"^relu: "
    ):
        dnnact.relu(producer)
    assert producer.deleted == producer.exported == 1


def test_a_producer_that_returns_nonsense_or_raises():
    honest = Producer(normal(4))
    used = honest.__dlpack__(max_version=(1, 0))
    foreign = ctypes.pythonapi._handle, np.ones(1).__array_struct__
    for result in (None, 5, *foreign, used, KeyError("no")):

        class Liar:
            def __dlpack_device__(self):
                return 1, 0

            def __dlpack__(self, result=result, **_):
                if isinstance(result, Exception):
                    raise result
                return result

        if result is used:
            dnnact.relu(Liar())
        with pytest.raises(TypeError, match=r"^relu: x"):
            dnnact.relu(Liar())
    assert honest.deleted == 1
