"""Replaces groups of nodes with steps."""

import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from dnnact.torch._lowering.attention import attention_step
from dnnact.torch._lowering.formulas import formula_ending_at
from dnnact.torch._lowering.frozen import freeze_of
from dnnact.torch._lowering.images import Conv, ImageStep, MaxPool
from dnnact.torch._lowering.nodes import (
    Activation,
    activation_of,
    arguments,
    batch_norm_of,
    can_merge,
    is_constant,
    is_undisturbed,
    name_of,
)
from dnnact.torch._lowering.products import Linear, SharedInput
from dnnact.torch._lowering.steps import Step
from dnnact.torch._ops import equivalents
from dnnact.torch._private import examples

# fx would write `a *= b` and `-1 ** a`, which mean something else for numbers.
_MISWRITTEN = [getattr(operator, n) for n in ("iadd", "isub", "imul", "itruediv", "ipow", "pow")]


def _install(step: Step) -> Node:
    """Until `to_function`, the node replays the group, so a larger step can take it in."""
    last = step.nodes[-1]
    with last.graph.inserting_after(last):
        node = last.graph.call_function(step.plain, step.operands)
    node.meta.update({key: step.nodes[0].meta.get(key) for key in ("owner", "in_container")})
    node.meta["example_value"] = last.meta.get("example_value")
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


def _sole_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _only_reshapes(node: Node) -> bool:
    """Given a dtype, `view` would read the bits in another way."""
    if name_of(node) != "view" or node.op != "call_method" or node.kwargs or len(node.args) < 2:
        return False
    size = node.args[1]
    return len(node.args) > 2 or isinstance(size, int | tuple | list) or name_of(size) == "add"


def _activate_before_view(node: Node) -> None:
    """transformers' Conv1D ends in a view, which would hide its activation from the product."""
    view = _sole_user(node) if name_of(node) == "addmm" else None
    if view is None or not _only_reshapes(view) or _sole_user(view) is not view.next:
        return
    following = view.next
    if (activation := activation_of(following)) and activation.x is view:
        following.replace_all_uses_with(view)
        following.replace_input_with(view, node)
        view.replace_input_with(node, following)
        view.prepend(following)


class _Chain:
    """A product, and the nodes after it that alone see its result."""

    def __init__(self, product: Node, fuses: bool) -> None:
        self.nodes, self._fuses = [product], fuses

    def _take(self, read: Callable[[Node, Node], Any]) -> Any:
        user = _sole_user(self.nodes[-1]) if self._fuses else None
        found = user and read(user, self.nodes[-1])
        if not (user and found and can_merge([*self.nodes, user])):
            return None
        self.nodes.append(user)
        return found

    def batch_norm(self, rank: int) -> list[Any]:
        def read(user: Node, y: Node) -> Any:
            found = batch_norm_of(user, rank)
            return found and found[0] is y and y not in found[1:] and found[1:]

        return self._take(read) or []

    def addends(self, most: int) -> list[Node]:
        def read(user: Node, y: Node) -> Any:
            name, others = name_of(user), [value for value in user.args if value is not y]
            adds = name == "add" or (name == "add_" and user.args[0] is y)
            is_simple = adds and not user.kwargs and len(others) == 1
            return is_simple and isinstance(others[0], Node) and others

        found: list[Node] = []
        while len(found) < most and (addend := self._take(read)):
            found += addend
        return found

    def activation(self) -> Activation | None:
        found: Activation | None = self._take(
            lambda user, y: (own := activation_of(user)) and own.x is y and own
        )
        return found


def _merge_product(node: Node, fuses: bool) -> None:
    name, chain = name_of(node), _Chain(node, fuses)
    if name in ("conv1d", "conv2d", "conv3d"):
        options = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
        found = arguments(node, "input", "weight", bias=None, **options)
        if found and is_constant(found[3:]):
            norm, residual = chain.batch_norm(int(name[4]) + 2), chain.addends(1)
            operands = [*found[:3], residual[0] if residual else None, *norm]
            activation = chain.activation()
            _install(Conv(chain.nodes, operands, activation, found[3:]))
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
        addends, activation = chain.addends(1 + (found[2] is None)), chain.activation()
        _install(Linear(chain.nodes, [*found, *addends], activation))


