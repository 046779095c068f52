"""The backend of `torch.compile(model, backend="dnnact")`."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, GraphModule, Interpreter
from torch.utils.checkpoint import checkpoint

from dnnact._errors import describe
from dnnact._interop.packed import check_precision
from dnnact.torch._compile import dynamo
from dnnact.torch._compile.counts import Counts, counts_on
from dnnact.torch._lowering.nodes import name_of
from dnnact.torch._lowering.patterns import lower
from dnnact.torch._lowering.programs import PROGRAMS
from dnnact.torch._lowering.steps import to_function
from dnnact.torch._ops import frozen
from dnnact.torch._ops.fallback import Record
from dnnact.torch._ops.frozen import Freeze
from dnnact.torch._ops.originals import find_replaced, is_attention, places_of
from dnnact.torch._private import examples

_MOST_EXACT_FIRST: list[Freeze] = [False, True, "bfloat16", "int8"]


def _checkpoint(body: GraphModule, *args: Any, **options: Any) -> Any:
    """Dynamo's own nodes do not restore the random state, and leave that to a compiler."""
    if "_checkpoint_context_fn" in body.meta:
        options["context_fn"] = body.meta["_checkpoint_context_fn"]
    options["use_reentrant"] = False
    return checkpoint(body, *args, **options)


def _make_checkpoints_real(module: GraphModule) -> None:
    for part in module.modules():
        if isinstance(part, GraphModule):
            for node in part.graph.nodes:
                if node.op == "call_function" and str(node.target).endswith("ion_checkpoint"):
                    node.target = _checkpoint
            part.recompile()


def _note_modules(graph: Graph) -> None:
    stacks = {node: [*node.meta.get("nn_module_stack", {}).items()] for node in graph.nodes}
    containers = {key for stack in stacks.values() for key, _ in stack[:-1]}
    for kind in {kind for stack in stacks.values() for _, (_, kind) in stack}:
        if isinstance(getattr(kind, "forward", None), FunctionType):
            dynamo.guard_forward(kind)
    root = dynamo.class_of_frame()
    for node, stack in stacks.items():
        path, (_, kind) = stack[-1] if stack else ("", ("", root))
        if kind:
            # The small steps of an attention module do not make its attention dnnact's.
            is_own = not is_attention(kind) or name_of(node) == "scaled_dot_product_attention"
            node.meta["owner"] = path, kind.__name__ if is_own else ""
        node.meta["in_container"] = not stack or stack[-1][0] in containers


def compile_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Any `mode` is ignored."""
    others = dict(options or {})
    freeze, precision = others.pop("freeze", False), others.pop("precision", None)
    if others or not isinstance(freeze, bool):
        raise ValueError(
            "backend 'dnnact' has two options, freeze=True or False and precision;"
            f" got {describe(options)}"
        )
    check_precision("backend 'dnnact'", precision)
    return lower_graph(module, inputs, freeze=precision or freeze)


def _with_parameters_lifted(module: GraphModule) -> tuple[GraphModule, tuple[Tensor, ...]]:
    """They and the buffers become its last inputs. Inductor's `freezing` leaves them inside."""
    reads = {n: attrgetter(n.target)(module) for n in module.graph.find_nodes(op="get_attr")}
    lifted = {node: value for node, value in reads.items() if isinstance(value, Tensor)}
    if not lifted:
        return module, ()
    graph = Graph()
    copies = {n: graph.node_copy(n) for n in module.graph.find_nodes(op="placeholder")}
    for node in lifted:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta = dict(node.meta)
    graph.output(graph.graph_copy(module.graph, copies))
    return GraphModule(module, graph), tuple(lifted.values())


def _left_to_pytorch(graph: Graph) -> Counter[str]:
    nodes = (n for n in graph.nodes if n.op.startswith("call") and "step" not in n.meta)
    return Counter(getattr(n.target, "__name__", str(n.target)) for n in nodes if examples(n))


