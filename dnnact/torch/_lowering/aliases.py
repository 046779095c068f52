"""Which nodes share memory, and which writes in place can be taken for new tensors."""

import operator
from collections import defaultdict

import torch
from torch.fx import Graph, Node

from dnnact.torch._lowering import tracing
from dnnact.torch._lowering.reading import OUT_OF_PLACE, name_of, tensors_in, traced

_ALIAS = torch.ops.aten.alias.default
_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")


def _storages(node: Node) -> set[int]:
    return {tracing.storage_id(tensor) for tensor in tensors_in(traced(node))}


def is_view(node: Node) -> bool:
    """Whether its result shared an operand's memory when it was traced."""
    if OUT_OF_PLACE in node.meta:
        return False
    own = _storages(node)
    return node.target is _ALIAS or any(own & _storages(read) for read in node.all_input_nodes)


def is_pure(node: Node) -> bool:
    """Whether it changes no tensor and no setting."""
    if OUT_OF_PLACE in node.meta or node.op != "call_function":
        return True
    if tracing.is_operator(node.target):
        return not tracing.schema_of(node.target).is_mutable
    return node.target is operator.getitem or isinstance(traced(node), tracing.SYMBOLS)


def _aliased(node: Node) -> list[Node]:
    """At other sizes a `reshape` or a `contiguous` may be a view, so the schema counts too."""
    own = _storages(node)
    found = [read for read in node.all_input_nodes if own & _storages(read)]
    if tracing.is_operator(node.target) and node.args and isinstance(node.args[0], Node):
        returns = tracing.schema_of(node.target).returns
        found += [node.args[0]] if any(result.alias_info for result in returns) else []
    return found


def _out_of_place(node: Node) -> object | None:
    if not tracing.is_operator(node.target):
        return None
    name, _, overload = node.target.__name__.partition(".")  # type: ignore[union-attr]
    if name.startswith("__i"):
        name = f"__{name[3:]}"
    elif name.endswith("_") and not name.endswith("__"):
        name = name[:-1]
    else:
        return None
    if torch.Tag.inplace_view in node.target.tags and name != "detach":  # type: ignore[union-attr]
        return None
    other = getattr(getattr(torch.ops.aten, name, None), overload, None)
    if other is None or node.target.namespace != "aten":  # type: ignore[union-attr]
        return None
    names = [[own.name for own in tracing.schema_of(op).arguments] for op in (node.target, other)]
    return other if names[0] == names[1] else None


def _alias_idle_dropouts(graph: Graph) -> None:
    """Such a dropout gives its operand itself, though tracing has it make a copy or a write."""
    for node in graph.nodes:
        if tracing.is_operator(node.target) and name_of(node).rstrip("_") in _DROPOUTS:
            x, probability, is_training = node.args
            if not is_training or probability == 0:
                node.target, node.args = _ALIAS, (x,)


def find_writes(graph: Graph) -> dict[Node, list[Node]]:
    """Marks each write whose old values nothing reads again as out of place.

    Gives the other writes, each with the graph's inputs whose memory it may write to.
    """
    _alias_idle_dropouts(graph)
    positions = {node: i for i, node in enumerate(graph.nodes)}
    groups: dict[Node, Node] = {}

    def group_of(node: Node) -> Node:
        while groups[node] is not node:
            node = groups[node]
        return node

    last_read: defaultdict[Node, int] = defaultdict(int)
    inputs: defaultdict[Node, list[Node]] = defaultdict(list)
    writes = {}
    for node, position in positions.items():
        groups[node] = node
        if node.op in ("placeholder", "get_attr"):
            inputs[node] = [node]
        if not is_pure(node) and tracing.is_operator(node.target):
            written = [group_of(own) for own in tracing.written_by(node)]
            is_unseen = all(last_read[own] <= position and not inputs[own] for own in written)
            # Tracing gives a tensor that has been written to under the name of the write.
            if is_unseen and (other := _out_of_place(node)):
                node.meta[OUT_OF_PLACE] = other
            else:
                writes[node] = [read for own in written for read in inputs[own]]
        for read in [] if OUT_OF_PLACE in node.meta else _aliased(node):
            if (other_group := group_of(read)) is not node:
                groups[other_group] = node
                last_read[node] = max(last_read[node], last_read[other_group])
                inputs[node] += inputs[other_group]
        readers = [user for user in node.users if not isinstance(traced(user), tracing.SYMBOLS)]
        last_read[node] = max(last_read[node], 0, *(positions[user] for user in readers))
    return writes
