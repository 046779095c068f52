"""An exported graph as values, or an error that lists all that a program lacks."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from torch import Tensor
from torch.fx import Graph, Node

from dnnact._errors import UnsupportedError
from dnnact.torch._lowering.reading import Reader, is_number, name_of, owner_of, traced
from dnnact.torch._lowering.values import Source, Unsupported
from dnnact.torch._ops.frozen import Freeze

_PLACES_SHOWN = 3


def place_of(node: Node) -> str:
    owner = owner_of(node)
    if owner is None:
        return "the module"
    path = owner.path.removeprefix("module").lstrip(".")
    return f"{path} ({owner.kind})" if path else owner.kind


class _Weight:
    """Equal for one tensor under several names, and in several traces."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self._identity = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Weight) and self._identity == other._identity


def read_graph(
    graph: Graph,
    inputs: Sequence[Node],
    weights: Mapping[Node, tuple[str, Tensor]],
    freeze_of: Callable[[Tensor], Freeze],
) -> Reader:
    reader, lacks = Reader(), defaultdict[str, dict[str, None]](dict)
    for node in graph.nodes:
        try:
            if node in weights:
                tensor = weights[node][1]
                freeze = tensor.dim() > 1 and freeze_of(tensor)
                reader.add_source(node, Source(_Weight(tensor), True, freeze))
            elif node in inputs:
                reader.add_source(node, Source(inputs.index(node)))
            elif node.op == "call_function":
                reader.read(node)
        except Unsupported as lack:
            # What only follows from an earlier lack is not worth naming.
            if all(read in reader.values or is_number(read) for read in node.all_input_nodes):
                name = "a tensor" if node.op == "placeholder" else name_of(node)
                lacks[f"{name} {lack}".rstrip()][place_of(node)] = None
            if isinstance(traced(node), Tensor):
                with contextlib.suppress(Unsupported):
                    reader.add_source(node, Source(node))
    if lacks:
        lines = [f"\n  {lack}, in {_listed(list(places))}" for lack, places in lacks.items()]
        raise UnsupportedError(f"export: a standalone model cannot run{''.join(lines)}")
    return reader


def _listed(places: list[str]) -> str:
    more = f" and {len(places) - _PLACES_SHOWN} more" if len(places) > _PLACES_SHOWN else ""
    return ", ".join(places[:_PLACES_SHOWN]) + more
