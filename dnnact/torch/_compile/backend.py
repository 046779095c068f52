"""The backend of `torch.compile(model, backend="dnnact")`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter, is_
from types import FunctionType
from typing import Any

from torch import Tensor, nn
from torch.fx import Graph, GraphModule, Interpreter
from torch.utils.checkpoint import checkpoint

from dnnact._errors import describe
from dnnact._interop.packed import check_precision
from dnnact.torch._compile import dynamo, partition
from dnnact.torch._compile.counts import Counts, Tally, counts_on
from dnnact.torch._lowering import tracing
from dnnact.torch._lowering.reading import OWNER, name_of, note_owners, owner_of, tensors_in
from dnnact.torch._ops import frozen
from dnnact.torch._ops.frozen import Freeze
from dnnact.torch._ops.originals import is_foreign, places_of
from dnnact.torch._roles import output_layers

_PRODUCTS = ("linear", "addmm", "matmul", "conv1d", "conv2d", "conv3d")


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


def _guard_forwards(graph: Graph) -> None:
    stacks = (node.meta.get("nn_module_stack", {}).values() for node in graph.nodes)
    for kind in {kind for stack in stacks for _, kind in stack}:
        if isinstance(getattr(kind, "forward", None), FunctionType):
            dynamo.guard_forward(kind)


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


def _find_freezes(parameters: Sequence[Tensor], freeze: Freeze | None) -> dict[int, Freeze]:
    """By the id of each weight. Guards hold the graph to what this reads of their modules."""
    weights = {id(parameter) for parameter in parameters if parameter.dim() > 1}
    found: dict[int, Freeze] = {}
    modules = list(dynamo.traced_modules())
    spared = output_layers(traced.module for traced in modules) if freeze == "int8" else set()
    for traced in modules:
        owned = weights.intersection(map(id, traced.module.parameters(recurse=False)))
        # A table has no say in the precision of an output layer that is tied to it.
        if not owned or isinstance(traced.module, nn.Embedding):
            continue
        dynamo.guard_attribute(traced, "training")
        if freeze is None:
            dynamo.guard_attribute(traced, frozen.SETTING)
            wanted = frozen.freeze_of(traced.module)
        else:
            wanted = "float16" if traced.module in spared else freeze
            wanted = not traced.module.training and wanted
        for weight in owned:
            found[weight] = min(
                found.get(weight, wanted), wanted, key=frozen.MOST_EXACT_FIRST.index
            )
    return dict.fromkeys(weights, freeze or False) | found


def _all_fall_back(graph: Graph, reason: str, names: Sequence[str] = ()) -> Tally:
    """Each layer of Dynamo's graph, or only those that call one of the named functions."""
    calls = [node for node in graph.nodes if node.op.startswith("call")]
    chosen = [node for node in calls if not names or name_of(node) in names]
    owners = {own for node in chosen if (own := owner_of(node)) and not own.is_container}
    kinds: list[str | None] = [owner.kind for owner in owners]
    return Tally(fallbacks=[(kind, reason) for kind in kinds or [None]])


class _Graph:
    """What Dynamo calls in the place of its graph."""

    def __init__(
        self,
        module: GraphModule,
        inputs: Sequence[Any],
        freeze: Freeze | None,
        counts: Counts | None,
    ) -> None:
        module, self._lifted = _with_parameters_lifted(module)
        nodes, inputs = list(module.graph.nodes), [*inputs, *self._lifted]
        parameters = [i for i, value in enumerate(inputs) if isinstance(value, nn.Parameter)]
        freezes = _find_freezes([inputs[i] for i in parameters], freeze)
        self._freezes = {i: own for i in parameters if (own := freezes.get(id(inputs[i])))}
        self._module, self._counts, self._first_parameter = module, counts, parameters[:1]
        # Only `optimize` can see that an inference tensor has been loaded.
        self._watched = list(self._freezes) if freeze else []
        _make_checkpoints_real(module)
        _guard_forwards(module.graph)
        dynamo.guard_parameters()
        note_owners(nodes, dynamo.class_of_frame())
        # Dynamo does not notice when a function that one of PyTorch's own calls is replaced.
        names = {name_of(node) for node in nodes if node.op.startswith("call")}
        places = {place for name in names for place in places_of(name)}
        self._spaces, self._names = [space for space, _ in places], [name for _, name in places]
        self._functions = list(map(getattr, self._spaces, self._names))
        self._replaced = _all_fall_back(module.graph, "a function of PyTorch's has been replaced")
        self._unpacked = _all_fall_back(
            module.graph, "an inference tensor is not packed", _PRODUCTS
        )
        self._refusal: Tally | None = None
        # Under a tracer, PyTorch's functions call themselves by name, and so their wrappers again.
        self._has_wrappers = any(map(is_foreign, self._functions))
        if not self._has_wrappers and (reason := self._lower()):
            self._refusal = _all_fall_back(module.graph, reason)
        self._counts_for(inputs).graphs += 1

    def _lower(self) -> str | None:
        """Gives the reason if the whole graph stays with PyTorch."""
        computed = (node for node in self._module.graph.nodes if node.op != "placeholder")
        # Under a mode Dynamo runs the plain code, and a checkpoint must save the same things then.
        if any(x.grad_fn for node in computed for x in tensors_in(node.meta.get("example_value"))):
            return "a compiled graph needs grad"
        try:
            self._aten = tracing.to_aten(self._module, OWNER)
        except Exception as error:  # PyTorch's tracer may raise anything
            return f"tracing the graph into ATen failed with {type(error).__name__}"
        self._lowered = partition.lower(self._aten.graph, self._freezes)
        return None

    @functools.cached_property
    def _unfrozen(self) -> partition.Lowered:
        return partition.lower(self._aten.graph, {})

    def _counts_for(self, args: Sequence[Any]) -> Counts:
        if self._counts is not None:
            return self._counts
        return counts_on(args[self._first_parameter[0]]) if self._first_parameter else Counts()

    def run(self, *args: Any) -> Any:
        args += self._lifted
        counts = self._counts_for(args)
        counts.in_this_thread.count += 1
        functions = map(getattr, self._spaces, self._names)
        if self._has_wrappers or not all(map(is_, functions, self._functions)):
            counts.runs[self._replaced, b""] += 1
            # The graph's code calls functions by name, and would apply a traced wrapper again.
            return Interpreter(self._module).run(*args)
        if self._refusal:
            counts.runs[self._refusal, b""] += 1
            return self._module.forward(*args)
        lowered = self._lowered
        if self._watched and any(args[i].is_inference() for i in self._watched):
            counts.runs[self._unpacked, b""] += 1
            lowered = self._unfrozen
        counts.runs[lowered.leftovers, b""] += 1
        return lowered.function(self._aten, counts, *args)


def lower_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    freeze: Freeze | None = None,
    counts: Counts | None = None,
) -> Callable[..., Any]:
    """The bare backend gives `freeze`. `optimize` gives `counts`, and each module has a setting."""
    return _Graph(module, inputs, freeze, counts).run
