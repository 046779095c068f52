"""Finds norms and activations that a model writes out by hand."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from dnnact.torch._lowering.nodes import arguments, can_merge, name_of

# A pattern is a number, a variable's name, a list of alternatives, or (operation, *operands).
_Bindings = dict[str, Any]


class Match(NamedTuple):
    name: str
    params: tuple[Any, ...]
    nodes: list[Node]
    values: _Bindings


def _squared(x: Any) -> Any:
    return [("pow", x, 2), ("square", x), ("mul", x, x)]


def _over_root(x: Any, variance: Any) -> Any:
    total = ("add", variance, "eps")
    return [("mul", x, ("rsqrt", total)), ("div", x, ("sqrt", total))]


_X = [("widen", "x"), "x"]
_CENTERED = ("sub", _X, ("mean", _X))
_RMS = _over_root(_X, ("mean", _squared(_X)))
_LAYER = _over_root(_CENTERED, [("mean", _squared(_CENTERED)), ("var", _X)])
_TANH = ("tanh", ("mul", math.sqrt(2 / math.pi), ("add", "x", ("mul", 0.044715, ("pow", "x", 3)))))


def _scaled(norm: Any) -> Any:
    return ("mul", [("narrow", norm, "dtype"), norm], "weight")


# The longest first.
_FORMULAS: list[tuple[str, tuple[Any, ...], Any]] = [
    ("layer_norm", (), [("add", _scaled(_LAYER), "bias"), _scaled(_LAYER), _LAYER]),
    ("rms_norm", (), [_scaled(_RMS), _RMS]),
    ("gelu", ("tanh",), ("mul", ("mul", 0.5, "x"), ("add", 1, _TANH))),
    ("silu", (1.0,), ("mul", "x", ("sigmoid", "x"))),
    ("silu", (1.702,), ("mul", "x", ("sigmoid", ("mul", 1.702, "x")))),
]


def _operands(operation: str, node: Any) -> list[tuple[Any, ...]]:
    """Each order in which `node` has operands, if it is that operation."""
    name = name_of(node)
    if operation == "widen":
        widens = name == "float" or (name == "to" and node.args[1:] == (torch.float32,))
        return [node.args[:1]] if widens and not node.kwargs else []
    if operation == "narrow":
        operation = "type_as" if name == "type_as" else "to"
    if name != operation:
        return []
    if name in ("mean", "var"):
        extra = {"unbiased": True} if name == "var" else {}
        found = arguments(node, "input", "dim", **extra, keepdim=False)
        wanted = [*[False] * len(extra), True]
        fits = found and found[1] in (-1, [-1], (-1,)) and found[2:] == wanted
        return [(found[0],)] if found and fits else []
    if node.kwargs:
        return []
    return [node.args, node.args[::-1]] if name in ("add", "mul") else [node.args]


def _match_all(
    patterns: Any, values: Any, bound: _Bindings, nodes: list[Node]
) -> Iterator[tuple[_Bindings, list[Node]]]:
    if not patterns:
        yield bound, nodes
        return
    pattern, value = patterns[0], values[0]
    if isinstance(pattern, list):
        for alternative in pattern:
            yield from _match_all([alternative, *patterns[1:]], values, bound, nodes)
    elif isinstance(pattern, tuple):
        for operands in _operands(pattern[0], value):
            if len(operands) == len(pattern) - 1:
                marks = {"widens": True} if pattern[0] == "widen" else {}
                rest = [*pattern[1:], *patterns[1:]], [*operands, *values[1:]]
                yield from _match_all(*rest, bound | marks, [*nodes, value])
    elif isinstance(pattern, str):
        if bound.get(pattern, value) is value:
            yield from _match_all(patterns[1:], values[1:], bound | {pattern: value}, nodes)
    elif type(value) in (int, float) and math.isclose(value, pattern, rel_tol=1e-8):
        yield from _match_all(patterns[1:], values[1:], bound, nodes)


def formula_ending_at(node: Node) -> Match | None:
    if name_of(node) not in ("add", "mul", "div"):
        return None
    for name, params, pattern in _FORMULAS:
        for values, nodes in _match_all([pattern], [node], {}, []):
            apart = not any(value is own for value in values.values() for own in nodes)
            if apart and can_merge(nodes):
                return Match(name, params, sorted(set(nodes)), values)
    return None
