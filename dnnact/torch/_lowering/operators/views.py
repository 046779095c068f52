"""Operators that only rearrange or convert values. Tracing has already worked out their shapes."""

from collections.abc import Sequence

import sympy

from dnnact.torch._lowering.builder import END, Builder
from dnnact.torch._lowering.operators.table import aten, lowers
from dnnact.torch._lowering.values import Number, Size, Sizes, Unsupported, Value


@lowers(aten.alias.default, aten.detach.default, aten.clone.default, aten.contiguous.default)
@lowers(aten.lift_fresh_copy.default, aten.lift_fresh.default, aten.positive.default)
def same(program: Builder, x: Value) -> Value:
    return x


@lowers(aten._assert_tensor_metadata.default)
def checked_by_tracing(program: Builder) -> None:
    return None


@lowers(aten._assert_scalar.default)
def asserted(program: Builder, condition: sympy.Basic | bool) -> None:
    program.assumptions.append(sympy.sympify(condition))


@lowers(aten.to.dtype, aten.to.device, aten.to.dtype_layout, aten.to.other)
@lowers(aten._to_copy.default, aten.type_as.default)
def cast(program: Builder, x: Value) -> Value:
    return program.cast(x, program.dtype)


@lowers(aten.copy.default)
def copy(program: Builder, _: Value, source: Value | Number) -> Value:
    return program.expand(program.tensor(source, program.dtype), program.shape)


@lowers(aten.view.default, aten.reshape.default, aten._unsafe_view.default)
@lowers(aten.flatten.using_ints, aten.unflatten.int, aten.unsqueeze.default)
@lowers(aten.view_as.default, aten.reshape_as.default)
def reshape(program: Builder, x: Value) -> Value:
    return program.reshape(x, program.shape)


@lowers(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def squeeze(program: Builder, x: Value, axes: int | Sequence[int] | None = None) -> Value:
    # Tracing may keep a free axis without noting that its size must not be 1.
    chosen = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    sizes = [x.shape[axis] for axis in chosen if x.rank]
    if x.rank - len(program.shape) == sizes.count(1):
        program.assumptions += [sympy.Ne(size, 1) for size in sizes if size != 1]
    return program.reshape(x, program.shape)


@lowers(aten.expand.default, aten.expand_as.default, aten.broadcast_to.default)
def expand(program: Builder, x: Value) -> Value:
    return program.expand(x, program.shape)


@lowers(aten.permute.default)
def permute(program: Builder, x: Value, axes: Sequence[int]) -> Value:
    return program.permute(x, axes)


@lowers(aten.transpose.int, aten.swapaxes.default)
def transpose(program: Builder, x: Value, first: int, second: int) -> Value:
    return program.transpose(x, first, second)


@lowers(aten.t.default, aten.numpy_T.default)
def reverse_axes(program: Builder, x: Value) -> Value:
    return program.permute(x, range(x.rank)[::-1])


@lowers(aten.slice.Tensor)
def take_slice(
    program: Builder, x: Value, axis: int, start: Size | None, stop: Size | None, step: Size
) -> Value:
    start, stop = 0 if start is None else start, END if stop is None else stop
    return program.slice(x, axis, start, stop, program.shape[axis], step)


@lowers(aten.select.int)
def select(program: Builder, x: Value, axis: int, position: Size) -> Value:
    return program.select(x, axis, position)


@lowers(aten.split_with_sizes.default)
def split(program: Builder, x: Value, sizes: Sizes, axis: int) -> list[Value]:
    return [program.narrow(x, axis, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


@lowers(aten.cat.default, aten.concat.default)
def cat(program: Builder, parts: Sequence[Value], axis: int) -> Value:
    # An empty vector goes with any shape. A new cache of keys starts as one.
    kept = [part for part in parts if part.shape != (0,)] or parts[:1]
    return program.cat([program.cast(part, program.dtype) for part in kept], axis)


@lowers(aten.slice_scatter.default)
def replace_slice(
    program: Builder,
    x: Value,
    part: Value,
    axis: int,
    start: Size | None,
    _: Size | None,
    step: Size,
) -> Value:
    size, length, start = x.shape[axis], part.shape[axis], 0 if start is None else start
    if step != 1 or not (isinstance(start, int) or start.is_nonnegative):
        raise Unsupported("with a step, or a start that may be negative")
    start = sympy.Max(size + start, 0) if isinstance(start, int) and start < 0 else start
    start = sympy.Min(start, size)
    before = program.narrow(x, axis, 0, start)
    after = program.narrow(x, axis, start + length, size - start - length)
    return program.cat([before, program.cast(part, x.dtype), after], axis)


@lowers(aten.select_scatter.default)
def replace_position(program: Builder, x: Value, part: Value, axis: int, position: Size) -> Value:
    shape = list(x.shape)
    shape[axis] = 1
    return replace_slice(program, x, program.reshape(part, shape), axis, position, None, 1)


@lowers(aten.repeat.default)
def repeat(program: Builder, x: Value, counts: Sizes) -> Value:
    sizes = (1,) * (len(counts) - x.rank) + x.shape
    apart = program.reshape(x, [own for size in sizes for own in (1, size)])
    pairs = zip(counts, sizes, strict=True)
    repeated = program.expand(apart, [own for pair in pairs for own in pair])
    return program.reshape(repeated, program.shape)


@lowers(aten.pad.default)
def pad(program: Builder, x: Value, widths: Sizes, mode: str, value: Number | None) -> Value:
    if any(isinstance(width, int) and width < 0 for width in widths):
        raise Unsupported("with a negative width")
    # PyTorch begins with the last axis.
    pairs = [(widths[i], widths[i + 1]) for i in range(0, len(widths), 2)]
    each = [0, 0] * (x.rank - len(pairs)) + [width for pair in pairs[::-1] for width in pair]
    operands = program.cast(x, program.dtype), tuple(each), mode, 0 if value is None else value
    return program.add("pad", operands, program.shape, program.dtype)


@lowers(aten.constant_pad_nd.default)
def pad_with_constant(program: Builder, x: Value, widths: Sizes, value: Number) -> Value:
    return pad(program, x, widths, "constant", value)
