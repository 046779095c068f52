"""Products, convolutions, attention, norms and pooling.

Under autocast a result's dtype differs from its operands', so each is cast to that first.
"""

from collections.abc import Sequence

import sympy
import torch

from dnnact.torch._lowering.builder import Builder, count_of
from dnnact.torch._lowering.operators import pointwise
from dnnact.torch._lowering.operators.table import aten, lowers
from dnnact.torch._lowering.values import Number, Sizes, Unsupported, Value, plain
from dnnact.torch._ops.dtypes import HALVES


def _floats(program: Builder, x: Value) -> Value:
    if not program.dtype.is_floating_point:
        raise Unsupported("on integers")
    return program.cast(x, program.dtype)


def _optional(program: Builder, x: Value | None) -> Value | None:
    return None if x is None else _floats(program, x)


@lowers(aten.linear.default)
def linear(program: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    y = matmul(program, x, program.transpose(weight) if weight.rank > 1 else weight)
    if bias is None:
        return y
    if y.operation == "linear" and bias.shape == y.shape[-1:]:
        return program.linear(y.inputs[0], y.inputs[1], _floats(program, bias))
    return pointwise.add(program, y, bias, 1)


@lowers(aten.matmul.default, aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def matmul(program: Builder, left: Value, right: Value) -> Value:
    if right.rank == 2:
        return program.linear(_floats(program, left), _floats(program, program.transpose(right)))
    left, right = _floats(program, left), _floats(program, right)
    if right.rank == 1:
        y = program.linear(left, program.reshape(right, (1, *right.shape)))
        return program.reshape(y, program.shape)
    if left.rank == 1:
        shape = (*program.shape[:-1], 1, program.shape[-1])
        row = program.reshape(left, (1, *left.shape))
        return program.reshape(
            program.add("matmul", (row, right), shape, left.dtype), program.shape
        )
    return program.add("matmul", (left, right), program.shape, left.dtype)


@lowers(aten.addmm.default, aten.baddbmm.default)
def add_product(
    program: Builder, addend: Value, left: Value, right: Value, beta: Number, alpha: Number
) -> Value:
    y = pointwise.mul(program, matmul(program, left, right), alpha)
    return y if beta == 0 else pointwise.add(program, y, addend, beta)


@lowers(aten.conv1d.default, aten.conv2d.default, aten.conv3d.default)
@lowers(aten.conv1d.padding, aten.conv2d.padding, aten.conv3d.padding)
def conv(
    program: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Value:
    if program.dtype is torch.float64:
        raise Unsupported("in float64")
    widths = {"same": None, "valid": (0,)}[padding] if isinstance(padding, str) else padding
    batch = () if x.rank == weight.rank else (1,)
    images = program.reshape(_floats(program, x), batch + x.shape)
    inputs = images, _floats(program, weight), _optional(program, bias), None
    operands = "conv", inputs, (stride, widths, dilation, groups), None
    y = program.add("conv", operands, batch + program.shape, program.dtype)
    return program.reshape(y, program.shape)


@lowers(aten.batch_norm.default)
def batch_norm(
    program: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    _momentum: Number,
    eps: Number,
) -> Value:
    if training or mean is None or variance is None:
        raise Unsupported("with the batch's own statistics")
    wide = torch.float64
    factor = program.compute("rsqrt", wide, program.compute("add", wide, variance, eps))
    factor = factor if weight is None else program.compute("mul", wide, factor, weight)
    shift = program.compute("mul", wide, mean, factor)
    offset = program.compute("sub", wide, 0 if bias is None else bias, shift)
    return program.add("scale_channels", (x, factor, offset), x.shape, x.dtype)


@lowers(aten._native_batch_norm_legit_no_training.default)
def functional_batch_norm(
    program: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: Number,
    eps: Number,
) -> list[Value | None]:
    return [batch_norm(program, x, weight, bias, mean, variance, False, momentum, eps), None, None]


def _normalize(
    program: Builder, name: str, x: Value, axes: int, eps: Number, *parameters: Value | None
) -> Value:
    """Over the last `axes`. Beside a half, the parameters may be in float32."""
    length = count_of(x.shape[-axes:])
    rows = program.reshape(x, (*x.shape[:-axes], length))
    vectors = [own and program.reshape(own, (length,)) for own in parameters]
    dtype = x.dtype
    for vector in filter(None, vectors):
        dtype = torch.promote_types(dtype, vector.dtype)
    y = program.add("call", (name, (rows, *vectors), (eps,)), rows.shape, dtype)
    return program.reshape(program.cast(y, program.dtype), x.shape)


@lowers(aten.layer_norm.default)
def layer_norm(
    program: Builder, x: Value, shape: Sizes, weight: Value | None, bias: Value | None, eps: Number
) -> Value:
    return _normalize(program, "layer_norm", x, len(shape), eps, weight, bias)


@lowers(aten.rms_norm.default)
def rms_norm(
    program: Builder, x: Value, shape: Sizes, weight: Value | None, eps: Number | None
) -> Value:
    if eps is None and x.dtype in HALVES:
        raise Unsupported("with the default eps of a half, which differs between versions")
    eps = torch.finfo(x.dtype).eps if eps is None else eps
    return _normalize(program, "rms_norm", x, len(shape), eps, weight)


@lowers(aten.group_norm.default)
def group_norm(
    program: Builder, x: Value, groups: int, weight: Value | None, bias: Value | None, eps: Number
) -> Value:
    length = plain(x.shape[1] // groups) * count_of(x.shape[2:])
    rows = program.reshape(x, (x.shape[0], groups, length))
    y = program.reshape(program.call("layer_norm", (rows, None, None), (eps,)), x.shape)
    for name, vector in (("mul", weight), ("add", bias)):
        if vector is not None:
            column = program.reshape(_floats(program, vector), x.shape[1:2] + (1,) * (x.rank - 2))
            y = program.arithmetic(name, _floats(program, y), column)
    return _floats(program, y)


@lowers(aten._weight_norm.default)
def weight_norm(program: Builder, direction: Value, scale: Value, axis: int) -> Value:
    wide = program.cast(direction, torch.promote_types(direction.dtype, torch.float32))
    # An axis of -1 stands for none.
    shape = tuple(size if i == axis else 1 for i, size in enumerate(direction.shape))
    if axis < -1:
        raise Unsupported("with a negative axis")
    total = program.call("sum_to_shape", (program.call("square", (wide,)),), (shape,), shape)
    factor = program.compute("div", wide.dtype, scale, program.call("sqrt", (total,)))
    return _floats(program, program.arithmetic("mul", wide, factor))


@lowers(aten.softmax.int, aten._softmax.default)
def softmax(program: Builder, x: Value, axis: int) -> Value:
    if not x.rank:
        raise Unsupported("of a tensor without axes")
    return program.call("softmax", (_floats(program, x),), (axis % x.rank - x.rank,))


@lowers(aten.log_softmax.int, aten._log_softmax.default)
def log_softmax(program: Builder, x: Value, axis: int) -> Value:
    if not x.rank:
        raise Unsupported("of a tensor without axes")
    return program.call("log_softmax", (_floats(program, x),), (axis % x.rank - x.rank,))


@lowers(aten.scaled_dot_product_attention.default)
def attention(
    program: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: Number,
    is_causal: bool,
    scale: Number | None,
    shares_heads: bool,
) -> Value:
    if dropout != 0:
        raise Unsupported("with dropout")
    if is_causal and mask is not None:
        raise Unsupported("with both a mask and is_causal, which only some kernels allow")
    if mask is not None and mask.dtype is not torch.bool and query.dtype is not program.dtype:
        mask = _floats(program, mask)  # as autocast does

    def broadcast(x: Value, own_axes: int) -> Value:
        return program.expand(_floats(program, x), program.shape[:-own_axes] + x.shape[-own_axes:])

    own_axes = 3 if shares_heads else 2
    inputs = broadcast(query, 2), broadcast(key, own_axes), broadcast(value, own_axes), mask
    return program.call("attention", inputs, (is_causal, scale), program.shape)


def _pool(
    program: Builder,
    name: str,
    x: Value,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
    counts_padding: bool = False,
) -> Value:
    batch = (1,) * (4 - x.rank)
    images = program.reshape(_floats(program, x), batch + x.shape)
    window = kernel, stride or kernel, padding, dilation, ceil_mode, counts_padding
    y = program.call(name, (images,), window, batch + program.shape)
    return program.reshape(y, program.shape)


@lowers(aten.max_pool2d.default)
def max_pool(
    program: Builder,
    x: Value,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Value:
    return _pool(program, "max_pool", x, kernel, stride, padding, dilation, ceil_mode)


@lowers(aten.avg_pool2d.default)
def average_pool(
    program: Builder,
    x: Value,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Value:
    if divisor is not None:
        raise Unsupported("with divisor_override")
    return _pool(
        program, "average_pool", x, kernel, stride, padding, (1,), ceil_mode, counts_padding
    )


@lowers(aten.adaptive_avg_pool2d.default, aten._adaptive_avg_pool2d.default)
def adaptive_average_pool(program: Builder, x: Value, sizes: Sequence[int]) -> Value:
    pairs = list(zip(x.shape[-2:], program.shape[-2:], strict=True))
    are_even = [sympy.Eq(length % size, 0) for length, size in pairs]
    if sympy.false in are_even:
        raise Unsupported("with windows that differ in size")
    program.assumptions += are_even
    kernel = tuple(plain(length // size) for length, size in pairs)
    return _pool(program, "average_pool", x, kernel, kernel, (0,))
