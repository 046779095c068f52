"""dnnact.torch.linear beside PyTorch's own."""

import pytest
import torch
from torch.nn import functional

import dnnact
import dnnact.torch as dt
from dnnact._ops.binding import bind
from dnnact.torch._ops.operators import BACKWARD, FORWARD

CASES = [(None, ""), (None, "br"), ("gelu", "b"), ("silu", "r"), ("tanh", "br")]
every_case = pytest.mark.parametrize(("activation", "present"), CASES)


def tensors(present, rows=3, dtype=torch.float64):
    torch.manual_seed(rows)
    shapes = (2, rows, 5), (4, 5), (4,) * ("b" in present), (2, rows, 4) * ("r" in present)
    return [torch.randn(s, dtype=dtype, requires_grad=True) if s else None for s in shapes]


def ours(activation):
    return lambda x, weight, bias, residual: dt.linear(
        x, weight, bias, activation, residual=residual
    )


def theirs(activation, x, weight, bias, residual):
    z = functional.linear(x, weight, bias) + (0 if residual is None else residual)
    return getattr(functional, activation)(z) if activation else z


def with_gradients(y, inputs):
    wanted = [x for x in inputs if isinstance(x, torch.Tensor)]
    return y, torch.autograd.grad(y.square().sum(), wanted)


@every_case
def test_first_and_second_derivatives(activation, present):
    inputs = tensors(present)
    torch.testing.assert_close(ours(activation)(*inputs), theirs(activation, *inputs))
    assert torch.autograd.gradcheck(ours(activation), inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(ours(activation), inputs)


@every_case
def test_a_packed_weight(activation, present):
    x, weight, *rest = tensors(present)
    packed = dnnact.pack(weight)

    def function(x, bias, residual):
        return ours(activation)(x, packed, bias, residual)

    expected = theirs(activation, x, weight, *rest)
    for candidate in (function, torch.compile(function, backend="aot_eager")):
        torch.testing.assert_close(candidate(x, *rest), expected)
    assert torch.autograd.gradcheck(function, [x, *rest], check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, [x, *rest])


@pytest.mark.parametrize(("activation", "present"), CASES[:3])
def test_opcheck(activation, present):
    x, weight, bias, residual = tensors(present)
    transposed = weight.detach().t().contiguous().t().requires_grad_()
    name, inputs, params = bind("linear", (x, transposed, bias, activation), {"residual": residual})
    keep = [True] if activation else []
    assert set(torch.library.opcheck(FORWARD[name], (*inputs, *params, None, *keep)).values()) == {
        "SUCCESS"
    }
    plain = [None if x is None else x.detach() for x in inputs]
    needs = [x is not None for x in inputs]
    arguments = (
        torch.ones(2, 3, 4).double(),
        *plain,
        *params,
        None,
        False,
        needs,
        *[None] * len(keep),
    )
    assert set(torch.library.opcheck(BACKWARD[name], arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: torch.compile(f, fullgraph=True),
        lambda f: torch.compile(f, fullgraph=True, dynamic=True, backend="aot_eager"),
        lambda f: torch.vmap(f, in_dims=(0, None, None, 0)),
    ],
    ids=["compile", "dynamic", "vmap"],
)
def test_pytorchs_tools(wrap):
    torch.compiler.reset()
    function = wrap(ours("gelu"))
    for rows in (3, 7):
        inputs = tensors("br", rows, torch.float32)
        got, expected = function(*inputs), theirs("gelu", *inputs)
        torch.testing.assert_close(
            with_gradients(got, inputs), with_gradients(expected, inputs), atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("present", ["b", "br"])
def test_autocast(present):
    inputs = tensors(present, dtype=torch.float32)
    with torch.autocast("cpu"):
        got, expected = ours("gelu")(*inputs), theirs("gelu", *inputs)
    torch.testing.assert_close(
        with_gradients(got, inputs), with_gradients(expected, inputs), atol=0.2, rtol=0.05
    )


def test_backward_reuses_forwards_entry_and_sees_an_optimizers_step():
    x, weight, bias, _ = tensors("b")
    for _ in range(2):
        y = dnnact.linear(x, weight, bias, "relu")
        torch.testing.assert_close(y, theirs("relu", x, weight, bias, None))
        y.sum().backward()
        weight.data -= weight.grad
    info = dnnact.cache_info()
    assert (info.misses, info.hits, info.backward_hits) == (1, 3, 2)
    y = dnnact.forward("linear", x, weight, bias)
    assert [g is not None and g.requires_grad for g in dnnact.backward(y, y)] == [True] * 3 + [
        False
    ]
