"""One run of `torch.export`: a graph, its weights, and the sizes for which it holds."""

import contextlib
import logging
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.fx import Graph, Node
from torch.fx.experimental import _config as shapes_config
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from dnnact._errors import UnsupportedError
from dnnact._model.structure import Structure
from dnnact.torch._export.axes import Axis, Freedom
from dnnact.torch._export.example import Example, flatten
from dnnact.torch._export.values import place_of, read_graph
from dnnact.torch._lowering import aliases, tracing
from dnnact.torch._lowering.reading import NUMBERS, Reader, name_of, note_owners, traced
from dnnact.torch._lowering.values import Size, plain
from dnnact.torch._ops.frozen import Freeze

Shapes = tuple[tuple[int, ...], ...]
# Their bodies are all that matters, since tracing has recorded each dtype.
_BLOCKS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}
_COPIES = ("contiguous", "clone", "reshape", "flatten", "to")
_ARITHMETIC = ("add", "sub", "mul", "div")


class _Flat(nn.Module):
    """Takes and gives tensors alone."""

    def __init__(self, module: nn.Module, example: Example, found: dict[str, Any]) -> None:
        super().__init__()
        self.module = module
        # Behind a function, where tracing does not undo what is written to them.
        self._call, self._note = example.call, found.update

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        results: list[tuple[str, Tensor]] = []
        arranged = flatten(self._call(self.module, tensors), "", results)
        self._note(result=arranged, names=[name or "output" for name, _ in results])
        return [tensor for _, tensor in results]


def _where(error: BaseException) -> str:
    """The last line that is the user's, or a library's other than ours and PyTorch."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("torch", "dnnact", "sympy", "contextlib"):
            owner = frame.f_locals.get("self")
            inside = f"{type(owner).__name__}." if isinstance(owner, nn.Module) else ""
            return f" in {inside}{frame.f_code.co_name} ({frame.f_code.co_filename}:{line})"
    return ""


@contextlib.contextmanager
def _without_tracebacks() -> Iterator[None]:
    """PyTorch logs each failure, but some traces only find out which sizes a module allows."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _flattened(module: torch.fx.GraphModule) -> Graph:
    """With the bodies of `no_grad` and `autocast` blocks in the places of their calls."""
    graph = Graph()

    def copy(owner: torch.fx.GraphModule, copies: dict[Node, Any]) -> Any:
        for node in owner.graph.nodes:
            source: Any = node.args[0] if node.args else None
            if node.op == "output":
                return torch.fx.node.map_arg(source, copies.__getitem__)
            if node in copies or node.op == "get_attr":
                continue
            if name_of(node) in _BLOCKS:
                attribute, *operands = node.args[_BLOCKS[name_of(node)] :]
                body = getattr(owner, attribute.target)
                given = torch.fx.node.map_arg(operands, copies.__getitem__)
                inputs = body.graph.find_nodes(op="placeholder")
                copies[node] = copy(body, dict(zip(inputs, given, strict=True)))
            elif name_of(node) == "getitem" and isinstance(copies[source], list | tuple):
                copies[node] = copies[source][node.args[1]]
            else:
                copies[node] = graph.node_copy(node, lambda read: copies.get(read))
        return None

    graph.output(copy(module, {}))
    return graph


