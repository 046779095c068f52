"""A stretch of a graph as one program, on the module's live weights."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
from torch import Tensor
from torch.fx import Graph, Node

from dnnact import _core
from dnnact._errors import UnsupportedError
from dnnact.torch._compile.counts import Call, Counts, Tally
from dnnact.torch._lowering import aliases, passes, tracing
from dnnact.torch._lowering.assembly import Assembly, recipe_of
from dnnact.torch._lowering.passes import weights
from dnnact.torch._lowering.passes.products import BIAS, WEIGHT, is_product
from dnnact.torch._lowering.reading import Reader, owner_of, traced
from dnnact.torch._lowering.values import Owner, Source, Unsupported, Value, in_order, plain
from dnnact.torch._ops import frozen
from dnnact.torch._ops.fallback import UNFIT
from dnnact.torch._ops.frozen import Freeze
from dnnact.torch._ops.functions import profiled
from dnnact.torch._ops.originals import is_attention
from dnnact.torch._private import is_profiling

_HAS_MANY_ROWS = "it has many rows"


class _Program(NamedTuple):
    core: _core.Program
    tally: Tally


def _derivation(product: Value, with_bias: bool) -> tuple[frozen.Derivation, list[Value]]:
    """How a product's frozen weight is made, and from which sources."""
    weight, precision = product.inputs[WEIGHT].operands
    if weight.kind == "source" and not with_bias:
        return frozen.packing(precision, None, False), [weight]
    recipe = recipe_of([weight, product.inputs[BIAS]] if with_bias else [weight])
    program = _core.Program(recipe.instructions, is_trusted=True)

    def make(*sources: Tensor) -> frozen.Copy:
        computed, *bias = program.run(sources)[0]
        return frozen.packed(computed, precision, *bias)

    return frozen.Derivation.by(json.dumps([precision, recipe.instructions]), make), recipe.sources


class _Derived:
    """A program's frozen weights. The core puts each behind the arguments, and then its bias."""

    def __init__(self, values: Sequence[Value], arguments: Mapping[Node, int]) -> None:
        self.derivations: list[tuple[str, list[int], Callable[..., frozen.Copy]]] = []
        self.positions: dict[Value, int] = {}
        self.index_of: dict[Value, int] = {}
        lasting = weights.find_lasting(values)
        for product in values:
            if not is_product(product) or product.inputs[WEIGHT].kind != "packed":
                continue
            bias = product.inputs[BIAS]
            with_bias = bias in lasting and bias.kind != "source"
            derivation, sources = _derivation(product, with_bias)
            first = len(arguments) + 2 * len(self.derivations)
            self.index_of[product] = len(self.derivations)
            positions = [arguments[source.operands[0].key] for source in sources]
            self.derivations.append((derivation.use, positions, derivation.store))
            self.positions[product.inputs[WEIGHT]] = first
            if with_bias:
                self.positions[bias] = first + 1


def _find_calls(nodes: Sequence[Node], values: Sequence[Value], derived: _Derived) -> list[Call]:
    """One for each call of a layer. Of a container, only its products and its attention count."""
    calls: dict[Owner, Call] = {}
    for node in nodes:
        owner, result = owner_of(node), traced(node)
        is_layer = owner and not owner.is_container and not is_attention(owner.kind)
        if owner and is_layer and isinstance(result, Tensor) and not aliases.is_view(node):
            calls[owner] = Call(owner.kind, result.dtype, None)
    for value in values:
        for owner in value.owners:
            # The small steps of an attention module do not make its attention dnnact's.
            is_own = is_product(value) and not is_attention(owner.kind)
            if is_own or value.operation in ("attention", "rounded_attention"):
                dtype = calls[owner].dtype if owner in calls else value.dtype
                calls[owner] = Call(owner.kind, dtype, derived.index_of.get(value))
    return list(calls.values())


