"""The step for attention, which reads shared heads where they lie."""

from typing import Any

from torch.fx import Node

from dnnact.torch._lowering.nodes import arguments, is_undisturbed, name_of
from dnnact.torch._lowering.steps import Step
from dnnact.torch._ops import equivalents
from dnnact.torch._private import is_same_shape, shape_of

_OPTIONS = {"attn_mask": None, "dropout_p": 0.0, "is_causal": False, "scale": None}


class Attention(Step):
    """The operands are those of `scaled_dot_product_attention`."""

    def under_autocast(self, *operands: Any) -> Any:
        return equivalents.attention(*operands)


def _arguments(node: Node) -> list[Any] | None:
    return arguments(node, "query", "key", "value", **_OPTIONS, enable_gqa=False)


def _adds_third_axis(node: Node) -> bool:
    if name_of(node) == "unsqueeze":
        return node.args[1:] == (2,)
    index, every = node.args[-1], slice(None)
    if name_of(node) != "getitem" or not isinstance(index, tuple):
        return False
    return index == (every, every, None, every, every)[: max(len(index), 3)]


def _repetition(node: Any) -> list[Node]:
    """The nodes that repeat each head of a (batch, heads, length, depth) tensor, if `node` does."""
    if name_of(node) == "repeat_interleave":
        found = arguments(node, "input", "repeats", dim=None)
        nodes = [node] if found and type(found[1]) is int and found[2] in (1, -3) else []
    elif name_of(node) == "reshape" and name_of(expand := node.args[0]) == "expand":
        nodes = [expand.args[0], expand, node] if _adds_third_axis(expand.args[0]) else []
    else:
        return []
    shapes = [*map(shape_of, [nodes[0].args[0], *nodes[1:-1], node])] if nodes else [()]
    if len(shapes[0]) != 4 or len(shapes[-1]) != 4:
        return []
    # Only the new axis may have grown.
    source, kept = shapes[0], [(*s[:2], *s[3:]) for s in shapes[1:-1]]
    kept.append((shapes[-1][0], source[1], *shapes[-1][2:]))
    return nodes if all(is_same_shape(shape, source) for shape in kept) else []


def _read_shared_heads(node: Node, found: list[Any]) -> None:
    key, value = chains = _repetition(found[1]), _repetition(found[2])
    if not (key and value and is_undisturbed(sorted({*key, *value, node}))):
        return
    query, *others = map(shape_of, (found[0], *found[1:3], key[0].args[0], value[0].args[0]))
    if not all(
        is_same_shape(a[:2], b[:2]) for a, b in [(query, others[0]), others[:2], others[2:]]
    ):
        return
    node.args = found[0], key[0].args[0], value[0].args[0]
    node.kwargs = dict(zip(_OPTIONS, found[3:], strict=False), enable_gqa=True)
    for unused in sorted({*chains[0], *chains[1]}, reverse=True):
        if not unused.users:
            node.graph.erase_node(unused)


def attention_step(node: Node, fuses: bool) -> Attention | None:
    if fuses and (found := _arguments(node)):
        _read_shared_heads(node, found)
    found = _arguments(node)
    return Attention([node], found, equivalents.attention) if found else None
