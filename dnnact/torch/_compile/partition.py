"""Puts a program in the place of each stretch of an ATen graph that one can run."""

import contextlib
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor
from torch.fx import Graph, Node

from dnnact.torch._compile.counts import Tally
from dnnact.torch._compile.stretch import Stretch
from dnnact.torch._lowering import aliases, tracing
from dnnact.torch._lowering.reading import Reader, is_number, name_of, owner_of, tensors_in, traced
from dnnact.torch._lowering.values import Source, Unsupported, plain
from dnnact.torch._ops import equivalents, products
from dnnact.torch._ops.frozen import Freeze
from dnnact.torch._ops.originals import is_attention
from dnnact.torch._private import example_of

_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")


class Lowered(NamedTuple):
    # It takes the graph's module, a Counts, and the graph's inputs.
    function: Callable[..., Any]
    leftovers: Tally


def _why_pytorch(node: Node, is_alone: bool) -> str | None:
    """Where it is the better place for a node that a program could run."""
    name, operands = name_of(node), list(map(traced, node.all_input_nodes))
    if name in ("max_pool2d", "avg_pool2d"):
        return equivalents.why_pooling_is_slower(example_of(operands[0].shape[-3]))
    if name not in _CONVOLUTIONS:
        return None
    arguments: Any = torch.fx.node.map_arg(node.args, traced)
    images, weight, *others = arguments
    shape, groups = tuple(map(plain, weight.shape)), others[4] if len(others) > 4 else 1
    if type(groups) is not int or any(type(size) is not int for size in shape):
        return None
    is_alone = is_alone and not _is_channels_last(images)
    return products.why_slower(shape, traced(node).dtype, groups, is_alone)


def _is_channels_last(images: Tensor) -> bool:
    return images.dim() == 4 and plain(images.stride(1)) == 1


def _is_light(node: Node) -> bool:
    """Whether it computes nothing, so that a program and PyTorch may both have it."""
    if node.target is operator.getitem:
        return _is_light(node.all_input_nodes[0])
    return is_number(node) or traced(node) is None or aliases.is_view(node)


class _Partition:
    def __init__(self, graph: Graph, freezes: Mapping[Node, Freeze]) -> None:
        self._graph, self._freezes = graph, freezes
        with graph.inserting_before(next(iter(graph.nodes))):
            self._counts = graph.placeholder("counts")
        self._order = {node: i for i, node in enumerate(graph.nodes)}
        self._symbols: dict[sympy.Symbol, tuple[Node, int | None]] = {}
        # It reads the whole graph, only to learn which nodes a program can take.
        self._trial = Reader()
        self._stretch: dict[Node, None] = {}
        # Those that read nothing of the stretch. They stay, and it takes copies.
        self._light: set[Node] = set()
        self.reasons: dict[Node, str] = {}

    def run(self) -> None:
        """A node that neither reads a stretch nor changes anything stays before its program."""
        for node in list(self._graph.nodes):
            reads_stretch = any(read in self._stretch for read in node.all_input_nodes)
            if not self._can_take(node):
                if reads_stretch or not aliases.is_pure(node):
                    self._close(node)
                if not aliases.is_pure(node):
                    self._light.clear()
                self._note_outsider(node)
            elif reads_stretch or not _is_light(node):
                self._stretch[node] = None
            else:
                self._light.add(node)
        for node in reversed(self._graph.nodes):
            is_idle = node.op == "call_function" and not node.users and aliases.is_pure(node)
            if is_idle and (node in self._trial.values or is_number(node)) and _is_light(node):
                self._graph.erase_node(node)

    def _can_take(self, node: Node) -> bool:
        # A float that Dynamo leaves free comes as a tensor, whose `item` PyTorch takes.
        if node.op != "call_function" or (is_number(node) and name_of(node) == "item"):
            return False
        if reason := tracing.is_operator(node.target) and _why_pytorch(node, is_alone=False):
            self.reasons[node] = reason
            return False
        try:
            self._trial.read(node)
        except Unsupported as lack:
            self.reasons[node] = f"a program has no {name_of(node)} {lack}".rstrip()
            return False
        return True

    def _note_outsider(self, node: Node) -> None:
        value = traced(node)
        if isinstance(value, Tensor):
            with contextlib.suppress(Unsupported):
                self._trial.add_source(node, Source(node))
        if is_number(node) and isinstance(symbol := plain(value), sympy.Symbol):
            self._symbols.setdefault(symbol, (node, None))
        elif node.op == "placeholder" and node in self._trial.values:
            for axis, size in enumerate(map(plain, value.shape)):
                if isinstance(size, sympy.Symbol):
                    self._symbols.setdefault(size, (node, axis))

    def _with_light_nodes(self, nodes: Iterable[Node]) -> list[Node]:
        found, pending = set(nodes), list(nodes)
        while pending:
            more = self._light.intersection(pending.pop().all_input_nodes) - found
            found |= more
            pending += more
        return sorted(found, key=self._order.__getitem__)

    def _close(self, following: Node) -> None:
        """PyTorch takes the views that others read, of the program's results. So they alias as
        they would have."""
        stretch, self._stretch = self._stretch, {}
        seen: set[Node] = set()
        results: list[Node] = []
        for node in reversed(stretch):
            if any(user not in stretch or user in seen for user in node.users):
                seen.add(node) if _is_light(node) else results.insert(0, node)
        heavy = [node for node in stretch if not _is_light(node)]
        if len(heavy) == 1 and (reason := _why_pytorch(heavy[0], is_alone=True)):
            self.reasons[heavy[0]] = reason
            return
        if not results:
            return
        try:
            program = Stretch(
                self._with_light_nodes(stretch), results, self._symbols, self._freezes
            )
        except Unsupported as lack:
            self.reasons.update(dict.fromkeys(heavy, f"a program cannot run {lack}"))
            return
        with self._graph.inserting_before(following):
            run = self._graph.call_function(program.run, (self._counts, *program.arguments))
            for i, node in enumerate(results):
                result = self._graph.call_function(operator.getitem, (run, i))
                result.meta["val"] = traced(node)
                self._trial.values[result] = self._trial.values[node]
                node.replace_all_uses_with(result)
        for node in stretch:
            if node in seen:
                following.prepend(node)
        for node in reversed(stretch):
            if node not in seen:
                self._graph.erase_node(node)


def _count_leftovers(graph: Graph, reasons: Mapping[Node, str]) -> Tally:
    tally, counted = Tally(), set[object]()
    for node in graph.nodes:
        is_work = node.op == "call_function" and node.target is not operator.getitem
        if not is_work or not any(True for _ in tensors_in(traced(node))):
            continue
        if aliases.is_view(node) and aliases.is_pure(node):
            continue
        tally.left_to_pytorch[name_of(node)] += 1
        owner = owner_of(node)
        if owner and node in reasons and owner not in counted:
            attends = name_of(node) == "scaled_dot_product_attention"
            if attends if is_attention(owner.kind) else not owner.is_container:
                tally.fallbacks.append((owner.kind, reasons[node]))
                counted.add(owner)
    return tally


def lower(aten: Graph, freezes: Mapping[int, Freeze]) -> Lowered:
    """`freezes` is by the position of an input. The graph stays as it is."""
    graph = Graph()
    graph.output(graph.graph_copy(aten, {}))
    aliases.find_writes(graph)
    inputs = graph.find_nodes(op="placeholder")
    partition = _Partition(graph, {inputs[i]: freeze for i, freeze in freezes.items()})
    partition.run()
    return Lowered(tracing.to_function(graph), _count_leftovers(graph, partition.reasons))
