"""A row in PyTorch: backward is the direct ATen calls, then `sum_to_size`."""

import functools

import numpy as np
import torch
from torch.nn import functional

from bench.rows import Row

aten = torch.ops.aten
_MEAN_SLOPE = (1 / 8 + 1 / 3) / 2

_FORWARD = {
    "log_sigmoid": functional.logsigmoid,
    "affine": lambda x, scale, shift: torch.add(torch.tensor(shift), x, alpha=scale),
    "prelu": aten._prelu_kernel.default,
}
# (incoming, *inputs, **params) -> the gradient, or the gradients at full size.
_BACKWARD = {
    "relu": lambda g, x: aten.threshold_backward.default(g, x, 0),
    "relu6": lambda g, x: aten.hardtanh_backward.default(g, x, 0, 6),
    "clip": lambda g, x, min, max: aten.hardtanh_backward.default(g, x, min, max),
    "leaky_relu": lambda g, x: aten.leaky_relu_backward.default(g, x, 0.01, False),
    "rrelu": lambda g, x: aten.leaky_relu_backward.default(g, x, _MEAN_SLOPE, False),
    "elu": lambda g, x: aten.elu_backward.default(g, 1, 1, 1, False, x),
    "celu": lambda g, x: aten.elu_backward.default(g, 1, 1, 1, False, x),
    "selu": lambda g, x: aten.elu_backward.default(g, 1.6732632, 1.050701, 1, False, x),
    "softplus": lambda g, x: aten.softplus_backward.default(g, x, 1, 20),
    "log_sigmoid": lambda g, x: g * torch.sigmoid(-x),
    "softsign": lambda g, x: g / (1 + x.abs()).square(),
    "abs": lambda g, x: g * x.sgn(),
    "square": lambda g, x: g * (2 * x),
    "sqrt": lambda g, x: g / (2 * x.sqrt()),
    "reciprocal": lambda g, x: -g / (x * x),
    "exp": lambda g, x: g * x.exp(),
    "log": torch.div,
    "round": lambda g, x: torch.zeros_like(g),
    "pow": lambda g, x, exponent: g * (exponent * x ** (exponent - 1)),
    "affine": lambda g, x, scale, shift: g * scale,
    "add": lambda g, x, y: (g, g),
    "mul": lambda g, x, y: (g * y, g * x),
    "div": lambda g, x, y: (g / y, -g * (x / y / y)),
    "maximum": lambda g, x, y: [
        torch.where(x == y, g / 2, g).masked_fill_(a < b, 0) for a, b in ((x, y), (y, x))
    ],
    "prelu": aten._prelu_kernel_backward.default,
}


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """A copy with the same strides in PyTorch's own, aligned memory."""
    is_bfloat16 = array.dtype.name == "bfloat16"
    view = (
        torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if is_bfloat16
        else torch.from_numpy(array)
    )
    return torch.empty_strided(view.shape, view.stride(), dtype=view.dtype).copy_(view)


def _with_params(function, row):
    return functools.partial(function, **row.params) if row.params else function


def _forward(name, row):
    function = _FORWARD.get(name) or getattr(torch, name, None) or getattr(functional, name)
    return _with_params(function, row)


def _backward(name, row):
    return _with_params(_BACKWARD.get(name) or getattr(aten, f"{name}_backward").default, row)


def function_for(row: Row):
    name = row.activation or row.op
    forward = _forward(name, row)
    if not row.backward:
        fused = {
            "bias_activation": lambda x, b: forward(x + b),
            "gated_activation": lambda g, u: forward(g) * u,
        }
        return fused.get(row.op, forward)
    backward = _backward(name, row)
    if len(row.shapes) == 1:
        return backward
    full_size = {
        "bias_activation": lambda g, x, bias: (backward(g, x + bias),) * 2,
        "gated_activation": lambda g, gate, up: (backward(g * up, gate), g * forward(gate)),
    }.get(row.op, backward)
    needs = [bool(needed) for needed in row.needs]

    def gradients(incoming, x, y):
        for_x, for_y = full_size(incoming, x, y)
        if for_x is incoming and for_y is incoming and x.shape == y.shape:
            return incoming.clone(), incoming.clone()  # two gradients must be two new arrays
        return (
            for_x.sum_to_size(x.shape) if needs[0] else None,
            for_y.sum_to_size(y.shape) if needs[1] else None,
        )

    return gradients


def wrapped(function):
    """torch.compile wants a Python function."""
    return lambda *tensors: function(*tensors)
