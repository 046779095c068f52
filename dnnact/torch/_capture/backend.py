"""The backend of `torch.compile(model, backend="dnnact")`."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.fx import Graph, GraphModule, Interpreter
from torch.utils.checkpoint import checkpoint

from dnnact._errors import describe
from dnnact._interop.packed import check_precision
from dnnact.torch._lowering.frozen import notes_on
from dnnact.torch._lowering.nodes import name_of
from dnnact.torch._lowering.patterns import lower, to_function
from dnnact.torch._ops.fallback import Record
from dnnact.torch._ops.originals import find_replaced, places_of
from dnnact.torch._private import examples, guard_forward, guard_training

# Models of one class share a graph, so the records are on its first parameter, by modules' class.
RECORDS = "_dnnact_records"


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
    nodes = [*module.graph.nodes]
    parameters = [i for i, value in enumerate(inputs) if isinstance(value, nn.Parameter)]
    weights = [i for i in parameters if freeze and inputs[i].dim() > 1]
    placeholders = [node for node in nodes if node.op == "placeholder"]
    frozen = [i for i in weights if not guard_training(placeholders[i])]
    places = {place for node in nodes if (name := name_of(node)) for place in places_of(name)}
    # Under a mode Dynamo runs the plain code, and a checkpoint must save the same things then.
    needs_grad = any(
        x.grad_fn for node in nodes if node.op != "placeholder" for x in examples(node)
    )
    _make_checkpoints_real(module)
    _note_modules(module.graph)

    @cache
    def lowered(packs: bool) -> tuple[Callable[..., Any], list[Any]]:
        graph, copies = Graph(), dict[Any, Any]()
        graph.output(graph.graph_copy(module.graph, copies))
        for i in frozen:
            copies[placeholders[i]].meta["frozen"] = packs and freeze
        steps = lower(graph, fuses=not needs_grad)
        return to_function(graph), steps

    def run(*args: Any) -> Any:
        records = notes_on(args[parameters[0]], RECORDS) if parameters else defaultdict(Record)

        def record_of(owner: Any) -> Record:
            found: Record = records.get(owner) or records.setdefault(owner, Record())
            return found

        def count(reason: str, steps: Sequence[Any]) -> None:
            for owner in [owner for step in steps for owner in step.owners] or [None]:
                record_of(owner).fallbacks[reason] += 1

        program, steps = lowered(True)
        if reason := find_replaced(places):
            count(reason, steps)
            # The graph's code calls functions by name, and would apply a traced wrapper again.
            return Interpreter(module).run(*args)
        if needs_grad:
            count("a compiled graph needs grad", steps)
            return module.forward(*args)
        # Only `optimize` can see that one of them has been loaded.
        if any(args[i].is_inference() for i in frozen) and not torch.is_grad_enabled():
            count("an inference tensor is not packed", [step for step in steps if step.freezes])
            program = lowered(False)[0]
        return program(module, record_of, *args)

    return run
