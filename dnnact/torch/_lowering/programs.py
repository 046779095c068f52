"""Cuts a graph into stretches that change nothing in place, each one call of the core."""

import operator
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import torch
from torch.fx import Graph, Node

from dnnact.torch._lowering.assembly import Assembly
from dnnact.torch._lowering.instructions import POOLS, VIEWS, Instruction, instruction_of
from dnnact.torch._lowering.nodes import batch_norm_of, is_pure, name_of
from dnnact.torch._lowering.steps import to_function
from dnnact.torch._ops.fallback import Record
from dnnact.torch._ops.functions import profiled
from dnnact.torch._private import (
    is_autocasting,
    is_fused_attention_on,
    is_intercepted,
    is_profiling,
    is_seen_by_a_mode,
    without_function_modes,
)

# The owner whose Record counts the programs themselves.
PROGRAMS = "programs"
# A program that refuses a node is cut there. After so many cuts its steps run one by one.
_MOST_CUTS = 3
_MAKES_NEW_MEMORY = ("add", "sub", "mul", "div", "neg", "cat", "where")


def _owners_of(node: Node) -> list[Any]:
    if step := node.meta.get("step"):
        return list(step.owners)
    is_layer = node.meta["instruction"].kind in (*POOLS, "batch_norm", "pad")
    return [node.meta.get("owner")] * (is_layer and not node.meta.get("in_container"))


class Program:
    """Its graph takes the arguments, and gives a list of tensors that are no views."""

    def __init__(self, graph: Graph, cuts: int) -> None:
        self._graph, self._cuts = graph, cuts
        nodes = [node for node in graph.nodes if "instruction" in node.meta]
        self.steps = [node.meta["step"] for node in nodes if "step" in node.meta]
        covered = (owner for node in nodes for owner in _owners_of(node))
        self.owners = [PROGRAMS, *(owner for owner, _ in groupby(covered))]
        self._attends = any(node.meta["instruction"].kind == "attention" for node in nodes)
        self._assemblies: dict[Any, Assembly] = {}
        self._remainders: dict[Node | None, Callable[..., Any]] = {}

    def run(self, record_of: Callable[[Any], Record], *values: Any) -> Any:
        if is_intercepted():
            if is_seen_by_a_mode():
                return self._without(None)(None, record_of, *values)
            with without_function_modes():
                return self._run(record_of, values)
        if self._attends and not is_fused_attention_on():  # then PyTorch gives other strides
            return self._without(None)(None, record_of, *values)
        return self._run(record_of, values)

    def _run(self, record_of: Callable[[Any], Record], values: tuple[Any, ...]) -> Any:
        casts = is_autocasting() and torch.is_autocast_enabled("cpu")
        mode = torch.get_autocast_dtype("cpu") if casts else None, not torch.is_grad_enabled()
        if (assembly := self._assemblies.get(mode)) is None:
            assembly = self._assemblies[mode] = Assembly(self._graph, *mode)
        if is_profiling():
            with profiled("program"):
                result = assembly.program.run(values, profiled)
        else:
            result = assembly.program.run(values, None)
        if isinstance(result, list):
            rounded = {
                owner: precision
                for index, precision in result.pop()
                for node in assembly.derived_for[index]
                for owner in _owners_of(node)
            }
            dtype = mode[0] or next(x.dtype for x in values if isinstance(x, torch.Tensor))
            for owner in self.owners:
                record_of(owner).calls[rounded.get(owner) or dtype] += 1
            return result
        node, reason = assembly.origins[result[0]], result[1]
        # A step counts for itself.
        for owner in [PROGRAMS, *_owners_of(node) * ("step" not in node.meta)]:
            record_of(owner).fallbacks[reason] += 1
        return self._without(node if self._cuts < _MOST_CUTS else None)(None, record_of, *values)

    def _without(self, node: Node | None) -> Callable[..., Any]:
        """The graph with programs on both sides of that node, or with none."""
        if node not in self._remainders:
            graph, copies = Graph(), dict[Node, Node]()
            graph.output(graph.graph_copy(self._graph, copies))
            if node is not None:
                copies[node].meta["is_refused"] = True
                gather_programs(graph, self._cuts + 1)
            self._remainders[node] = to_function(graph)
        return self._remainders[node]


