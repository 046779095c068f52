"""Replaces groups of nodes with steps."""

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from dnnact._errors import describe
from dnnact.torch._graph import steps
from dnnact.torch._graph.formulas import formula_ending_at
from dnnact.torch._graph.images import Conv, ImageStep, MaxPool
from dnnact.torch._graph.nodes import (
    Activation,
    activation_of,
    arguments,
    batch_norm_of,
    can_merge,
    is_constant,
    is_undisturbed,
    mark_activation,
    name_of,
)
from dnnact.torch._graph.products import Linear, SharedInput
from dnnact.torch._private import QUERIES, example_rank

_PRODUCTS = ("linear", "addmm", "matmul", "conv1d", "conv2d", "conv3d")
_VIEWS = ("view", "reshape", "transpose", "permute")


def _install(step: steps.Step) -> Node:
    last = step.nodes[-1]
    with last.graph.inserting_after(last):
        node = last.graph.call_function(step.run, step.operands)
    node.meta["step"] = step
    last.replace_all_uses_with(node)
    for old in reversed(step.nodes):
        last.graph.erase_node(old)
        old.meta["merged"] = True
    return node


def _drop_idle_dropout(node: Node) -> None:
    if node.target is torch.nn.functional.dropout:
        found = arguments(node, "input", p=0.5, training=True, inplace=False)
        if found and isinstance(found[0], Node) and (found[2] is False or found[1] == 0):
            node.replace_all_uses_with(found[0])
            node.graph.erase_node(node)


def _drop_unused_query(node: Node) -> None:
    """Tracing a twin leaves these behind, and they would come between it and its product."""
    if not node.users and (name_of(node) == "getattr" or any(node.target is q for q in QUERIES)):
        node.graph.erase_node(node)


def _merge_formula(node: Node) -> None:
    if (match := formula_ending_at(node)) is None:
        return
    values = match.values
    if "eps" not in values:
        merged = _install(steps.Single(match.nodes, match.name, [values["x"]], match.params))
        mark_activation(merged, match.name, match.params, 0)
        return
    names = ("x", "weight", "bias") if match.name == "layer_norm" else ("x", "weight")
    dtype = values.get("dtype", torch.float32 if "widens" in values else None)
    _install(
        steps.WrittenNorm(match.nodes, match.name, [*map(values.get, names)], values["eps"], dtype)
    )


def _sole_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _activate_before_view(node: Node) -> None:
    """transformers' Conv1D ends in a view, which would hide its activation from the product."""
    view = _sole_user(node) if name_of(node) == "addmm" else None
    if view is None or name_of(view) != "view" or _sole_user(view) is not view.next:
        return
    following = view.next
    if (activation := activation_of(following)) and activation.x is view:
        following.replace_all_uses_with(view)
        following.replace_input_with(view, node)
        view.replace_input_with(node, following)
        view.prepend(following)


class _Chain:
    """A product, and the nodes after it that alone see its result."""

    def __init__(self, product: Node) -> None:
        self.nodes = [product]

    def _take(self, read: Callable[[Node, Node], Any]) -> Any:
        user = _sole_user(self.nodes[-1])
        found = user and read(user, self.nodes[-1])
        if not (user and found and can_merge([*self.nodes, user])):
            return None
        self.nodes.append(user)
        return found

    def batch_norm(self) -> list[Any]:
        def read(user: Node, y: Node) -> Any:
            found = batch_norm_of(user)
            return found and found[0] is y and y not in found[1:] and found[1:]

        return self._take(read) or []

    def addends(self, most: int) -> list[Node]:
        def read(user: Node, y: Node) -> Any:
            name, others = name_of(user), [value for value in user.args if value is not y]
            adds = name == "add" or (name == "add_" and user.args[0] is y)
            return (
                adds
                and not user.kwargs
                and len(others) == 1
                and isinstance(others[0], Node)
                and others
            )

        found: list[Node] = []
        while len(found) < most and (addend := self._take(read)):
            found += addend
        return found

    def activation(self) -> Activation | None:
        found: Activation | None = self._take(
            lambda user, y: (own := activation_of(user)) and own.x is y and own
        )
        return found


def _merge_product(node: Node, freezes: bool) -> None:
    name, chain = name_of(node), _Chain(node)
    if name in ("conv1d", "conv2d", "conv3d"):
        found = arguments(
            node, "input", "weight", bias=None, stride=1, padding=0, dilation=1, groups=1
        )
        if found and is_constant(found[3:]):
            norm, residual, activation = chain.batch_norm(), chain.addends(1), chain.activation()
            operands = [*found[:3], residual[0] if residual else None, *norm]
            _install(
                Conv(
                    chain.nodes,
                    operands,
                    activation,
                    rank=int(name[4]) + 2,
                    options=found[3:],
                    freezes=freezes,
                )
            )
        return
    if name == "linear":
        found = arguments(node, "input", "weight", bias=None)
    elif name == "addmm" and (found := arguments(node, "input", "mat1", "mat2")):
        found = [*found[1:], found[0]]
    elif name == "matmul" and (found := arguments(node, "input", "other")):
        found = [*found, None] if example_rank(found[1]) in (2, None) else None
    else:
        return
    if found:
        addends, activation = chain.addends(1 + (found[2] is None)), chain.activation()
        _install(
            Linear(
                chain.nodes,
                [*found, *addends],
                activation,
                transposed=name != "linear",
                freezes=freezes,
            )
        )


