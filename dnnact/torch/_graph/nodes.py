"""What a node of a graph does, whichever of PyTorch's spellings it has."""

import operator
from collections.abc import Iterable, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.nn import functional

from dnnact._ops.traits import TRAITS
from dnnact.torch._operators import FORWARD

# dnnact's name, and PyTorch's parameters with their defaults. `inplace` follows them.
_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    **{
        name: (name, {})
        for name in ("relu", "relu6", "selu", "mish", "sigmoid", "tanh", "hardswish")
    },
    "gelu": ("gelu", {"approximate": "none"}),
    "leaky_relu": ("leaky_relu", {"negative_slope": 0.01}),
    "elu": ("elu", {"alpha": 1.0}),
    "hardtanh": ("clip", {"min_val": -1.0, "max_val": 1.0}),
    "silu": ("silu", {}),
    "hardsigmoid": ("hardsigmoid", {}),
}
_CONSTANTS = {"silu": (1.0,), "hardsigmoid": (1 / 6, 0.5)}
# None of these changes an argument or any state, unless it is told `inplace`, `out` or `training`.
_PURE = {
    *_ACTIVATIONS,
    *("add", "sub", "mul", "div", "pow", "square", "sqrt", "rsqrt", "mean", "var", "matmul"),
    *("addmm", "linear", "conv1d", "conv2d", "conv3d", "batch_norm", "layer_norm", "rms_norm"),
    *("softmax", "log_softmax", "max_pool2d", "dropout", "to", "float", "type_as", "view"),
    *("reshape", "transpose", "permute", "t", "size", "item", "getattr", "getitem"),
    "scaled_dot_product_attention",
}
_NAMES: dict[Any, str] = {
    getattr(space, name): name
    for space in (operator, torch, functional)
    for own in _PURE
    for name in (own, own + "_")
    if callable(getattr(space, name, None))
} | {operator.truediv: "div", operator.iadd: "add_", getattr: "getattr"}
_OPERATORS = {operator: name for name, operator in FORWARD.items() if f"linear:{name}" in TRAITS}


class Activation(NamedTuple):
    name: str
    params: tuple[Any, ...]
    x: Any
    in_place: bool = False


def is_known(function: object) -> bool:
    return isinstance(function, BuiltinFunctionType | FunctionType) and function in _NAMES


def name_of(node: object) -> str | None:
    """PyTorch's name for a function or method that is known here."""
    if not isinstance(node, Node) or "out" in node.kwargs:
        return None
    if node.op == "call_method":
        return str(node.target) if str(node.target).removesuffix("_") in _PURE else None
    return _NAMES.get(node.target) if node.op == "call_function" else None


def arguments(node: Node, *required: str, **optional: Any) -> list[Any] | None:
    """In the order named. None if the call has others, or lacks some."""
    names = [*required, *optional]
    given = optional | dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    fits = len(node.args) <= len(names) and given.keys() == set(names)
    return [given[name] for name in names] if fits else None


def is_constant(value: Any) -> bool:
    return (
        all(map(is_constant, value))
        if isinstance(value, list | tuple)
        else not isinstance(value, Node)
    )


def activation_of(node: Node) -> Activation | None:
    if known := node.meta.get("activation"):
        return Activation(known[0], known[1], node.args[known[2]], known[3])
    if node.op == "call_function" and node.target in _OPERATORS and not node.kwargs:
        x, *params, backend = node.args
        usable = backend is None and is_constant(params)
        return Activation(_OPERATORS[node.target], tuple(params), x) if usable else None
    spelt = name_of(node) or ""
    if spelt.removesuffix("_") not in _ACTIVATIONS:
        return None
    name, defaults = _ACTIVATIONS[spelt.removesuffix("_")]
    found = arguments(node, "input", **defaults, inplace=spelt.endswith("_"))
    if found is None or not is_constant(found[1:]):
        return None
    return Activation(name, (*found[1:-1], *_CONSTANTS.get(name, ())), found[0], found[-1])


def mark_activation(
    node: Node, name: str, params: tuple[Any, ...], position: int, in_place: bool = False
) -> None:
    """For a call of something else, whose argument at `position` is the activation's."""
    node.meta["activation"] = name, params, position, in_place


def batch_norm_of(node: Node) -> list[Any] | None:
    """(x, mean, variance, weight, bias, eps), if it uses running statistics."""
    if statistics := node.meta.get("batch_norm"):
        return [node.args[1], *statistics]
    if name_of(node) != "batch_norm" or node.target is not functional.batch_norm:
        return None
    optional = {"weight": None, "bias": None, "training": False, "momentum": 0.1, "eps": 1e-5}
    found = arguments(node, "input", "running_mean", "running_var", **optional)
    return [*found[:5], found[7]] if found and found[5] is False else None


def _is_pure(node: Node) -> bool:
    if node.op in ("placeholder", "get_attr") or "step" in node.meta or batch_norm_of(node):
        return True
    name = name_of(node)
    if name in _ACTIVATIONS or "activation" in node.meta:
        activation = activation_of(node)
        return activation is not None and not activation.in_place
    return name in _PURE and name not in ("batch_norm", "dropout")


def is_undisturbed(group: Sequence[Node]) -> bool:
    """Whether nothing between these nodes, which are in order, can change what they read."""
    between = group[0]
    while between is not group[-1] and (between in group or _is_pure(between)):
        between = between.next
    return between is group[-1]


def can_merge(nodes: Iterable[Node]) -> bool:
    """Whether one call in the place of the last can stand for them all."""
    group = sorted(set(nodes))
    return all(user in group for node in group[:-1] for user in node.users) and is_undisturbed(
        group
    )