def _find_freezes(parameters: Sequence[Tensor], freeze: Freeze | None) -> dict[int, Freeze]:
    """By the id of each weight. Guards hold the graph to what this reads of their modules."""
    weights = {id(parameter) for parameter in parameters if parameter.dim() > 1}
    found: dict[int, Freeze] = {}
    for traced in dynamo.traced_modules():
        owned = weights.intersection(map(id, traced.module.parameters(recurse=False)))
        # A table has no say in the precision of an output layer that is tied to it.
        if not owned or isinstance(traced.module, nn.Embedding):
            continue
        dynamo.guard_attribute(traced, "training")
        if freeze is None:
            dynamo.guard_attribute(traced, frozen.SETTING)
            wanted = frozen.freeze_of(traced.module)
        else:
            wanted = not traced.module.training and freeze
        for weight in owned:
            found[weight] = min(found.get(weight, wanted), wanted, key=_MOST_EXACT_FIRST.index)
    return dict.fromkeys(weights, freeze or False) | found


def lower_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    freeze: Freeze | None = None,
    counts: Counts | None = None,
) -> Callable[..., Any]:
    """The bare backend gives `freeze`. `optimize` gives `counts`, and each module has a setting."""
    module, lifted = _with_parameters_lifted(module)
    nodes, inputs = [*module.graph.nodes], [*inputs, *lifted]
    parameters = [i for i, value in enumerate(inputs) if isinstance(value, nn.Parameter)]
    freezes = _find_freezes([inputs[i] for i in parameters], freeze)
    chosen = {i: own for i in parameters if (own := freezes.get(id(inputs[i])))}
    places = {place for node in nodes if (name := name_of(node)) for place in places_of(name)}
    # Under a mode Dynamo runs the plain code, and a checkpoint must save the same things then.
    needs_grad = any(
        x.grad_fn for node in nodes if node.op != "placeholder" for x in examples(node)
    )
    _make_checkpoints_real(module)
    _note_modules(module.graph)

    @functools.cache
    def lowered(freezes: bool) -> tuple[Callable[..., Any], list[Any], Counter[str]]:
        graph, copies = Graph(), dict[Any, Any]()
        graph.output(graph.graph_copy(module.graph, copies))
        for i, node in enumerate(node for node in nodes if node.op == "placeholder"):
            copies[node].meta["frozen"] = freezes and chosen.get(i, False)
        steps = lower(graph, fuses=not needs_grad)
        left = _left_to_pytorch(graph)
        return to_function(graph), steps, left

    def counts_for(args: Sequence[Any]) -> Counts:
        return counts or (counts_on(args[parameters[0]]) if parameters else Counts())

    def run(*args: Any) -> Any:
        args += lifted
        own = counts_for(args)
        own.note_run()

        def record_of(owner: Any) -> Record:
            return own.programs if owner == PROGRAMS else own.modules[owner and owner[1]]

        def count(reason: str, steps: Sequence[Any]) -> None:
            for owner in [owner for step in steps for owner in step.owners] or [None]:
                record_of(owner).fallbacks[reason] += 1

        # Only `optimize` can see that an inference tensor has been loaded.
        is_unseen = bool(freeze) and any(args[i].is_inference() for i in chosen)
        function, steps, left = lowered(not is_unseen)
        if reason := find_replaced(places):
            count(reason, steps)
            # The graph's code calls functions by name, and would apply a traced wrapper again.
            return Interpreter(module).run(*args)
        if needs_grad:
            count("a compiled graph needs grad", steps)
            return module.forward(*args)
        if is_unseen and not torch.is_grad_enabled():
            all_steps = [own for step in lowered(True)[1] for own in getattr(step, "steps", [step])]
            count(
                "an inference tensor is not packed",
                [s for s in all_steps if getattr(s, "freeze", 0)],
            )
        own.left_to_pytorch.update(left)
        return function(module, record_of, *args)

    counts_for(inputs).graphs += 1
    return run
