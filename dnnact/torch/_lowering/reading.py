"""Reads the nodes of an ATen graph into values. A node means what its schema says."""

import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from dnnact.torch._lowering import tracing
from dnnact.torch._lowering.builder import Builder
from dnnact.torch._lowering.operators import OPERATORS
from dnnact.torch._lowering.values import Owner, Source, Unsupported, Value, plain
from dnnact.torch._ops import composite, operators
from dnnact.torch._ops.dtypes import HALVES

DTYPES = (
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.bool),
    *(torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64),
)
NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
# Keys of a node's `meta`.
OWNER, OUT_OF_PLACE, _STEPS = "dnnact_owner", "dnnact_out_of_place", "dnnact_steps"
# The operations whose calls are counted for their layers.
COUNTED = ("linear", "conv", "attention", "softmax")
# By the start of their names, the operators whose decompositions give other values than they do.
_ROUNDED_DIFFERENTLY = {"upsample_bi": (torch.uint8,), "grid_sampler": HALVES}
_OWN_OPERATORS = {own: name for name, own in operators.FORWARD.items()}


def traced(node: Node) -> Any:
    """What stood for its value."""
    return node.meta.get("val")


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def is_number(node: Node) -> bool:
    """Tracing has a formula for it, so its own operator is never read."""
    return isinstance(traced(node), NUMBERS) and not tracing.depends_on_values(traced(node))


def owner_of(node: Node) -> Owner | None:
    owner: Owner | None = node.meta.get(OWNER)
    return owner


def name_of(node: Node) -> str:
    name = str(getattr(node.target, "__name__", node.target))
    return name.partition(".")[0]


def note_owners(nodes: Sequence[Node], root: type | None) -> None:
    """From the stacks of modules that PyTorch's tracers note. `root` is the class around them."""
    stacks = {node: list(node.meta.get("nn_module_stack", {}).items()) for node in nodes}
    containers = {call for stack in stacks.values() for call, _ in stack[:-1]}
    for node, stack in stacks.items():
        if stack:
            call, (path, kind) = stack[-1]
            name = kind.rpartition(".")[2] if isinstance(kind, str) else kind.__name__
            node.meta[OWNER] = Owner(call, path, name, call in containers)
        elif root:
            node.meta[OWNER] = Owner("", "", root.__name__, any(stacks.values()))


def check_tensor(tensor: Tensor) -> None:
    if tensor.device.type != "cpu":
        raise Unsupported("on another device than the CPU")
    if tensor.dtype not in DTYPES:
        raise Unsupported(f"in {tensor.dtype}")
    if not tracing.is_plain_fake(tensor):
        raise Unsupported("on a sparse or nested tensor, or one of a subclass")
    if tracing.depends_on_values(tensor):
        raise Unsupported("whose result's shape depends on values")


class _Step(NamedTuple):
    """One operator of a decomposition, on the tensors that stood for its values."""

    operator: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    result: Any


@functools.cache
def _count_parameters(lowering: Callable[..., Any]) -> int:
    return len(inspect.signature(lowering).parameters) - 1


def _spelt_out(target: Any) -> Callable[..., Any]:
    """One of dnnact's own operators becomes PyTorch's, which the passes fuse again."""
    name = _OWN_OPERATORS.get(target)

    def call(*arguments: Any) -> Tensor | list[Tensor]:
        assert name
        backend, *keeps = operators.options(name, arguments)
        if backend is not None or any(keeps):
            raise NotImplementedError
        with tracing.keeping_composites():
            result = composite.forward(name, *operators.for_core(name, arguments))
        return [result] if keeps else result

    return call if name else target


def _has_part(parts: Sequence[Value | None], user: Node) -> bool:
    position = user.args[1] if user.target is operator.getitem else None
    return isinstance(position, int) and (parts[position] is not None or not user.users)


