"""A step is one call in the place of a group of nodes, which it replays if it falls back."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from dnnact.torch._ops.fallback import Fallback, Record, attempt, fall_back
from dnnact.torch._private import is_autocasting, is_intercepted

AUTOCAST = "autocast is on"


class Step:
    """`compute` takes the operands. A node's "owner" names the module that its call counts for."""

    # Whether it also runs on a GPU, and under autocast.
    runs_anywhere = False
    freezes = False

    def __init__(
        self, nodes: Sequence[Node], operands: Sequence[Any], compute: Callable[..., Any]
    ) -> None:
        self.nodes, self._compute, self._count = nodes, compute, len(operands)
        self._calls = [(node, node.op, node.target, node.args, node.kwargs) for node in nodes]
        read = {source: None for node in nodes for source in node.all_input_nodes}
        named = [operand for operand in operands if isinstance(operand, Node)]
        self.operands = (*operands, *(n for n in read if n not in nodes and n not in named))
        own = [nodes[0], *(node for node in nodes if not node.meta.get("in_container"))]
        self.owners = [*{node.meta.get("owner"): None for node in own}]

    def _ours(self, *values: Any) -> Any:
        if not self.runs_anywhere:
            if getattr(values[0], "is_cuda", False):
                raise Fallback("it is not on the CPU")
            if is_autocasting():
                return self.under_autocast(*values[: self._count])
        return self._compute(*values[: self._count])

    def under_autocast(self, *operands: Any) -> Any:
        raise Fallback(AUTOCAST)

    def plain(self, *values: Any, first: Tensor | None = None) -> Any:
        pairs = zip(self.operands, values, strict=True)
        known = {operand: value for operand, value in pairs if isinstance(operand, Node)}
        if first is not None:
            known[self.nodes[0]] = first
        for node, op, target, args, kwargs in self._calls[first is not None :]:
            args, kwargs = map_arg((args, kwargs), known.__getitem__)
            if op == "call_method":
                target, args = getattr(args[0], str(target)), args[1:]
            known[node] = target(*args, **kwargs)  # type: ignore[operator]
        return known[self.nodes[-1]]

    def run(self, record_of: Callable[[Any], Record], *values: Any) -> Any:
        """The usual case is written out, since this runs between any two kernels."""
        if is_intercepted() or is_autocasting() or getattr(values[0], "is_cuda", False):
            return attempt(self._ours, self.plain, values, map(record_of, self.owners))
        try:
            result = self._compute(*values[: self._count])
        except Fallback as fallback:
            why = fallback.args
        else:
            for owner in self.owners:
                record_of(owner).calls += 1
            return result
        return fall_back(why, self.plain, values, map(record_of, self.owners))