def _merge_gate(node: Node) -> None:
    if name_of(node) != "mul" or node.kwargs or len(node.args) != 2:
        return
    for activated, up in (node.args, node.args[::-1]):
        if not (isinstance(activated, Node) and isinstance(up, Node)) or activated is up:
            continue
        found = activation_of(activated)
        # Autograd will keep the gate, which nothing else may change unless PyTorch keeps it too.
        if (
            found
            and isinstance(found.x, Node)
            and _sole_user(found.x)
            and (found.name in ("silu", "gelu") or name_of(found.x) in _PRODUCTS)
            and not found.in_place
            and can_merge([activated, node])
        ):
            _install(
                steps.Gate(
                    [activated, node], f"gated_activation:{found.name}", [found.x, up], found.params
                )
            )
            return


def _replace_single(node: Node) -> None:
    name = name_of(node)
    if name == "layer_norm" or name == "rms_norm":
        bias = {"bias": None} if name == "layer_norm" else {}
        found = arguments(
            node, "input", "normalized_shape", weight=None, **bias, eps=1e-5 if bias else None
        )
        if found and found[-1] is not None:
            _install(steps.Norm([node], name, [found[0], *found[2:-1]], found[-1], found[1]))
    elif name == "softmax" or name == "log_softmax":
        found = arguments(node, "input", "dim", _stacklevel=3, dtype=None)
        if found and isinstance(found[2], int) and found[3] is None:
            _install(steps.Single([node], name, found[:1], found[1:2]))
    elif (
        name == "max_pool2d"
        and node.args
        and len(node.args) < 7
        and not node.kwargs.get("return_indices")
    ):
        _install(MaxPool([node], node.args[:1]))
    elif name and (own := activation_of(node)) and not own.in_place:
        _install(steps.Single([node], own.name, [own.x], own.params))


def _keep_channels_last(node: Node) -> None:
    def reads_images(user: Node) -> bool:
        step = user.meta.get("step")
        places = [i for i, value in enumerate(user.args) if value is node]
        return isinstance(step, ImageStep) and set(places) <= set(step.images)

    if isinstance(step := node.meta.get("step"), ImageStep):
        step.stays_channels_last = all(map(reads_images, node.users))


def _views_into_attention(node: Node) -> list[Node] | None:
    """The views through which attention alone reads it, which takes any strides."""
    user = _sole_user(node)
    if user is None or name_of(user) == "scaled_dot_product_attention":
        return None if user is None else []
    rest = (
        _views_into_attention(user)
        if name_of(user) in _VIEWS and user.op == "call_method"
        else None
    )
    return None if rest is None else [user, *rest]


def _share_inputs(graph: Graph) -> None:
    by_input: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        step = node.meta.get("step")
        is_bare = isinstance(step, Linear) and len(step.nodes) == 1 and not step.transposed
        # Its parameters are there from the start.
        if (
            is_bare
            and all(n.op == "placeholder" for n in node.all_input_nodes[1:])
            and _views_into_attention(node) is not None
        ):
            by_input[node.args[0]].append(node)
    for x, nodes in by_input.items():
        if len(nodes) < 2 or not is_undisturbed(nodes):
            continue
        shared = SharedInput([node.meta["step"] for node in nodes])
        with graph.inserting_before(nodes[0]):
            results = graph.call_function(shared.run, (x, *(p for n in nodes for p in n.args[1:])))
            parts = [graph.call_function(operator.getitem, (results, i)) for i in range(len(nodes))]
        for node, part in zip(nodes, parts, strict=True):
            for view in _views_into_attention(node) or ():
                view.target = "reshape" if view.target == "view" else view.target
            node.replace_all_uses_with(part)
            graph.erase_node(node)


def rewrite(graph: Graph, *, freezes: bool) -> None:
    def each(change: Callable[[Node], None], order: Callable[..., Any] = iter) -> None:
        for node in order(list(graph.nodes)):
            if "merged" not in node.meta:
                change(node)

    each(_drop_unused_query)
    each(_drop_idle_dropout)
    each(_merge_formula, reversed)
    each(_activate_before_view)
    each(_merge_gate)
    each(lambda node: _merge_product(node, freezes))
    each(_replace_single)
    each(_keep_channels_last)
    if freezes:
        _share_inputs(graph)


def compile_graph(
    module: GraphModule,
    _examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The backend of `torch.compile(model, backend="dnnact")`."""
    others = dict(options or {})
    freezes = others.pop("freeze", False)
    if others or mode is not None or not isinstance(freezes, bool):
        raise ValueError(
            "backend 'dnnact' has one option, freeze=True or False, and no mode;"
            f" got {describe(mode or options)}"
        )
    rewrite(module.graph, freezes=freezes)
    module.recompile()
    return module.forward
