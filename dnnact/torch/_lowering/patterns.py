"""Replaces nodes with steps, and stretches of those with programs."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from dnnact.torch._lowering.attention import attention_step
from dnnact.torch._lowering.formulas import formula_ending_at
from dnnact.torch._lowering.nodes import (
    Activation,
    activation_of,
    arguments,
    can_merge,
    freeze_of,
    is_constant,
    is_pure,
    name_of,
)
from dnnact.torch._lowering.products import Conv, FrozenWeightNorm, Linear
from dnnact.torch._lowering.programs import gather_programs
from dnnact.torch._lowering.steps import Step, steps_of
from dnnact.torch._ops import equivalents
from dnnact.torch._private import examples


def _install(step: Step) -> Node:
    """Until `to_function`, the node replays the group, so a larger step can take it in."""
    last = step.nodes[-1]
    with last.graph.inserting_after(last):
        node = last.graph.call_function(step.plain, step.operands)
    node.meta.update({key: step.nodes[0].meta.get(key) for key in ("owner", "in_container")})
    node.meta.update({key: last.meta[key] for key in ("example_value",) if key in last.meta})
    node.meta["step"] = step
    last.replace_all_uses_with(node)
    for old in reversed(step.nodes):
        last.graph.erase_node(old)
        old.meta["merged"] = True
    return node


def _drop_idle_dropout(node: Node) -> None:
    if name_of(node) == "dropout" and node.target is torch.nn.functional.dropout:
        x, p, training, _ = arguments(node, "input", p=0.5, training=True, inplace=False) or [0] * 4
        is_valid = isinstance(p, Node) or (type(p) in (int, float) and 0 <= p <= 1)
        if isinstance(x, Node) and is_valid and (training is False or p == 0):
            node.replace_all_uses_with(x)
            node.graph.erase_node(node)


def _merge_formula(node: Node) -> None:
    if (match := formula_ending_at(node)) is None:
        return
    name, params, nodes, values = match
    if "eps" not in values:
        merged = _install(Step(nodes, [values["x"], name, params], equivalents.activate))
        merged.meta["activation"] = Activation(name, params, None)
        return
    parameters = map(values.get, ("weight", "bias") if name == "layer_norm" else ("weight",))
    dtype = values.get("dtype", torch.float32 if "widens" in values else None)
    operands = [values["x"], name, values["eps"], dtype, *parameters]
    _install(Step(nodes, operands, equivalents.written_norm))


def _drop_unused_size(node: Node) -> None:
    is_size = isinstance(node.meta.get("example_value"), torch.SymInt | torch.Size)
    if is_size and node.op != "placeholder" and not node.users and is_pure(node):
        node.graph.erase_node(node)


def _freeze_weight_norm(node: Node) -> None:
    def reads_as_weight(user: Node) -> bool:
        multiplies = name_of(user) in ("linear", "conv1d", "conv2d", "conv3d")
        return multiplies and user.args[1:2] == (node,) and user.args[0] is not node

    found = arguments(node, "v", "g", dim=0) if name_of(node) == "_weight_norm" else None
    freeze = found and type(found[2]) is int and freeze_of(*found[:2])
    if found and freeze and all(map(reads_as_weight, node.users)):
        _install(FrozenWeightNorm(node, *found)).meta.update(frozen=freeze, is_input=True)


def _even_zeros(pad: Any) -> tuple[Any, tuple[int, int]] | None:
    """Its input, and the padding with which a 2-D convolution needs no copy of that."""
    found = name_of(pad) == "pad" and arguments(pad, "input", "pad", mode="constant", value=None)
    if not found or found[2:] not in (["constant", None], ["constant", 0]):
        return None
    widths = found[1] if isinstance(found[1], list | tuple) else ()
    fits = len(widths) == 4 and all(type(width) is int and width >= 0 for width in widths)
    return (found[0], (widths[2], widths[0])) if fits and widths[::2] == widths[1::2] else None


def _replace_convolution(node: Node, fuses: bool) -> None:
    options = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
    found = arguments(node, "input", "weight", bias=None, **options)
    if not found or not is_constant(found[3:]):
        return
    nodes, operands = [node], [tuple(v) if isinstance(v, list) else v for v in found]
    is_unpadded = fuses and name_of(node) == "conv2d" and operands[4] in (0, (0, 0))
    padded = _even_zeros(found[0]) if is_unpadded and found[0] not in found[1:] else None
    if padded and can_merge([found[0], node]):
        nodes, (operands[0], operands[4]) = [found[0], node], padded
    _install(Conv(nodes, operands))


def _replace_product(node: Node, fuses: bool) -> None:
    name = name_of(node)
    if name in ("conv1d", "conv2d", "conv3d"):
        _replace_convolution(node, fuses)
        return
    if name == "linear":
        found = arguments(node, "input", "weight", bias=None)
    elif name == "addmm" and (found := arguments(node, "input", "mat1", "mat2")):
        found = [*found[1:], found[0]]
    elif name == "matmul" and (found := arguments(node, "input", "other")):
        found = [*found, None] if all(x.dim() == 2 for x in examples(found[1])) else None
    else:
        return
    if found:
        _install(Linear([node], found))


def _replace_single(node: Node, fuses: bool) -> None:
    name = name_of(node)
    if name == "layer_norm" or name == "rms_norm":
        rest: Any = {"bias": None, "eps": 1e-5} if name == "layer_norm" else {"eps": None}
        if found := arguments(node, "input", "normalized_shape", weight=None, **rest):
            operands = [found[0], name, found[1], found[-1], *found[2:-1]]
            _install(Step([node], operands, equivalents.normalize))
    elif name == "softmax" or name == "log_softmax":
        found = arguments(node, "input", "dim", _stacklevel=3, dtype=None)
        if found and isinstance(found[2], int) and found[3] is None:
            _install(Step([node], [found[0], name, found[1]], equivalents.softmax))
    elif name and (own := activation_of(node)) and (fuses or not own.in_place):
        step = Step([node], [own.x, *own[:2], own.in_place], equivalents.activate)
        _install(step).meta["activation"] = own


def _replace_attention(node: Node, fuses: bool) -> None:
    if name_of(node) == "scaled_dot_product_attention" and (step := attention_step(node, fuses)):
        _install(step)


def _each(graph: Graph, change: Callable[..., None], *more: Any, order: Any = iter) -> None:
    for node in order(list(graph.nodes)):
        if "merged" not in node.meta:
            change(node, *more)


def lower(graph: Graph, *, fuses: bool) -> list[Any]:
    """Returns the steps and programs. Unless it `fuses`, all but the steps stays as it is."""
    _each(graph, _merge_formula, order=reversed)
    if fuses:
        _each(graph, _drop_idle_dropout)
        _each(graph, _freeze_weight_norm)
        _each(graph, _drop_unused_size, order=reversed)
    _each(graph, _replace_product, fuses)
    _each(graph, _replace_single, fuses)
    _each(graph, _replace_attention, fuses)
    if fuses:
        gather_programs(graph)
    return steps_of(graph)
