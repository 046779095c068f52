"""Operators that look values up."""

from collections.abc import Sequence

import torch

from dnnact.torch._lowering.builder import Builder
from dnnact.torch._lowering.operators.table import aten, lowers
from dnnact.torch._lowering.values import Unsupported, Value

_MASKS = (torch.bool, torch.uint8)


@lowers(aten.embedding.default)
def embedding(program: Builder, table: Value, indices: Value) -> Value:
    return program.index(table, [indices], counts_from_end=False)


def _look_up(program: Builder, x: Value, indices: dict[int, Value], counts_from_end: bool) -> Value:
    """The positions come first, unless the indexed axes are neighbours. Then they replace those."""
    axes = list(indices)
    others = [axis for axis in range(x.rank) if axis not in indices]
    table = program.permute(x, axes + others)
    found = program.index(table, list(indices.values()), counts_from_end)
    rank = found.rank - len(others)
    before = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    order = [*range(rank, rank + before), *range(rank), *range(rank + before, found.rank)]
    return program.permute(found, order)


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(program: Builder, x: Value, indices: Sequence[Value | None]) -> Value:
    given = {axis: own for axis, own in enumerate(indices) if own is not None}
    if any(own.dtype in _MASKS for own in given.values()):
        raise Unsupported("with a mask")
    return _look_up(program, x, given, counts_from_end=True)


@lowers(aten.index_select.default)
def index_select(program: Builder, x: Value, axis: int, indices: Value) -> Value:
    if not x.rank:
        raise Unsupported("of a tensor without axes")
    found = _look_up(program, x, {axis % x.rank: indices}, counts_from_end=False)
    return program.reshape(found, program.shape)


@lowers(aten.gather.default)
def gather(program: Builder, x: Value, axis: int, indices: Value) -> Value:
    if not x.rank or not indices.rank:
        raise Unsupported("of a tensor without axes")
    return program.add("gather", (x, axis % x.rank, indices), indices.shape, x.dtype)


@lowers(aten.flip.default)
def flip(program: Builder, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes if x.rank else ():
        backwards = program.compute("sub", torch.int64, -1, program.arange(x.shape[axis]))
        x = _look_up(program, x, {axis % x.rank: backwards}, counts_from_end=True)
    return x


@lowers(aten.index_put.default)
def put(
    program: Builder, x: Value, indices: Sequence[Value | None], value: Value, accumulates: bool
) -> Value:
    """Only `x[mask] = number`."""
    mask = indices[0]
    if len(indices) > 1 or not mask or mask.dtype is not torch.bool or value.rank or accumulates:
        raise Unsupported("but for one number under one mask")
    mask = program.reshape(mask, mask.shape + (1,) * (x.rank - mask.rank))
    return program.compute("where", x.dtype, mask, program.cast(value, x.dtype), x)
