"""Finds the traces that together take all the sizes that a module allows."""

from collections.abc import Iterator, Mapping

from torch import nn

from dnnact._errors import UnsupportedError
from dnnact._model.model import MOST_PROGRAMS
from dnnact.torch._export.axes import Axis, Freedom
from dnnact.torch._export.example import Example
from dnnact.torch._export.trace import Shapes, Trace


def _resized(shapes: Shapes, axes: list[Axis], size: int) -> Shapes:
    return tuple(
        tuple(size if (i, axis) in axes else own for axis, own in enumerate(shape))
        for i, shape in enumerate(shapes)
    )


class _Search:
    def __init__(self, module: nn.Module, example: Example, free: Mapping[Axis, Freedom]) -> None:
        self._module, self._example, self._free = module, example, free
        self._shapes: Shapes = tuple(tuple(tensor.shape) for tensor in example.tensors)
        self._tried: set[Shapes] = set()

    def _try(self, shapes: Shapes) -> Trace | None:
        """None if the module does not allow these shapes, or they have been tried."""
        if shapes in self._tried or len(self._tried) > 2 * MOST_PROGRAMS:
            return None
        self._tried.add(shapes)
        try:
            return Trace(self._module, self._example, shapes, self._free)
        except UnsupportedError:
            return None

    def _grown(self) -> Trace | None:
        """With as many of the example's axes of size 1 free as the module allows."""
        ones = [own for own in self._free if self._shapes[own[0]][own[1]] == 1]
        ones = [own for own in ones if self._free[own].most != 1]
        if not ones or (whole := self._try(_resized(self._shapes, ones, 2))):
            return whole if ones else None
        # The inputs' first axes tend to go together, as do their second ones.
        found = None
        together = [
            [own for own in ones if own[1] == axis] for axis in sorted({a for _, a in ones})
        ]
        for axes in together + [[own] for own in ones]:
            shapes = found.shapes if found else self._shapes
            found = self._try(_resized(shapes, axes, 2)) or found
        return found

    def _with_ones(self, trace: Trace) -> Iterator[Shapes]:
        """Its shapes with one free size at 1, where it would take 2."""
        axes: dict[object, list[Axis]] = {}
        for (i, axis), freedom in self._free.items():
            if not isinstance(size := trace.sizes[i][axis], int) and freedom.least == 1:
                axes.setdefault(size, []).append((i, axis))
        # Sizes that need not be equal may have to be 1 together, such as two inputs' batches.
        everywhere = [own for listed in axes.values() for own in listed]
        by_axis = [[own for own in everywhere if own[1] == a] for a in {a for _, a in everywhere}]
        for chosen in (*by_axis, *axes.values()):
            if trace.takes(_resized(trace.shapes, chosen, 2)):
                yield _resized(trace.shapes, chosen, 1)

    def run(self) -> list[Trace]:
        grown = self._grown()
        if grown and grown.takes(self._shapes):
            traces = [grown]
        else:
            own = Trace(self._module, self._example, self._shapes, self._free)
            if not own.takes(self._shapes):  # an operator's lowering refuses them
                own = Trace(self._module, self._example, self._shapes, {})
            traces = [grown, own] if grown and _does_the_same(own, grown) else [own]
        self._tried.add(self._shapes)
        for trace in traces:  # which grows meanwhile
            for shapes in self._with_ones(trace):
                if len(traces) < MOST_PROGRAMS and not any(own.takes(shapes) for own in traces):
                    found = self._try(shapes)
                    traces += [found] if found and _does_the_same(found, traces[0]) else []
        return traces


def _does_the_same(trace: Trace, other: Trace) -> bool:
    """At the first one's shapes. Otherwise the module itself has taken another branch, which the
    example says nothing of."""
    ranks = [[node.meta["val"].dim() for node in own.outputs] for own in (trace, other)]
    if trace.result != other.result or ranks[0] != ranks[1]:
        return False
    return trace.work(trace.shapes) == other.work(trace.shapes)


def find_traces(module: nn.Module, example: Example, free: Mapping[Axis, Freedom]) -> list[Trace]:
    """The first takes the most sizes, and one takes the example's.

    PyTorch often tells a size of 1 from the others, if only to choose a layout. So such a size may
    need a trace of its own.
    """
    traces = _Search(module, example, free).run()
    for (i, axis), freedom in free.items():
        if freedom.is_required and isinstance(size := traces[0].sizes[i][axis], int):
            raise UnsupportedError(
                f"export: dynamic_shapes frees axis {axis} of {example.names[i]},"
                f" but the module fixes it at {size}"
            )
    return traces
