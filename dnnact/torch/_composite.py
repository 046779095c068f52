"""The operations in terms of PyTorch's own, for second derivatives and function transforms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dnnact._errors import UnsupportedError
from dnnact._ops.traits import TRAITS
from dnnact.torch._layouts import aligned
from dnnact.torch._operators import BACKWARD


def _clip(x: Tensor, min: float | None, max: float | None) -> Tensor:
    return functional.hardtanh(
        x, -math.inf if min is None else min, math.inf if max is None else max
    )


def _rrelu(x: Tensor, lower: float, upper: float, seed: int | None) -> Tensor:
    if seed is None:
        return functional.leaky_relu(x, (lower + upper) / 2)
    ones = torch.ones(x.shape, dtype=x.dtype, device=x.device)
    (slopes,) = BACKWARD["rrelu"](ones, -ones, lower, upper, seed, None, False, [True])
    return torch.where(x > 0, x, x * slopes)


# Any other operation is PyTorch's function of the same name.
_DIFFERENT: dict[str, Callable[..., Tensor]] = {
    "clip": _clip,
    "rrelu": _rrelu,
    "log_sigmoid": functional.logsigmoid,
    "silu": lambda x, beta: x * torch.sigmoid(beta * x),
    "softplus": lambda x, beta: -functional.logsigmoid(-beta * x) / beta,
    "hardsigmoid": lambda x, alpha, beta: functional.hardtanh(alpha * x + beta, 0.0, 1.0),
    "affine": lambda x, scale, shift: scale * x + shift,
    "prelu": lambda x, weight: torch.where(x > 0, x, weight * x),
    "sum_to_shape": lambda x, shape: x.sum_to_size(shape),
}

# Where there is no backward operator: from the incoming gradient and the input's shape.
DERIVATIVES: dict[str, Callable[..., Tensor]] = {
    "sum_to_shape": lambda incoming, shape: incoming.expand(shape)
}

_SLOPE_FROM_OUTPUT: dict[str, Callable[..., Tensor]] = {
    "relu": lambda y: (y > 0).to(y.dtype),
    "leaky_relu": lambda y, slope: torch.full_like(y, slope).masked_fill(y > 0, 1),
    "elu": lambda y, alpha: torch.where(y > 0, 1, y + alpha),
    "sigmoid": lambda y: y * (1 - y),
    "tanh": lambda y: 1 - y * y,
    "sqrt": lambda y: 0.5 / y,
    "exp": lambda y: y,
}


def forward(name: str, inputs: Sequence[Tensor], params: Sequence[Any]) -> Tensor:
    named = dict(zip(TRAITS[name]["parameters"], params, strict=True))
    named.pop("axis", None)
    if len(inputs) == 2:
        inputs = aligned(name, inputs, params)
    fusion, _, own = name.rpartition(":")
    function = _DIFFERENT.get(own) or getattr(functional, own, None) or getattr(torch, own, None)
    if function is None:
        raise UnsupportedError(f"{own}: PyTorch has no such function to differentiate twice")
    if fusion == "bias_activation":
        return function(inputs[0] + inputs[1], **named)
    return function(inputs[0], **named) * inputs[1] if fusion else function(*inputs, **named)


def backward(
    name: str, incoming: Tensor, inputs: Sequence[Tensor], params: Sequence[Any], from_output: bool
) -> Sequence[Tensor]:
    """Differentiable gradients. The inputs require grad."""
    if from_output:
        return [incoming * _SLOPE_FROM_OUTPUT[name](*inputs, *params)]
    result = forward(name, inputs, params)
    return torch.autograd.grad(result, inputs, incoming.to(result.dtype), create_graph=True)