def _merge_gate(node: Node, is_projection: Callable[[Node], bool] | None = None) -> None:
    """`is_projection` knows the calls that are trusted to leave each other's results alone."""
    if name_of(node) != "mul" or node.kwargs or len(node.args) != 2:
        return
    for activated, up in (node.args, node.args[::-1]):
        if not (isinstance(activated, Node) and isinstance(up, Node)) or activated is up:
            continue
        found = activation_of(activated)
        if not found or found.in_place or not isinstance(found.x, Node) or not _sole_user(found.x):
            continue
        if is_projection:
            fits = _sole_user(activated) and is_projection(found.x) and is_projection(up)
        else:  # elsewhere the factors are mostly broadcast, as in a squeeze-and-excitation block
            is_usual = found.name in ("silu", "gelu") or name_of(found.x) in ("linear", "matmul")
            fits = is_usual and can_merge([activated, node])
        if fits:
            step = Step([activated, node], [found.x, up, *found[:2]], equivalents.gate)
            step.runs_anywhere = is_projection is not None
            _install(step).meta["is_gate"] = True
            return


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
    elif name == "max_pool2d":
        if fuses and 0 < len(node.args) < 7 and not node.kwargs.get("return_indices"):
            _install(MaxPool(node))
    elif name and (own := activation_of(node)) and (fuses or not own.in_place):
        step = Step([node], [own.x, *own[:2], own.in_place], equivalents.activate)
        _install(step).meta["activation"] = own


def _replace_attention(node: Node, fuses: bool) -> None:
    if name_of(node) == "scaled_dot_product_attention" and (step := attention_step(node, fuses)):
        _install(step)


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
    moves = name_of(user) in ("reshape", "transpose", "permute") or _only_reshapes(user)
    rest = _views_into_attention(user) if moves else None
    return None if rest is None else [user, *rest]


def _can_be_a_slice(node: Node) -> bool:
    user = _sole_user(node)
    return _views_into_attention(node) is not None or bool(user and "is_gate" in user.meta)


def _share_inputs(graph: Graph) -> None:
    by_input: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        step = node.meta.get("step")
        is_bare = isinstance(step, Linear) and [*map(name_of, step.nodes)] == ["linear"]
        freeze = is_bare and freeze_of(*node.args[1:])
        # At a lower precision, converting x once is worth even a copy of the results.
        if freeze and (freeze is not True or _views_into_attention(node) is not None):
            by_input[node.args[0], freeze].append(node)
    for (x, _), nodes in by_input.items():
        if len(nodes) < 2 or not is_undisturbed(nodes):
            continue
        shared = SharedInput([n.meta["step"] for n in nodes], all(map(_can_be_a_slice, nodes)))
        with graph.inserting_before(nodes[0]):
            results = graph.call_function(shared.run, (x, *(p for n in nodes for p in n.args[1:])))
            results.meta["step"] = shared
            parts = [graph.call_function(operator.getitem, (results, i)) for i in range(len(nodes))]
        for node, part in zip(nodes, parts, strict=True):
            for view in _views_into_attention(node) or ():
                view.target = "reshape" if view.target == "view" else view.target
            node.replace_all_uses_with(part)
            graph.erase_node(node)


def _each(graph: Graph, change: Callable[..., None], *more: Any, order: Any = iter) -> list[Any]:
    for node in order(list(graph.nodes)):
        if "merged" not in node.meta:
            change(node, *more)
    return [node.meta["step"] for node in graph.nodes if "step" in node.meta]


def lower(graph: Graph, *, fuses: bool) -> list[Any]:
    """Returns the steps. Unless it `fuses`, each is one operation, and all else stays as it is."""
    _each(graph, _merge_formula, order=reversed)
    if fuses:
        for change in (_drop_idle_dropout, _activate_before_view, _merge_gate):
            _each(graph, change)
    _each(graph, _merge_product, fuses)
    _each(graph, _replace_single, fuses)
    if fuses:
        _share_inputs(graph)
    _each(graph, _replace_attention, fuses)
    return _each(graph, _keep_channels_last if fuses else lambda _: None)


def lower_gates(graph: Graph) -> list[Any]:
    """Only activation(gate) * up, where two children have made both from the graph's input."""

    def is_projection(node: Node) -> bool:
        is_layer = node.target == "__call__" and [*node.meta["owner"].parameters()]
        return bool(is_layer) and node.args[1:] == (next(iter(graph.nodes)),)

    return _each(graph, _merge_gate, is_projection)


def _operate(name: str, *operands: Any) -> Any:
    return getattr(operator, name)(*operands)


def to_function(graph: Graph) -> Callable[..., Any]:
    """It takes the graph's module, a function that gives an owner's Record, and the inputs."""
    with graph.inserting_before(None):
        record_of = graph.placeholder("record_of")
    for node in graph.nodes:
        if "step" in node.meta:
            node.target, node.args = node.meta["step"].run, (record_of, *node.args)
        elif node.op == "call_function" and node.target in _MISWRITTEN:
            node.target, node.args = _operate, (node.target.__name__, *node.args)
    # A GraphModule would leave its source in linecache for ever.
    code = graph.python_code("self")
    exec(code.src, code.globals)
    function: Callable[..., Any] = code.globals["forward"]
    return function