class Reader:
    def __init__(self) -> None:
        self.program = Builder()
        # A Value, a number, or a list of those.
        self.values: dict[Node, Any] = {}

    def add_source(self, node: Node, source: Source) -> None:
        tensor = traced(node)
        check_tensor(tensor)
        self.values[node] = self.program.add("source", (source,), tensor.shape, tensor.dtype)

    def read(self, node: Node) -> None:
        """Raises Unsupported if it cannot."""
        self.program.position += 1
        if is_number(node):
            return
        if node.target is operator.getitem:
            parts, which = self._operand(node.args)
            self.values[node] = parts[which]
            return
        target = node.meta.get(OUT_OF_PLACE, node.target)
        if not tracing.is_operator(target):
            raise Unsupported("")
        if tracing.schema_of(target).is_mutable:
            raise Unsupported("which writes to a tensor that is read elsewhere")
        if isinstance(traced(node), NUMBERS):
            raise Unsupported("which turns a tensor's value into a number")
        step = _Step(target, node.args, node.kwargs, traced(node))
        found = self._lower(step, self._operand) if target in OPERATORS else self._decompose(node)
        if isinstance(found, list) and not all(_has_part(found, user) for user in node.users):
            raise Unsupported("with a result that only training needs")
        self.values[node] = found
        if (owner := owner_of(node)) and isinstance(found, Value):
            self._note_owner(found, owner)

    def _note_owner(self, value: Value, owner: Owner) -> None:
        if value.position != self.program.position:
            return
        if value.operation in COUNTED:
            value.owners = (owner,)
        for read in value.reads():
            self._note_owner(read, owner)

    def _operand(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return tuple(map(self._operand, given))
        if not isinstance(given, Node):
            return given
        if is_number(given):
            return plain(traced(given))
        if given not in self.values:
            raise Unsupported("of a value that a program cannot take")
        return self.values[given]

    def _lower(self, step: _Step, operand_of: Callable[[Any], Any]) -> Any:
        results = list(tensors_in(step.result))
        for tensor in results:
            check_tensor(tensor)
        if results:
            self.program.shape = tuple(map(plain, results[0].shape))
            self.program.dtype = self._dtype_of(step, results[0], operand_of)
        lowering = OPERATORS[step.operator]
        arguments = [
            step.args[i] if i < len(step.args) else step.kwargs.get(own.name, own.default_value)
            for i, own in enumerate(tracing.schema_of(step.operator).arguments)
        ]
        found = lowering(self.program, *map(operand_of, arguments[: _count_parameters(lowering)]))
        return self.program.cast(found, results[0].dtype) if isinstance(found, Value) else found

    @staticmethod
    def _dtype_of(step: _Step, result: Tensor, operand_of: Callable[[Any], Any]) -> torch.dtype:
        """In place, arithmetic keeps the first operand's dtype, but computes in the common one."""
        is_arithmetic = step.operator.__name__.partition(".")[0] in ("add", "sub", "mul", "div")
        other = operand_of(step.args[1]) if is_arithmetic else None
        if isinstance(other, Value) and other.rank and result.dim():
            return torch.promote_types(result.dtype, other.dtype)
        return result.dtype

    def _decompose(self, node: Node) -> Any:
        """With PyTorch's own decompositions, down to operators of the table."""
        for start, dtypes in _ROUNDED_DIFFERENTLY.items():
            if name_of(node).startswith(start) and traced(node).dtype in dtypes:
                raise Unsupported(f"in {traced(node).dtype}")
        if _STEPS not in node.meta:
            target = node.meta.get(OUT_OF_PLACE, node.target)
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), traced)
            node.meta[_STEPS] = tracing.decompose(_spelt_out(target), args, kwargs, OPERATORS)
        if node.meta[_STEPS] is None:
            raise Unsupported("")
        steps, result = node.meta[_STEPS]
        known: dict[int, Any] = {}
        for read in node.all_input_nodes:
            if not is_number(read):
                known[id(traced(read))] = self._operand(read)

        def operand_of(given: Any) -> Any:
            if isinstance(given, list | tuple):
                return tuple(map(operand_of, given))
            if isinstance(given, Tensor) and id(given) not in known:
                raise Unsupported("")
            return known[id(given)] if isinstance(given, Tensor) else plain(given)

        for step in map(_Step._make, steps):
            found = self._lower(step, operand_of)
            parts = found if isinstance(found, list) else [found]
            for tensor, value in zip(tensors_in(step.result), parts, strict=False):
                if value is not None:
                    known[id(tensor)] = value
        if not isinstance(result, Tensor):
            pairs = zip(result or (), traced(node) or (), strict=False)
            return [(own := known.get(id(x))) and self.program.cast(own, y.dtype) for x, y in pairs]
        return self.program.cast(operand_of(result), traced(node).dtype)
