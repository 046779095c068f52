"""Norms, activations and the rotary embedding, where a model writes out their formulas."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch

from dnnact.torch._lowering.builder import END, Builder, broadcast_shape
from dnnact.torch._lowering.values import Value
from dnnact.torch._ops.dtypes import HALVES

# A pattern is a number, a variable's name, a list of alternatives, or (operation, *operands).
Pattern = Any
Bindings = dict[str, Any]


def _squared(x: Pattern) -> Pattern:
    return [("square", x), ("mul", x, x)]


def _over_root(x: Pattern) -> Pattern:
    total = ("add", ("mean", _squared(x)), "eps")
    return [("mul", x, ("rsqrt", total)), ("div", x, ("sqrt", total))]


_LAYER_NORM = _over_root(("sub", "x", ("mean", "x")))
_RMS_NORM = _over_root("x")
_TANH = ("tanh", ("mul", math.sqrt(2 / math.pi), ("add", "x", ("mul", 0.044715, ("cube", "x")))))
_ACTIVATIONS = [
    ("gelu", 1, ("mul", ("mul", 0.5, "x"), ("add", 1, _TANH))),
    ("silu", 1.0, ("mul", "x", ("sigmoid", "x"))),
    ("silu", 1.702, ("mul", "x", ("sigmoid", ("mul", 1.702, "x")))),
]
_ROTARY = ("add", ("mul", "x", "cos"), ("mul", ("turn", "x"), "sin"))


def _mean_of(value: Value) -> Value | None:
    """Along the last axis, which it keeps."""
    total = value.inputs[0] if value.operation == "div" else None
    if not isinstance(total, Value) or total.operation != "sum_to_shape":
        return None
    x: Value = total.inputs[0]
    is_mean = x.rank and total.shape == (*x.shape[:-1], 1) and value.inputs[1] == x.shape[-1]
    return x if is_mean else None


def _turned(value: Value) -> Value | None:
    """x, if the value is cat(-x[..., half:], x[..., :half]) along the last axis."""
    if value.kind != "cat" or len(value.operands[0]) != 2 or value.operands[1] != value.rank - 1:
        return None
    negated, lower = value.operands[0]
    if negated.operation != "mul" or negated.inputs[1] != -1 or lower.kind != "slice":
        return None
    x, upper, length = lower.operands[0], negated.inputs[0], value.shape[-1]
    if not isinstance(length, int) or length % 2 or x.shape != value.shape or upper.kind != "slice":
        return None
    halves = [(x, x.rank - 1, length // 2, stop, 1) for stop in (length, END)]
    is_lower = lower.operands == (x, x.rank - 1, 0, length // 2, 1)
    return x if is_lower and upper.operands in halves else None


def _operands(operation: str, value: Any) -> list[Sequence[Any]]:
    """Each order in which the value has operands, if it is that operation."""
    if not isinstance(value, Value):
        return []
    if operation in ("mean", "turn"):
        x = _mean_of(value) if operation == "mean" else _turned(value)
        return [(x,)] if x else []
    if operation == "cube":
        return [value.inputs] if value.operation == "pow" and value.parameters == (3,) else []
    if operation == "rsqrt":
        return [value.inputs] if value.kind == "compute" and value.operands[0] == "rsqrt" else []
    if value.operation != operation:
        return []
    return [value.inputs, value.inputs[::-1]] if operation in ("add", "mul") else [value.inputs]


def _matches(
    patterns: Sequence[Pattern], values: Sequence[Any], bound: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    pattern, *later_patterns = patterns
    value, *later_values = values
    if isinstance(pattern, list):
        for alternative in pattern:
            yield from _matches([alternative, *later_patterns], values, bound)
    elif isinstance(pattern, tuple):
        for operands in _operands(pattern[0], value):
            yield from _matches([*pattern[1:], *later_patterns], [*operands, *later_values], bound)
    elif isinstance(pattern, str):
        if bound.get(pattern, value) is value:
            yield from _matches(later_patterns, later_values, bound | {pattern: value})
    elif type(value) in (int, float) and math.isclose(value, pattern, rel_tol=1e-8):
        yield from _matches(later_patterns, later_values, bound)


def find_formula(program: Builder, value: Value, _: Counter[Value]) -> Value | None:
    if value.operation not in ("add", "mul", "div"):
        return None
    for name, pattern, absent in (("layer_norm", _LAYER_NORM, 2), ("rms_norm", _RMS_NORM, 1)):
        for found in _matches([pattern], [value], {}):
            eps = found["eps"]
            if isinstance(eps, sympy.Symbol) or (type(eps) in (int, float) and eps > 0):
                return program.call(name, (found["x"], *[None] * absent), (eps,))
    for name, parameter, pattern in _ACTIVATIONS:
        for found in _matches([pattern], [value], {}):
            return program.call(name, (found["x"],), (parameter,))
    for found in _matches([_ROTARY], [value], {}):
        x, angles = found["x"], (found["cos"], found["sin"])
        if not all(isinstance(own, Value) and own.shape[-1:] == x.shape[-1:] for own in angles):
            continue
        if broadcast_shape(*(own.shape for own in angles), x.shape) == x.shape == value.shape:
            return program.call("rotary", (x, *angles))
    return None


def absorb_into_norm(program: Builder, value: Value, readers: Counter[Value]) -> Value | None:
    """A norm takes in its weight, its bias, and the casts with which a half is widened for it."""

    def is_norm(own: Any) -> bool:
        is_call = isinstance(own, Value) and own.operation in ("layer_norm", "rms_norm")
        return is_call and readers[own] == 1

    if value.kind == "cast" and is_norm(norm := value.operands[0]) and value.dtype in HALVES:
        x, *vectors = norm.inputs
        is_widened = x.kind == "cast" and x.dtype is torch.float32 and not any(vectors)
        if is_widened and x.operands[0].dtype is value.dtype:
            return program.call(norm.operation, (x.operands[0], *vectors), norm.parameters)
    if value.operation not in ("add", "mul"):
        return None
    place = 1 if value.operation == "mul" else 2
    for norm, vector in (value.inputs, value.inputs[::-1]):
        if not (is_norm(norm) and isinstance(vector, Value) and vector.shape == norm.shape[-1:]):
            continue
        inputs = list(norm.inputs)
        if place < len(inputs) and not any(inputs[place:]) and inputs[0].dtype is value.dtype:
            inputs[place] = vector
            return program.call(norm.operation, inputs, norm.parameters)
    return None
