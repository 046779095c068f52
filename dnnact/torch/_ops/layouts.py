"""The core's shape rules, asked about tensors whose sizes may be symbols."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from dnnact import _core
from dnnact.torch._ops.dtypes import dtype_name
from dnnact.torch._private import example_of

if TYPE_CHECKING:
    from dnnact._core import Layouts


def axis_order(x: Tensor) -> tuple[int, ...]:
    """Every axis, slowest first."""
    if x.is_contiguous():
        return tuple(range(x.dim()))
    # The core only compares strides. Comparing symbols here makes the compiler guard the outcome.
    strides = [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size != 1]
    ranks = [sum(1 for other in (0, *strides) if other < stride) for stride in x.stride()]
    return _core.axis_order([*map(example_of, x.shape)], ranks)


def _ask(name: str, inputs: Sequence[Any], params: Sequence[Any]) -> "Layouts":
    try:
        return _core.layouts_described(name, inputs, tuple(params), "auto", -1)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name.partition(':')[0]}: {error}") from None


def _described(x: Tensor) -> tuple[str, list[int], tuple[int, ...]]:
    return dtype_name(x.dtype), [*map(example_of, x.shape)], axis_order(x)


def layouts_of(name: str, inputs: Sequence[Any], params: Sequence[Any]) -> "Layouts":
    """Refuses what the core would. An absent input is None."""
    described = [None if x is None else _described(x) for x in inputs]
    if len(inputs) == 2 and inputs[1] is not None and not all(x.is_contiguous() for x in inputs):
        bool(inputs[0].numel() < inputs[1].numel())  # a guard, since the larger one's order may win
    examples = [
        [*map(example_of, p)] if isinstance(p, list | tuple) else example_of(p) for p in params
    ]
    return _ask(name, described, examples)


def empty_results(name: str, inputs: Sequence[Tensor], params: Sequence[Any]) -> list[Tensor]:
    sizes = [*(getattr(x, "shape", ()) for x in inputs), *params]

    def size(terms: Sequence[tuple[int, int, int]], offset: int, divisor: int) -> Any:
        return (
            sum(factor * sizes[source][axis] for source, axis, factor in terms) + offset
        ) // divisor

    return [
        torch.empty_permuted(
            [size(*extent) for extent in extents],
            order,
            dtype=getattr(torch, dtype),
            device=inputs[0].device,
        )
        for dtype, extents, order in layouts_of(name, inputs, params)["results"]
    ]


def empty_gradients(name: str, inputs: Sequence[Any], params: Sequence[Any]) -> list[Tensor | None]:
    orders = layouts_of(name, inputs, params)["gradient_orders"]
    return [
        None if x is None else torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device)
        for x, order in zip(inputs, orders, strict=True)
    ]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _placement(name: str, shapes: Any, params: Any) -> tuple[int, ...]:
    """The result's rank, and the axis of it at which each input starts."""
    described = [("float64", shape, tuple(range(len(shape)))) for shape in shapes]
    layouts = _ask(name, described, params)
    return len(layouts["results"][0][1]), *layouts["facts"]["first_axes"]


def aligned(name: str, inputs: Sequence[Tensor], params: Sequence[Any]) -> list[Tensor]:
    """Two inputs, as views that PyTorch broadcasts the way the core places them."""
    # Where an input lies depends only on which sizes are 1, and those are never symbols.
    shapes = tuple([tuple([1 if size == 1 else 2 for size in x.shape]) for x in inputs])
    rank, *starts = _placement(name, shapes, tuple(params))
    return [
        x.reshape((1,) * rank)
        if x.dim() > rank
        else x[(None,) * start + (...,) + (None,) * (rank - start - x.dim())]
        for x, start in zip(inputs, starts, strict=True)
    ]
