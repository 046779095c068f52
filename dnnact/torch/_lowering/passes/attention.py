"""Attention that a model writes out, and heads that it repeats."""

import math
from collections import Counter
from typing import Any, NamedTuple

import torch

from dnnact.torch._lowering.builder import Builder
from dnnact.torch._lowering.values import Sizes, Value

# Adding any score to a number below this gives that number.
_SWALLOWING = -1e30


class _Scores(NamedTuple):
    """scale * query @ key.T + bias."""

    query: Value
    key: Value
    scale: float = 1.0
    bias: Value | None = None


def _restacked(program: Builder, matrices: Value, stack: Sizes) -> Value:
    return program.reshape(matrices, (*stack, *matrices.shape[-2:]))


def _keeps_matrices(value: Value) -> bool:
    if value.kind != "reshape" or min(value.rank, value.operands[0].rank) < 2:
        return False
    return bool(value.shape[-2:] == value.operands[0].shape[-2:])


def _scores(
    program: Builder, value: Any, readers: Counter[Value], depth: int = 8
) -> _Scores | None:
    if not isinstance(value, Value) or readers[value] != 1 or not depth:
        return None

    def inner(operand: Any) -> _Scores | None:
        is_whole = isinstance(operand, Value) and operand.shape == value.shape
        return _scores(program, operand, readers, depth - 1) if is_whole else None

    if value.kind == "matmul":
        query, keys = value.operands
        is_stacked = query.shape[:-2] == keys.shape[:-2] == value.shape[:-2]
        return _Scores(query, program.transpose(keys)) if is_stacked else None
    if _keeps_matrices(value):
        source = value.operands[0]
        if not (found := _scores(program, source, readers, depth - 1)):
            return None
        query, key = (_restacked(program, x, value.shape[:-2]) for x in found[:2])
        bias = found.bias and program.reshape(program.expand(found.bias, source.shape), value.shape)
        return _Scores(query, key, found.scale, bias)
    if value.operation in ("mul", "div"):
        pairs = [value.inputs, value.inputs[::-1]] if value.operation == "mul" else [value.inputs]
        for operand, number in pairs:
            is_factor = type(number) in (int, float) and 0 < number < math.inf
            if is_factor and (found := inner(operand)) and found.bias is None:
                factor = number if value.operation == "mul" else 1 / number
                return found._replace(scale=found.scale * factor)
    if value.operation == "add":
        for operand, addend in (value.inputs, value.inputs[::-1]):
            if isinstance(addend, Value) and (found := inner(operand)):
                bias = program.arithmetic("add", found.bias, addend) if found.bias else addend
                return found._replace(bias=bias)
    if value.kind == "compute" and value.operands[0] == "where":
        hides, filling, operand = value.inputs
        if type(filling) is float and filling < _SWALLOWING and (found := inner(operand)):
            bias = program.compute("where", value.dtype, hides, filling, found.bias or 0)
            return found._replace(bias=bias)
    return None


def find_written_attention(program: Builder, value: Value, readers: Counter[Value]) -> Value | None:
    """softmax(scores) @ values."""
    if value.kind != "matmul" or value.dtype not in (torch.float32, torch.float64):
        return None
    weights, values = value.operands
    is_stacked = weights.shape[:-2] == values.shape[:-2] == value.shape[:-2]
    if _keeps_matrices(weights) and readers[weights] == 1:
        weights = weights.operands[0]
    is_softmax = weights.operation == "softmax" and weights.parameters == (-1,)
    if not (is_stacked and is_softmax and readers[weights] == 1):
        return None
    if not (scores := _scores(program, weights.inputs[0], readers)):
        return None
    values = _restacked(program, values, weights.shape[:-2])
    shape = (*weights.shape[:-1], value.shape[-1])
    inputs = scores.query, scores.key, values, scores.bias
    attended = program.call("attention", inputs, (False, scores.scale), shape)
    attended.owners = weights.owners
    return program.reshape(attended, value.shape)


def _unrepeated(program: Builder, x: Value) -> Value | None:
    """The (batch, heads, length, depth) tensor whose every head x repeats."""
    if x.rank != 4 or x.kind != "reshape" or (repeated := x.operands[0]).kind != "expand":
        return None
    source = repeated.operands[0]
    if source.rank != 5 or source.shape[2] != 1:
        return None
    shape = source.shape[:2] + source.shape[3:]
    is_only_repeated = repeated.shape[:2] + repeated.shape[3:] == shape
    is_merged = x.shape[:1] + x.shape[2:] == shape[:1] + shape[2:]
    return program.reshape(source, shape) if is_only_repeated and is_merged else None


def share_heads(program: Builder, value: Value, _: Counter[Value]) -> Value | None:
    """The operation reads shared heads where they lie."""
    if value.operation != "attention":
        return None
    query, *repeated, mask = value.inputs
    key, values = (_unrepeated(program, x) for x in repeated)
    if not key or not values or key.shape[1] != values.shape[1]:
        return None
    return program.call("attention", (query, key, values, mask), value.parameters, value.shape)


def _without_views(value: Any) -> Any:
    while isinstance(value, Value) and value.kind in ("reshape", "expand", "permute"):
        value = value.operands[0]
    return value


def drop_open_mask(program: Builder, value: Value, _: Counter[Value]) -> Value | None:
    """Where there is no mask, transformers traces `arange(length) >= 0`."""
    if value.operation != "attention" or value.inputs[3] is None:
        return None
    mask = _without_views(value.inputs[3])
    if mask.kind != "compute" or mask.operands[0] != "le" or mask.dtype is not torch.bool:
        return None
    least, positions = map(_without_views, mask.inputs)
    if least != 0 or not isinstance(positions, Value) or positions.kind != "arange":
        return None
    return program.call("attention", (*value.inputs[:3], None), value.parameters, value.shape)
