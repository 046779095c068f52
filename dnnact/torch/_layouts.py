"""The core's rules for a result's shape, dtype and memory order, on possibly symbolic sizes.

They mirror src_cpp/core/plan.cpp and view.cpp; the tests hold the two together with `opcheck`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dnnact._operations import TRAITS


def _memory_order(x: Tensor) -> list[int]:
    order: list[int] = []
    for axis in range(x.dim()):
        if x.size(axis) == 1:
            continue
        order.append(axis)
        place = len(order) - 1
        for before in reversed(range(place)):
            if x.stride(axis) == 0 or x.stride(order[before]) == 0:
                continue
            if x.stride(order[before]) >= x.stride(axis):
                break
            order[before], order[place], place = axis, order[before], before
    return order


def _complete(order: Sequence[int], rank: int) -> list[int]:
    ordered = iter(order)
    return [next(ordered) if axis in order else axis for axis in range(rank)]


def axes_by_speed(x: Tensor) -> list[int]:
    """Every axis, slowest first."""
    return list(range(x.dim())) if x.is_contiguous() else _complete(_memory_order(x), x.dim())


def _empty(like: Tensor, shape: Sequence[int], order: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty_permuted(
        shape, _complete(order, len(shape)), dtype=dtype, device=like.device
    )


def first_axes(name: str, inputs: Sequence[Tensor], params: Sequence[Any]) -> tuple[int, int]:
    """Where each of two inputs has its axis 0 in the result."""
    x, y = inputs
    axis = params[-1] if "axis" in TRAITS[name]["parameters"] else None
    low, high = min(x.dim(), y.dim()), max(x.dim(), y.dim())
    if not TRAITS[name]["broadcasts"] and (y.dim() != 1 or y.numel() == 1):
        axis = None
    start = high - low if axis is None else axis + high if axis < 0 else axis
    if not 0 <= start <= high - low:
        raise ValueError(f"{name}: axis={axis} cannot place {tuple(y.shape)} on {tuple(x.shape)}")
    return (start, 0) if x.dim() < y.dim() else (0, start)


def aligned(name: str, inputs: Sequence[Tensor], params: Sequence[Any]) -> list[Tensor]:
    """Two inputs, as views that PyTorch broadcasts the way the core places them."""
    if not TRAITS[name]["broadcasts"] and inputs[1].numel() == 1:
        return [inputs[0], inputs[1].reshape((1,) * inputs[0].dim())]
    rank = max(x.dim() for x in inputs)
    starts = zip(inputs, first_axes(name, inputs, params), strict=True)
    return [x[(None,) * start + (...,) + (None,) * (rank - start - x.dim())] for x, start in starts]


def empty_gradient(x: Tensor) -> Tensor:
    return _empty(x, x.shape, _memory_order(x), x.dtype)


def empty_result(name: str, inputs: Sequence[Tensor], params: Sequence[Any]) -> Tensor:
    x = inputs[0]
    if name == "sum_to_shape":
        (shape,) = params
        start = x.dim() - len(shape)
        kept = [a - start for a in _memory_order(x) if a >= start and shape[a - start] != 1]
        return _empty(x, shape, kept, x.dtype)
    if len(inputs) == 1:
        return empty_gradient(x)
    x, y = aligned(name, inputs, params)
    leader = y if TRAITS[name]["broadcasts"] and y.numel() > x.numel() else x
    order = _memory_order(leader)
    shape = torch.broadcast_shapes(x.shape, y.shape)
    return _empty(x, shape, order, torch.promote_types(x.dtype, y.dtype))