class Trace:
    """Of a module at these shapes. An axis that is 1 there stays 1."""

    def __init__(
        self, module: nn.Module, example: Example, shapes: Shapes, free: Mapping[Axis, Freedom]
    ) -> None:
        self.shapes, self._example = shapes, example
        found: dict[str, Any] = {}
        exported = self._export(_Flat(module, example, found), free)
        self.result: Structure = found["result"]
        self.result_names: list[str] = found["names"]
        self._take_apart(exported)
        if self._find_writes():
            # PyTorch can put a write to part of a tensor in other words, but that takes long.
            self._take_apart(exported.run_decompositions({}))
            self._find_writes()
        self.sizes: list[tuple[Size, ...]] = [
            tuple(map(plain, traced(node).shape)) for node in self.inputs
        ]
        self.conditions = tracing.conditions_of(traced(self.inputs[0]), self.sizes)
        self.conditions += self.read(lambda _: True).program.assumptions

    def read(self, freeze_of: Callable[[Tensor], Freeze]) -> Reader:
        return read_graph(self.graph, self.inputs, self.weights, freeze_of)

    def _export(self, flat: _Flat, free: Mapping[Axis, Freedom]) -> Any:
        tensors = [
            own if own.shape == shape else own.new_zeros(shape)
            for own, shape in zip(self._example.tensors, self.shapes, strict=True)
        ]
        dims = [
            {axis: Dim.AUTO for axis, size in enumerate(shape) if size > 1 and (i, axis) in free}
            for i, shape in enumerate(self.shapes)
        ]
        # Otherwise PyTorch takes each free size to be above 1.
        allows_one: Any = contextlib.nullcontext()
        if hasattr(shapes_config, "backed_size_oblivious"):
            allows_one = shapes_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
        try:
            with allows_one, _without_tracebacks():
                return torch.export.export(flat, (tensors,), dynamic_shapes=(dims,), strict=False)
        except UnsupportedError:
            raise
        except GuardOnDataDependentSymNode as error:
            raise UnsupportedError(
                f"export: the module branches on a tensor's values{_where(error)}"
            ) from None
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise UnsupportedError(
                f"export: tracing failed{_where(error)} with {type(error).__name__}: {reason}"
            ) from error

    def _take_apart(self, exported: Any) -> None:
        self.graph = _flattened(exported.graph_module)
        note_owners(list(self.graph.nodes), None)
        self.inputs: list[Node] = []
        # Each with its name in the module.
        self.weights: dict[Node, tuple[str, Tensor]] = {}
        known = {**exported.state_dict, **exported.constants}
        specs = exported.graph_signature.input_specs
        for node, spec in zip(self.graph.find_nodes(op="placeholder"), specs, strict=True):
            if spec.kind.name == "USER_INPUT":
                self.inputs.append(node)
            elif isinstance(known.get(spec.target), Tensor):
                self.weights[node] = spec.target.removeprefix("module."), known[spec.target]
        self.outputs: Sequence[Node] = self.graph.find_nodes(op="output")[0].args[0]
        for spec in exported.graph_signature.output_specs:
            if spec.kind.name != "USER_OUTPUT":
                target = str(spec.target).removeprefix("module.")
                raise UnsupportedError(f"export: the module writes to {target}")

    def _find_writes(self) -> bool:
        """Whether any is left that a program cannot take."""
        writes = aliases.find_writes(self.graph)
        for node, written in writes.items():
            for target in written:
                if target in self.weights:
                    what = f"its buffer or parameter {self.weights[target][0]}"
                else:
                    what = f"its input {self._example.names[self.inputs.index(target)]}"
                raise UnsupportedError(f"export: {place_of(node)} writes to {what}")
        return bool(writes)

    def _sizes_beside(self, shapes: Shapes) -> list[tuple[Size, int]]:
        inputs = zip(self.sizes, shapes, strict=True)
        return [pair for own in inputs for pair in zip(*own, strict=True)]

    def _symbols_at(self, shapes: Shapes) -> dict[sympy.Symbol, sympy.Integer]:
        pairs = self._sizes_beside(shapes)
        return {own: sympy.Integer(size) for own, size in pairs if isinstance(own, sympy.Symbol)}

    def takes(self, shapes: Shapes) -> bool:
        known = self._symbols_at(shapes)
        equalities = [sympy.Eq(own, size) for own, size in self._sizes_beside(shapes)]
        try:
            return all(own.xreplace(known) == sympy.true for own in (*equalities, *self.conditions))
        except ZeroDivisionError:
            return False

    def work(self, shapes: Shapes) -> list[tuple[Any, ...]]:
        """What it would compute at these shapes, less the views and copies."""
        found, known = [], self._symbols_at(shapes)
        for node in self.graph.nodes:
            is_tensor = node.op == "call_function" and isinstance(traced(node), Tensor)
            if not is_tensor or aliases.is_view(node) or name_of(node) in _COPIES:
                continue
            operands = torch.fx.node.map_arg(node.args, traced)
            numbers = [plain(own) for own in operands if isinstance(own, NUMBERS)]
            values = (str(plain(sympy.sympify(own).xreplace(known))) for own in numbers)
            found.append((name_of(node), *(values if name_of(node) in _ARITHMETIC else ())))
        return found