def _joins(node: Node, own: Instruction, stretch: dict[Node, Instruction]) -> bool:
    """A stretch begins with a step. Most other nodes join only if they read its values."""
    first = own.operands[0] if own.operands else None
    source = stretch.get(first) if isinstance(first, Node) else None
    is_only_reader = source is not None and len(first.users) == 1  # type: ignore[union-attr]
    if own.striding == "in place":
        return is_only_reader and source is not None and source.kind not in VIEWS
    if own.kind == "batch_norm":
        is_of_conv = is_only_reader and source is not None and source.kind == "conv"
        return is_of_conv and source is not None and bool(batch_norm_of(node))
    if own.kind in VIEWS:
        return source is not None
    # PyTorch's max pooling is several times slower on images in C order.
    begins = "step" in node.meta or own.name == "max_pool"
    return begins or any(read in stretch for read in node.all_input_nodes)


def _extract(stretch: dict[Node, Instruction], outputs: Sequence[Node]) -> tuple[Graph, list[Node]]:
    """A graph of its own, and the nodes that are its arguments."""
    graph, copies = Graph(), dict[Node, Node]()
    inputs = [*{n: None for node in stretch for n in node.all_input_nodes if n not in stretch}]
    for i, node in enumerate(inputs):
        own = copies[node] = graph.placeholder(f"argument{i}")
        own.meta["is_input"] = node.meta.get("is_input", node.op == "placeholder")
        own.meta["frozen"] = node.meta.get("frozen", False)
    for node, instruction in stretch.items():
        own = copies[node] = graph.node_copy(node, copies.__getitem__)
        operands = [copies[o] if isinstance(o, Node) else o for o in instruction.operands]
        own.meta.pop("example_value", None)
        own.meta["instruction"] = instruction._replace(operands=operands)
    graph.output([copies[node] for node in outputs])
    return graph, inputs


def _replace(stretch: dict[Node, Instruction], following: Node, cuts: int) -> None:
    """Views that others see stay with PyTorch, which takes them of the program's results."""
    graph, seen = following.graph, set[Node]()
    for node in reversed(stretch):
        is_read = any(user not in stretch or user in seen for user in node.users)
        if stretch[node].kind in VIEWS and (is_read or not node.users):
            seen.add(node)
    hidden = [node for node in stretch if node not in seen]
    outputs = [n for n in hidden if any(user not in stretch or user in seen for user in n.users)]
    own, inputs = _extract(stretch, outputs)
    with graph.inserting_before(following):
        program = Program(own, cuts)
        results = graph.call_function(program.run, tuple(inputs))
        results.meta["step"] = program
        for i, node in enumerate(outputs):
            node.replace_all_uses_with(graph.call_function(operator.getitem, (results, i)))
    for node in stretch:
        if node in seen:
            following.prepend(node)
    for node in reversed(hidden):
        graph.erase_node(node)


def _is_lone_grouped_convolution(stretch: Sequence[Instruction]) -> bool:
    """Its step knows when PyTorch is faster."""
    return len(stretch) == 1 and stretch[0].kind == "conv" and stretch[0].operands[-1] != 1


def _find_private(graph: Graph) -> set[Node]:
    """The nodes whose memory nothing can write to, or return."""
    private, harmless = set[Node](), set[Node]()
    for node in reversed(graph.nodes):
        if harmless.issuperset(node.users):
            private.add(node)
        is_new = "step" in node.meta or name_of(node) in _MAKES_NEW_MEMORY
        if (is_new or node in private) and is_pure(node):
            harmless.add(node)
    return private


def _merge_repeats(graph: Graph) -> None:
    """Each layer prepares the same masks and angles. All those come before a program, at once."""
    known, private = dict[Any, Node](), _find_private(graph)
    for node in [*graph.nodes]:
        if not is_pure(node):
            known.clear()
        elif name_of(node) and "example_value" in node.meta and node in private:
            earlier = known.setdefault((node.target, str(node.args), str(node.kwargs)), node)
            if earlier is not node:
                node.replace_all_uses_with(earlier)
                graph.erase_node(node)


def gather_programs(graph: Graph, cuts: int = 0) -> None:
    """A node that neither reads a stretch nor changes anything stays in front of its program."""
    _merge_repeats(graph)
    stretch: dict[Node, Instruction] = {}
    for node in [*graph.nodes]:
        own = None if "is_refused" in node.meta else instruction_of(node)
        if own and _joins(node, own, stretch):
            stretch[node] = own
        elif stretch and (not is_pure(node) or any(n in stretch for n in node.all_input_nodes)):
            if not _is_lone_grouped_convolution([*stretch.values()]):
                _replace(stretch, node, cuts)
            stretch = {}
