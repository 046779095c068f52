"""dnnact.torch.attention: values, gradients through PyTorch, and the operator."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import dnnact
import dnnact.torch as dt
from tests.support.attention import check, operands, reference
from tests.support.networks import operations

MASKS = {
    "none": lambda: None,
    "bool": lambda: torch.arange(35).view(5, 7) % 9 > 6,
    "float": lambda: torch.linspace(-2, 2, 7, dtype=torch.float64),
}


def tensors(dtype="float32"):
    return [*map(torch.from_numpy, operands(2, 4, 2, 5, 7, 8, dtype))]


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"causal": True, "scale": -0.3}])
@pytest.mark.parametrize("function", [dnnact.attention, dt.attention])
def test_dnnact_runs_without_grad_and_pytorch_with_it(mask, options, function):
    inputs = [*tensors("float64"), MASKS[mask]()]
    arrays = [None if x is None else x.numpy().copy() for x in inputs]
    check(function(*inputs, **options).numpy(), *arrays, **options)
    assert operations() == {"attention"}
    dnnact.cache_clear()
    for x in inputs[:3]:
        x.requires_grad_()
    check(function(*inputs, **options).detach().numpy(), *arrays, **options)
    assert not operations()
    assert torch.autograd.gradcheck(lambda *x: function(*x, **options), inputs, fast_mode=True)


def test_one_head_with_grad():
    query, key, value = (x[0, 0] for x in tensors())
    got = dt.attention(query.clone().requires_grad_(), key, value)
    check(got.detach().numpy(), query.numpy(), key.numpy(), value.numpy())
    with pytest.raises(ValueError, match=r"\(5, 8\)"):
        dt.attention(query.requires_grad_(), key[:, :3], value)


def test_the_operator():
    inputs = [*tensors("float64"), MASKS["bool"]()]
    inputs[0].requires_grad_()
    torch.library.opcheck(torch.ops.dnnact.attention.default, (*inputs, False, None, None))
    assert torch.autograd.gradcheck(torch.ops.dnnact.attention, (*inputs, True, 0.5, None))


def test_compiled_with_dynamic_shapes():
    torch.compiler.reset()
    compiled = torch.compile(dt.attention, fullgraph=True, dynamic=True, backend="aot_eager")
    for sizes in [(2, 4, 2, 5, 7, 8), (3, 6, 3, 9, 11, 16)]:
        arrays = operands(*sizes)
        check(compiled(*map(torch.from_numpy, arrays), causal=True).numpy(), *arrays, causal=True)
    assert operations() == {"attention"}


def test_autocast_and_flops():
    with torch.autocast("cpu"), FlopCounterMode(display=False) as counter:
        got = dt.attention(*tensors(), MASKS["bool"]())
    assert got.dtype is torch.bfloat16 and counter.get_total_flops() == 2 * 2 * 4 * 5 * 7 * 16
    expected = torch.from_numpy(reference(*tensors(), MASKS["bool"]()))
    torch.testing.assert_close(got.double(), expected, atol=0.03, rtol=0)


def test_a_float64_masks_lowest_value_is_no_infinity_with_grad():
    query, key, value = (x.requires_grad_() for x in tensors())
    mask = torch.full((5, 7), torch.finfo(torch.float64).min, dtype=torch.float64)
    got = dt.attention(query, key, value, mask)
    mean = value.mean(-2, keepdim=True).repeat_interleave(2, 1)
    torch.testing.assert_close(got, mean.expand_as(got))
