"""A step is one operation in the place of some nodes, which it replays if it falls back."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import Graph, Node
from torch.fx.node import map_arg

from dnnact.torch._ops.fallback import Fallback, Record, attempt
from dnnact.torch._private import is_autocasting

AUTOCAST = "autocast is on"
# fx would write `a *= b` and `-1 ** a`, which mean something else for numbers.
_MISWRITTEN = [getattr(operator, n) for n in ("iadd", "isub", "imul", "itruediv", "ipow", "pow")]


class Step:
    """`compute` takes the operands. A node's "owner" names the module that its call counts for."""

    # Whether it also runs on a GPU, and under autocast.
    runs_anywhere = False

    def __init__(
        self, nodes: Sequence[Node], operands: Sequence[Any], compute: Callable[..., Any]
    ) -> None:
        self.nodes, self.compute, self.count = nodes, compute, len(operands)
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
                return self.under_autocast(*values[: self.count])
        return self.compute(*values[: self.count])

    def under_autocast(self, *operands: Any) -> Any:
        raise Fallback(AUTOCAST)

    def plain(self, *values: Any) -> Any:
        pairs = zip(self.operands, values, strict=True)
        known = {operand: value for operand, value in pairs if isinstance(operand, Node)}
        for node, op, target, args, kwargs in self._calls:
            args, kwargs = map_arg((args, kwargs), known.__getitem__)
            if op == "call_method":
                target, args = getattr(args[0], str(target)), args[1:]
            known[node] = target(*args, **kwargs)  # type: ignore[operator]
        return known[self.nodes[-1]]

    def run(self, record_of: Callable[[Any], Record], *values: Any) -> Any:
        return attempt(self._ours, self.plain, values, map(record_of, self.owners))


def steps_of(graph: Graph) -> list[Any]:
    """Its programs too."""
    return [node.meta["step"] for node in graph.nodes if "step" in node.meta]


def _operate(name: str, *operands: Any) -> Any:
    return getattr(operator, name)(*operands)


def to_function(graph: Graph) -> Callable[..., Any]:
    """It takes the graph's module, a function that gives an owner's Record, and the inputs."""
    with graph.inserting_before(None):
        record_of = graph.placeholder("record_of")
    for node in graph.nodes:
        if "step" in node.meta:
            node.target, node.args = node.meta["step"].run, (record_of, *node.args)
        elif node.op == "call_function" and node.target in _MISWRITTEN:
            node.target, node.args = _operate, (node.target.__name__, *node.args)
    # A GraphModule would leave its source in linecache for ever.
    code = graph.python_code("self")
    exec(code.src, code.globals)
    function: Callable[..., Any] = code.globals["forward"]
    return function