class Stretch:
    """`nodes` change nothing that others can see. `arguments` are all that they read of others, and
    `results` are those of them that others read, which are no views.

    `symbols` has a node for each size: one that is that number, or one with such an axis.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        results: Sequence[Node],
        symbols: Mapping[sympy.Symbol, tuple[Node, int | None]],
        freezes: Mapping[Node, Freeze],
    ) -> None:
        inside = set(nodes)
        reads = (read for node in nodes for read in node.all_input_nodes if read not in inside)
        self.arguments = list(dict.fromkeys([*reads, *(node for node, _ in symbols.values())]))
        self._positions = {node: i for i, node in enumerate(self.arguments)}
        self._symbols, self._freezes = symbols, freezes
        self._first = self._lower(nodes, results, has_many_rows=False)
        if not any(isinstance(traced(node), Tensor) for node in self.arguments):
            raise Unsupported("without any tensor to begin with")
        # A copy, since the graph is about to lose these nodes.
        self._graph, copies = Graph(), dict[Node, Node]()
        for i, node in enumerate(self.arguments):
            copies[node] = self._graph.placeholder(f"argument{i}")
        for node in nodes:
            copies[node] = self._graph.node_copy(node, copies.__getitem__)
        self._graph.output([copies[node] for node in results])
        self._on_pytorch: Callable[..., Any] | None = None

    def run(self, counts: Counts, *arguments: Any) -> list[Tensor]:
        program = self._first
        try:
            try:
                results, outcome = self._run(program, arguments)
            except ValueError as error:
                if str(error) != _HAS_MANY_ROWS:
                    raise
                program = self._for_many_rows
                results, outcome = self._run(program, arguments)
        except (TypeError, ValueError, IndexError, UnsupportedError) as error:
            reason = str(error) if type(error) is UnsupportedError else UNFIT
        else:
            counts.runs[program.tally, outcome] += 1
            return results
        # If the arguments are at fault, this raises PyTorch's own error.
        counts.runs[program.tally, reason] += 1
        self._on_pytorch = self._on_pytorch or tracing.to_function(self._graph)
        computed: list[Tensor] = self._on_pytorch(None, *arguments)
        return computed

    @staticmethod
    def _run(program: _Program, arguments: tuple[Any, ...]) -> tuple[list[Tensor], bytes]:
        if not is_profiling():
            return program.core.run(arguments, None)
        with profiled("program"):
            return program.core.run(arguments, profiled)

    def _lower(
        self, nodes: Sequence[Node], results: Sequence[Node], has_many_rows: bool
    ) -> _Program:
        reader = Reader()
        for node in self.arguments:
            if isinstance(traced(node), Tensor):
                is_input = node.op == "placeholder"
                reader.add_source(node, Source(node, is_input, self._freezes.get(node, False)))
        for node in nodes:
            reader.read(node)
        outputs = [reader.values[node] for node in results]
        passes.fuse(outputs)
        requirements = [(assumption, UNFIT) for assumption in reader.program.assumptions]
        rows = None if has_many_rows else weights.deciding_rows(outputs)
        if isinstance(rows, int):
            has_many_rows = rows >= frozen.FEWEST_PACKED_ROWS
        elif rows is not None:
            requirements.append((sympy.Lt(rows, frozen.FEWEST_PACKED_ROWS), _HAS_MANY_ROWS))
            self._for_many_rows = self._lower(nodes, results, has_many_rows=True)
        weights.pack_weights(outputs, weights.Policy(has_many_rows, frozen.rounds_filters()))
        computed = in_order(outputs)
        derived = _Derived(computed, self._positions)

        def find_leaf(assembly: Assembly, value: Value) -> str | None:
            if value.kind == "source":
                source = value.operands[0]
                given = assembly.add("argument", self._positions[source.key])
                if source.is_lasting:
                    return given
                # No guard holds what PyTorch has computed to the dtype that was traced.
                return assembly.add("input", given, value.dtype, "a tensor", value.rank)
            position = derived.positions.get(value)
            return None if position is None else assembly.add("argument", position)

        assembly = Assembly(find_leaf, self._find_symbol)
        for condition, message in requirements:
            assembly.require(condition, message)
        strides = [tuple(map(plain, traced(node).stride())) for node in results]
        assembly.add_results(outputs, strides, derived.positions)
        core = _core.Program(assembly.instructions, (), derived.derivations, is_trusted=True)
        return _Program(core, Tally(True, _find_calls(nodes, computed, derived)))

    def _find_symbol(self, assembly: Assembly, symbol: sympy.Symbol) -> str:
        if symbol not in self._symbols:
            raise Unsupported("with a size that no input has")
        node, axis = self._symbols[symbol]
        argument = assembly.add("argument", self._positions[node])
        return argument if axis is None else assembly.add("size", argument, axis)
