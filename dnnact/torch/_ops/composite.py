"""The operations in terms of PyTorch's own, for second derivatives and function transforms."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dnnact._errors import UnsupportedError
from dnnact._ops.traits import TRAITS
from dnnact.torch._ops.layouts import aligned
from dnnact.torch._ops.operators import BACKWARD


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


def _fused(product: Callable[..., Tensor], *inputs: Any, **options: Any) -> Tensor:
    dtypes = [given.dtype for given in inputs if given is not None]
    dtype = functools.reduce(torch.promote_types, dtypes)
    *factors, residual = inputs
    z = product(*[None if x is None else x.to(dtype) for x in factors], **options)
    return z if residual is None else z + residual


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None, padding: Any, **options: Any) -> Tensor:
    function = (functional.conv1d, functional.conv2d, functional.conv3d)[weight.dim() - 3]
    return function(x, weight, bias, padding="same" if padding is None else padding, **options)


# What a fused operation applies its activation to.
_ARGUMENTS: dict[str, Callable[..., Tensor]] = {
    "linear": functools.partial(_fused, functional.linear),
    "conv": functools.partial(_fused, _conv),
    "bias_activation": torch.add,
}


def _layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    y = _rms_norm(x - x.mean(-1, keepdim=True), weight, eps)
    return y if bias is None else y + bias


def _rms_norm(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    y = functional.rms_norm(x, x.shape[-1:], None, eps)
    return y if weight is None else y * weight


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Any, causal: bool, scale: Any
) -> Any:
    if query.dim() == 2:
        return _attention(query[None], key[None], value[None], mask, causal, scale)[0]
    # A narrower dtype would turn its lowest values into -inf.
    if mask is not None and mask.dtype is torch.float64 and query.dtype is not torch.float64:
        wide = _attention(query.double(), key.double(), value.double(), mask, causal, scale)
        return wide.to(query.dtype)
    if mask is not None:
        dtype = torch.promote_types(query.dtype, torch.float32)
        mask = mask if mask.dtype is torch.bool else mask.to(dtype)
        mask = mask[(None,) * (query.dim() - mask.dim())]
    # Not all of PyTorch's kernels take both, or `causal` with a scale that is not positive.
    if causal and (mask is not None or (scale is not None and scale <= 0)):
        seen = query.new_ones(query.shape[-2], key.shape[-2], dtype=torch.bool).tril()
        if mask is not None:
            seen = mask & seen if mask.dtype is torch.bool else mask.where(seen, -math.inf)
        mask, causal = seen, False
    shares = bool(query.shape[-3] != key.shape[-3])
    return functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=causal, scale=scale, enable_gqa=shares
    )


_ROWS: dict[str, Callable[..., Tensor]] = {
    "softmax": torch.softmax,
    "log_softmax": torch.log_softmax,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "attention": _attention,
}
_ROWS_FROM_OUTPUT: dict[str, Callable[..., Tensor]] = {
    "softmax": lambda dy, y, axis: y * (dy - (y * dy).sum(axis, keepdim=True)),
    "log_softmax": lambda dy, y, axis: dy - y.exp() * dy.sum(axis, keepdim=True),
}


def forward(name: str, inputs: Sequence[Any], params: Sequence[Any]) -> Tensor:
    if name in _ROWS:
        return _ROWS[name](*inputs, *params)
    named = dict(zip(TRAITS[name]["parameters"], params, strict=True))
    named.pop("axis", None)
    if len(inputs) == 2:
        inputs = aligned(name, inputs, params)
    fusion, _, own = name.rpartition(":")
    if own in _ARGUMENTS:
        return _ARGUMENTS[own](*inputs, **named)
    function = _DIFFERENT.get(own) or getattr(functional, own, None) or getattr(torch, own, None)
    if function is None:
        raise UnsupportedError(f"{own}: PyTorch has no such function to differentiate twice")
    if fusion in _ARGUMENTS:
        options = {
            key: named.pop(key)
            for key in (TRAITS[fusion]["parameters"] if fusion in TRAITS else ())
        }
        return function(_ARGUMENTS[fusion](*inputs, **options), **named)
    return function(inputs[0], **named) * inputs[1] if fusion else function(*inputs, **named)


def backward(
    name: str, incoming: Tensor, inputs: Sequence[Any], params: Sequence[Any], from_output: bool
) -> Sequence[Any]:
    """Differentiable gradients. The inputs require grad."""
    if from_output and name in _ROWS:
        return [_ROWS_FROM_OUTPUT[name](incoming, *inputs, *params)]
    if from_output:
        return [incoming * _SLOPE_FROM_OUTPUT[name](*inputs, *params)]
    result = forward(name, inputs, params)
    return gradients_of([result], inputs, [incoming.to(result.dtype)], create_graph=True)


def gradients_of(
    results: Sequence[Tensor], inputs: Sequence[Any], incoming: Sequence[Tensor], **options: Any
) -> list[Tensor | None]:
    """torch.autograd.grad, where an input may be None or a bool mask."""
    present = [x for x in inputs if x is not None and x.requires_grad]
    found = iter(torch.autograd.grad(results, present, incoming, **options))
    return [next(found) if x is not None and x.requires_grad else None for x in inputs]
