"""Makes values. Equal ones are made once, and views that change nothing not at all."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from dnnact.torch._lowering.values import Number, Size, Sizes, Unsupported, Value, plain

END = 2**63 - 1


def broadcast_shape(*shapes: Sizes) -> tuple[Size, ...]:
    """Of shapes that are known to broadcast."""
    rank = max(map(len, shapes))
    axes = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in axes)


def count_of(sizes: Sizes) -> Size:
    count: Size = plain(math.prod(sizes))
    return count


def _key(operand: Any) -> Any:
    """0 and 0.0 and -0.0 are equal to Python."""
    if type(operand) is tuple:
        return tuple(map(_key, operand))
    return operand.hex() if type(operand) is float else operand


class Builder:
    """`shape` and `dtype` are those that tracing recorded for the node that is being lowered."""

    def __init__(self) -> None:
        self.position = 0
        self.shape: tuple[Size, ...] = ()
        self.dtype = torch.float32
        # Conditions on sizes that the lowering has relied on.
        self.assumptions: list[Any] = []
        self._made: dict[Any, Value] = {}

    def add(self, kind: str, operands: tuple[Any, ...], shape: Sizes, dtype: torch.dtype) -> Value:
        key = kind, _key(operands)
        if key not in self._made:
            self._made[key] = Value(kind, operands, tuple(map(plain, shape)), dtype, self.position)
        return self._made[key]

    # Views

    def reshape(self, x: Value, shape: Sizes) -> Value:
        shape = tuple(map(plain, shape))
        if x.kind == "reshape":
            x = x.operands[0]
        return x if shape == x.shape else self.add("reshape", (x, shape), shape, x.dtype)

    def permute(self, x: Value, axes: Sequence[int]) -> Value:
        axes = [axis % x.rank for axis in axes]
        if x.kind == "permute":
            x, axes = x.operands[0], [x.operands[1][axis] for axis in axes]
        if axes == sorted(axes):
            return x
        return self.add("permute", (x, tuple(axes)), [x.shape[axis] for axis in axes], x.dtype)

    def transpose(self, x: Value, first: int = -2, second: int = -1) -> Value:
        axes = list(range(x.rank))
        if axes:
            axes[first], axes[second] = axes[second], axes[first]
        return self.permute(x, axes)

    def expand(self, x: Value, shape: Sizes) -> Value:
        shape = tuple(map(plain, shape))
        return x if shape == x.shape else self.add("expand", (x, shape), shape, x.dtype)

    def slice(
        self, x: Value, axis: int, start: Size, stop: Size, length: Size, step: Size = 1
    ) -> Value:
        """`length` is how many positions that takes."""
        axis %= x.rank
        if start == 0 and step == 1 and stop in (END, x.shape[axis]):
            return x
        shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
        return self.add("slice", (x, axis, plain(start), plain(stop), step), shape, x.dtype)

    def narrow(self, x: Value, axis: int, start: Size, length: Size) -> Value:
        return self.slice(x, axis, start, start + length, length)

    def select(self, x: Value, axis: int, position: Size) -> Value:
        axis %= x.rank
        shape = x.shape[:axis] + x.shape[axis + 1 :]
        return self.add("select", (x, axis, position), shape, x.dtype)

    # Copies

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        return x if x.dtype == dtype else self.add("cast", (x, dtype), x.shape, dtype)

    def tensor(self, x: Value | Number, dtype: torch.dtype) -> Value:
        """In that dtype. A number gets no axes."""
        if isinstance(x, Value):
            return self.cast(x, dtype)
        if isinstance(x, complex) or (isinstance(x, int) and not -END - 1 <= x <= END):
            raise Unsupported("a number that is complex, or too large")
        return self.add("number", (x, dtype), (), dtype)

    def cat(self, parts: Sequence[Value], axis: int) -> Value:
        first = parts[0]
        axis %= first.rank
        total = sum(part.shape[axis] for part in parts)
        shape = (*first.shape[:axis], total, *first.shape[axis + 1 :])
        return (
            first if len(parts) == 1 else self.add("cat", (tuple(parts), axis), shape, first.dtype)
        )

    # Any dtype

    def arange(self, count: Size) -> Value:
        return self.add("arange", (count,), (count,), torch.int64)

    def compute(self, function: str, dtype: torch.dtype, *operands: Value | Number) -> Value:
        """One of the functions in src_cpp/ops/general/functions.cpp. One operand is a tensor."""
        shape = broadcast_shape(*(x.shape for x in operands if isinstance(x, Value)))
        return self.add("compute", (function, operands, dtype), shape, dtype)

    def index(self, x: Value, indices: Sequence[Value], counts_from_end: bool) -> Value:
        shape = broadcast_shape(*(own.shape for own in indices)) + x.shape[len(indices) :]
        return self.add("index", (x, tuple(indices), counts_from_end), shape, x.dtype)

    # Operations

    def call(
        self,
        operation: str,
        inputs: Sequence[Value | Number | None],
        parameters: Sequence[Any] = (),
        shape: Sizes | None = None,
    ) -> Value:
        """The result has the first tensor's dtype, and its shape unless another is given."""
        first = next(x for x in inputs if isinstance(x, Value))
        operands = operation, tuple(inputs), tuple(parameters)
        return self.add("call", operands, first.shape if shape is None else shape, first.dtype)

    def arithmetic(self, operation: str, a: Value | Number, b: Value | Number) -> Value:
        """Of floats in one dtype, or of those and a number."""
        shape = broadcast_shape(*(x.shape for x in (a, b) if isinstance(x, Value)))
        return self.call(operation, (a, b), (None,), shape)

    def linear(self, x: Value, weight: Value, bias: Value | None = None) -> Value:
        return self.call("linear", (x, weight, bias, None), (), (*x.shape[:-1], weight.shape[0]))
