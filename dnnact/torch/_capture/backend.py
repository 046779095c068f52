"""The backend of `torch.compile(model, backend="dnnact")`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, GraphModule, Interpreter
from torch.utils.checkpoint import checkpoint

from dnnact._errors import describe
from dnnact._interop.packed import check_precision
from dnnact.torch._lowering.frozen import Notes
from dnnact.torch._lowering.nodes import name_of
from dnnact.torch._lowering.patterns import lower
from dnnact.torch._lowering.steps import to_function
from dnnact.torch._ops.fallback import Record
from dnnact.torch._ops.originals import find_replaced, places_of
from dnnact.torch._private import examples, guard_forward, guard_training

RECORDS = "_dnnact_records"
# The owner whose fallbacks are the operations that the graphs have left to PyTorch.
LEFT = "left"


class Records(Notes):
    """By owner. Models of one class share a graph, so they lie on its first parameter."""

    def __missing__(self, owner: Any) -> Record:
        record: Record = self.setdefault(owner, Record())
        return record

    @staticmethod
    def on(parameter: Tensor) -> "Records":
        if type(records := vars(parameter).get(RECORDS)) is not Records:
            records = vars(parameter)[RECORDS] = Records()
        return records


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
            guard_forward(kind)
    for node, stack in stacks.items():
        if stack:
            node.meta["owner"] = stack[-1][0], stack[-1][1][1].__name__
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
    freeze = precision or freeze

    def choose(weights: Callable[[], Sequence[Tensor]]) -> Any:
        # Only `optimize` can see that an inference tensor has been loaded.
        if freeze and any(map(Tensor.is_inference, weights())) and not torch.is_grad_enabled():
            return None
        return freeze

    return lower_graph(module, inputs, choose)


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


def lower_graph(
    module: GraphModule, inputs: Sequence[Any], choose: Callable[[Any], Any]
) -> Callable[..., Any]:
    """Each call gives `choose` a function for the weights of the modules in eval mode. It says how
    those are frozen: all alike, each in a tuple, or None if they cannot be."""
    module, lifted = _with_parameters_lifted(module)
    nodes, inputs = [*module.graph.nodes], [*inputs, *lifted]
    parameters = [i for i, value in enumerate(inputs) if isinstance(value, nn.Parameter)]
    placeholders = [node for node in nodes if node.op == "placeholder"]
    weights = [i for i in parameters if inputs[i].dim() > 1 and not guard_training(placeholders[i])]
    places = {place for node in nodes if (name := name_of(node)) for place in places_of(name)}
    # Under a mode Dynamo runs the plain code, and a checkpoint must save the same things then.
    needs_grad = any(
        x.grad_fn for node in nodes if node.op != "placeholder" for x in examples(node)
    )
    _make_checkpoints_real(module)
    _note_modules(module.graph)

    @lru_cache(4)
    def lowered(freezes: Any) -> tuple[Callable[..., Any], list[Any], Counter[str]]:
        graph, copies = Graph(), dict[Any, Any]()
        graph.output(graph.graph_copy(module.graph, copies))
        for i, freeze in zip(
            weights, freezes if type(freezes) is tuple else repeat(freezes), strict=False
        ):
            copies[placeholders[i]].meta["frozen"] = freeze
        steps = lower(graph, fuses=not needs_grad)
        left = _left_to_pytorch(graph)
        return to_function(graph), steps, left

    def run(*args: Any) -> Any:
        args += lifted
        records = Records.on(args[parameters[0]]) if parameters else Records()

        def count(reason: str, steps: Sequence[Any]) -> None:
            for owner in [owner for step in steps for owner in step.owners] or [None]:
                records[owner].fallbacks[reason] += 1

        freezes = choose(lambda: [*map(args.__getitem__, weights)])
        function, steps, left = lowered(freezes or False)
        if reason := find_replaced(places):
            count(reason, steps)
            # The graph's code calls functions by name, and would apply a traced wrapper again.
            return Interpreter(module).run(*args)
        if needs_grad:
            count("a compiled graph needs grad", steps)
            return module.forward(*args)
        if freezes is None:
            all_steps = [own for step in lowered(True)[1] for own in getattr(step, "steps", [step])]
            count(
                "an inference tensor is not packed",
                [s for s in all_steps if getattr(s, "freeze", 0)],
            )
        for name, calls in left.items():
            records[LEFT].fallbacks[name] += calls
        return function(module, records.__getitem__, *args)

    return run
