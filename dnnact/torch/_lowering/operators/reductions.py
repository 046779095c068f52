"""Sums, means, extremes and running sums."""

from collections.abc import Callable, Sequence

import sympy
import torch

from dnnact.torch._lowering.builder import Builder, count_of
from dnnact.torch._lowering.operators.table import aten, lowers
from dnnact.torch._lowering.values import Value, plain
from dnnact.torch._ops.dtypes import HALVES

Axes = int | Sequence[int] | None


def _chosen(x: Value, axes: Axes) -> list[int]:
    """None and an empty list mean all."""
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return sorted({axis % x.rank for axis in listed}) if x.rank else []


def _reduce(program: Builder, reduction: str, x: Value, axes: Axes, dtype: torch.dtype) -> Value:
    chosen = _chosen(x, axes)
    kept = [axis for axis in range(x.rank) if axis not in chosen]
    shape = [x.shape[axis] for axis in kept]
    length = count_of([x.shape[axis] for axis in chosen])
    rows = program.reshape(program.permute(x, kept + chosen), [*shape, length])
    reduced = program.add("reduce", (reduction, rows, dtype), [*shape, 1], dtype)
    return program.reshape(reduced, program.shape)


def _float_sum(program: Builder, x: Value, axes: Sequence[int]) -> Value:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return program.call("sum_to_shape", (x,), (shape,), shape)


@lowers(aten.sum.dim_IntList)
def sum_along(program: Builder, x: Value, axes: Axes) -> Value:
    x = program.cast(x, program.dtype)
    if not x.dtype.is_floating_point:
        return _reduce(program, "sum", x, axes, x.dtype)
    return program.reshape(_float_sum(program, x, _chosen(x, axes)), program.shape)


@lowers(aten.sum.default)
def sum_all(program: Builder, x: Value) -> Value:
    return sum_along(program, x, None)


@lowers(aten.mean.dim)
def mean_along(program: Builder, x: Value, axes: Axes) -> Value:
    chosen, x = _chosen(x, axes), program.cast(x, program.dtype)
    if x.rank == 4 and chosen == [2, 3]:
        window = x.shape[2:], x.shape[2:], (0,), (1,), False, False
        mean = program.call("average_pool", (x,), window, (*x.shape[:2], 1, 1))
    else:
        wide = program.cast(x, torch.float32) if x.dtype in HALVES else x
        count = count_of([x.shape[axis] for axis in chosen])
        mean = program.arithmetic("div", _float_sum(program, wide, chosen), count)
    return program.reshape(program.cast(mean, program.dtype), program.shape)


@lowers(aten.mean.default)
def mean_of_all(program: Builder, x: Value) -> Value:
    return mean_along(program, x, None)


@lowers(aten.var.correction)
def variance(program: Builder, x: Value, axes: Axes, correction: float | None) -> Value:
    chosen, x = _chosen(x, axes), program.cast(x, torch.promote_types(x.dtype, torch.float32))
    count = count_of([x.shape[axis] for axis in chosen])
    mean = program.arithmetic("div", _float_sum(program, x, chosen), count)
    squares = program.call("square", (program.arithmetic("sub", x, mean),))
    divisor = plain(sympy.Max(count - (1 if correction is None else correction), 0))
    result = program.arithmetic("div", _float_sum(program, squares, chosen), divisor)
    return program.reshape(program.cast(result, program.dtype), program.shape)


@lowers(aten.linalg_vector_norm.default)
def vector_norm(program: Builder, x: Value, order: float, axes: Axes) -> Value:
    wide = torch.promote_types(program.dtype, torch.float32)
    if order == 2:
        squares = program.call("square", (program.cast(x, wide),))
        norm = program.call("sqrt", (_float_sum(program, squares, _chosen(x, axes)),))
        return program.reshape(program.cast(norm, program.dtype), program.shape)
    sizes = program.call("abs", (program.cast(x, wide),))
    if order in (torch.inf, -torch.inf):
        return _reduce(program, "max" if order > 0 else "min", sizes, axes, program.dtype)
    if order == 0:
        return _reduce(program, "sum", program.cast(sizes, torch.bool), axes, program.dtype)
    total = _reduce(program, "sum", program.compute("pow", wide, sizes, order), axes, wide)
    return program.compute("pow", program.dtype, total, 1 / order)


def _plain(reduction: str, is_logical: bool = False) -> Callable[..., Value]:
    def reduce(program: Builder, x: Value, axes: Axes = None) -> Value:
        x = program.cast(x, torch.bool) if is_logical else x
        return _reduce(program, reduction, x, axes, program.dtype)

    return reduce


lowers(aten.amax.default, aten.max.default)(_plain("max"))
lowers(aten.amin.default, aten.min.default)(_plain("min"))
lowers(aten.argmax.default)(_plain("argmax"))
lowers(aten.argmin.default)(_plain("argmin"))
lowers(aten.prod.dim_int)(_plain("prod"))
lowers(aten.any.default, aten.any.dim)(_plain("max", is_logical=True))
lowers(aten.all.default, aten.all.dim)(_plain("min", is_logical=True))


def _with_positions(reduction: str) -> Callable[..., list[Value]]:
    def reduce(program: Builder, x: Value, axis: int) -> list[Value]:
        positions = _reduce(program, f"arg{reduction}", x, axis, torch.int64)
        return [_reduce(program, reduction, x, axis, x.dtype), positions]

    return reduce


lowers(aten.max.dim)(_with_positions("max"))
lowers(aten.min.dim)(_with_positions("min"))


@lowers(aten.cumsum.default)
def running_sum(program: Builder, x: Value, axis: int) -> Value:
    if not x.rank:
        return program.cast(x, program.dtype)
    rows = program.transpose(program.cast(x, program.dtype), axis, -1)
    sums = program.add("reduce", ("cumsum", rows, program.dtype), rows.shape, program.dtype)
    return program.transpose(sums, axis, -1)
