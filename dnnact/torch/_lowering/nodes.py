"""What a node of a graph does, whichever of PyTorch's spellings it has."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.nn import functional

from dnnact.torch._ops.frozen import Freeze
from dnnact.torch._ops.originals import package_of

_WITHOUT_PARAMETERS = "relu relu6 selu silu mish sigmoid tanh hardsigmoid hardswish"
# dnnact's name, and PyTorch's parameters with their defaults. `inplace` follows them.
_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: (name, {}) for name in _WITHOUT_PARAMETERS.split()},
    "gelu": ("gelu", {"approximate": "none"}),
    "leaky_relu": ("leaky_relu", {"negative_slope": 0.01}),
    "elu": ("elu", {"alpha": 1.0}),
    "celu": ("celu", {"alpha": 1.0}),
    "hardtanh": ("clip", {"min_val": -1.0, "max_val": 1.0}),
}
_CONSTANTS = {"silu": (1.0,), "hardsigmoid": (1 / 6, 0.5)}
# None of these changes an argument or any state, unless it is told `inplace`, `out` or `training`.
_PURE = {
    *_ACTIVATIONS,
    *("add", "sub", "mul", "div", "pow", "square", "sqrt", "rsqrt", "mean", "var", "matmul"),
    *("addmm", "linear", "conv1d", "conv2d", "conv3d", "batch_norm", "layer_norm", "rms_norm"),
    *("softmax", "log_softmax", "max_pool2d", "dropout", "to", "float", "type_as", "view"),
    *("reshape", "transpose", "permute", "t", "size", "item", "getattr", "getitem"),
    *("scaled_dot_product_attention", "expand", "unsqueeze", "repeat_interleave", "contiguous"),
    *("neg", "cat", "flatten", "split", "chunk", "unbind", "squeeze", "pad", "where", "tensor"),
    *("avg_pool2d", "adaptive_avg_pool2d", "arange", "masked_fill", "_weight_norm"),
}
# Nor do these, with which compiled graphs work out sizes, positions and masks.
_ALSO_PURE = {
    *("Size", "sym_sum", "sym_max", "sym_min", "floordiv", "_log_api_usage_once", "and_", "or_"),
    *("eq", "ne", "lt", "le", "gt", "ge", "abs", "min", "log", "cos", "sin", "gather", "repeat"),
    *("zeros", "ones", "full", "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones"),
}
_HOMES = ("torch", "torch._C._nn", "torch.functional", functional.__name__, "_operator")
_OPERATORS = {operator.truediv: "div", operator.iadd: "add_", getattr: "getattr"}


class Activation(NamedTuple):
    name: str
    params: tuple[Any, ...]
    x: Any
    in_place: bool = False


def freeze_of(weight: Any, *others: Any) -> Freeze:
    """Of nodes. Whoever made the graph marks the weights that are frozen."""
    nodes = [other for other in others if isinstance(other, Node)]
    are_inputs = all(node.meta.get("is_input", node.op == "placeholder") for node in nodes)
    return isinstance(weight, Node) and are_inputs and weight.meta.get("frozen", False)


def known_name(function: Any) -> str | None:
    """PyTorch's name for a function, or for the method of this name, if it is known here."""
    if not isinstance(function, str):
        if package_of(function) not in ("torch", "_operator", "builtins"):
            return None
        # Elsewhere in torch, the same names mean other things.
        own = function.__name__ if function.__module__ in _HOMES else ""
        function = _OPERATORS.get(function, own)
    return str(function) if function.removesuffix("_") in _PURE else None


def name_of(node: object) -> str | None:
    is_call = isinstance(node, Node) and node.op in ("call_method", "call_function")
    return known_name(node.target) if is_call and "out" not in node.kwargs else None  # type: ignore[attr-defined]


def arguments(node: Node, *required: str, **optional: Any) -> list[Any] | None:
    """In the order named. None if the call has others, or lacks some."""
    names = [*required, *optional]
    given = optional | dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    fits = len(node.args) <= len(names) and given.keys() == set(names)
    return [given[name] for name in names] if fits else None


def is_constant(value: Any) -> bool:
    is_sequence = isinstance(value, list | tuple)
    return all(map(is_constant, value)) if is_sequence else not isinstance(value, Node)


def activation_of(node: Node) -> Activation | None:
    if known := node.meta.get("activation"):  # a step
        return Activation(known.name, known.params, node.args[0], known.in_place)
    spelt = name_of(node) or ""
    if spelt.removesuffix("_") not in _ACTIVATIONS:
        return None
    name, defaults = _ACTIVATIONS[spelt.removesuffix("_")]
    found = arguments(node, "input", **defaults, inplace=spelt.endswith("_"))
    if found is None or not is_constant(found[1:]):
        return None
    return Activation(name, (*found[1:-1], *_CONSTANTS.get(name, ())), found[0], found[-1])


def batch_norm_of(node: Node) -> list[Any] | None:
    """(x, mean, variance, weight, bias, eps), if it uses running statistics."""
    if node.target is not functional.batch_norm or not name_of(node):
        return None
    optional = {"weight": None, "bias": None, "training": False, "momentum": 0.1, "eps": 1e-5}
    found = arguments(node, "input", "running_mean", "running_var", **optional)
    return [*found[:5], found[7]] if found and found[5] is False else None


def is_pure(node: Node) -> bool:
    """Whether it changes no tensor and no state."""
    name = name_of(node)
    if name in _ACTIVATIONS or "activation" in node.meta:
        activation = activation_of(node)
        return activation is not None and not activation.in_place
    if node.op in ("placeholder", "get_attr") or "step" in node.meta or batch_norm_of(node):
        return True
    is_builtin = node.op == "call_method" or package_of(node.target) in ("torch", "_operator")
    spelling = getattr(node.target, "__name__", node.target)
    if (is_builtin or node.target is torch.Size) and spelling in _ALSO_PURE:
        return "out" not in node.kwargs
    return name in _PURE and name not in ("batch_norm", "dropout")


def is_undisturbed(group: Sequence[Node]) -> bool:
    """Whether nothing between these nodes, which are in order, can change what they read."""
    between = group[0]
    while between is not group[-1] and (between in group or is_pure(between)):
        between = between.next
    return between is group[-1]


def can_merge(nodes: Iterable[Node]) -> bool:
    """Whether one call in the place of the last can stand for them all."""
    group = sorted(set(nodes))
    is_closed = all(user in group for node in group[:-1] for user in node.users)
    return is_closed and is_undisturbed(group)
