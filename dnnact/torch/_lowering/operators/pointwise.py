"""Operators on each element, and those that make tensors from numbers."""

import math
from collections.abc import Callable
from typing import Any

import sympy
import torch

from dnnact.torch._lowering.builder import Builder
from dnnact.torch._lowering.operators.table import aten, lowers
from dnnact.torch._lowering.values import Number, Unsupported, Value
from dnnact.torch._ops.dtypes import HALVES

Operand = Value | Number


def _common_dtype(a: Operand, b: Operand) -> torch.dtype:
    def stand_in(x: Operand) -> Any:
        if isinstance(x, Value):
            return torch.empty((1,) * min(x.rank, 1), dtype=x.dtype, device="meta")
        return (0 if x.is_integer else 0.0) if isinstance(x, sympy.Basic) else x

    return torch.result_type(stand_in(a), stand_in(b))


def _is_literal(x: Operand | None, value: float) -> bool:
    return isinstance(x, int | float) and x == value


def _combine(program: Builder, name: str, a: Operand, b: Operand) -> Value:
    """Floats go to the operation of that name, and the others to the general function."""
    dtype = program.dtype
    if not dtype.is_floating_point:
        # torch 2.6 takes integers divided by a free size for integers.
        if name == "div" or _common_dtype(a, b).is_floating_point:
            raise Unsupported("whose dtype tracing has wrong")
        return program.compute(name, dtype, program.tensor(a, dtype), program.tensor(b, dtype))
    if not isinstance(a, Value) and not isinstance(b, Value):
        a = program.tensor(a, dtype)
    a, b = (program.cast(x, dtype) if isinstance(x, Value) else x for x in (a, b))
    return program.arithmetic(name, a, b)


def _scaled(program: Builder, x: Operand, alpha: Number) -> Operand:
    if alpha == 1:
        return x
    return _combine(program, "mul", x, alpha) if isinstance(x, Value) else x * alpha


@lowers(aten.add.Tensor, aten.add.Scalar)
def add(program: Builder, x: Operand, y: Operand, alpha: Number) -> Value:
    if isinstance(x, Value) and _is_literal(y, 0) and not program.dtype.is_floating_point:
        return program.cast(x, program.dtype)
    return _combine(program, "add", x, _scaled(program, y, alpha))


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def sub(program: Builder, x: Operand, y: Operand, alpha: Number) -> Value:
    return _combine(program, "sub", x, _scaled(program, y, alpha))


@lowers(aten.rsub.Tensor, aten.rsub.Scalar)
def reversed_sub(program: Builder, x: Value, y: Operand, alpha: Number) -> Value:
    return sub(program, y, x, alpha)


@lowers(aten.mul.Tensor, aten.mul.Scalar)
def mul(program: Builder, x: Operand, y: Operand) -> Value:
    if isinstance(x, Value) and _is_literal(y, 1):
        return program.cast(x, program.dtype)
    return _combine(program, "mul", x, y)


@lowers(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
def div(program: Builder, x: Operand, y: Operand, rounding: str | None = None) -> Value:
    dtype = program.dtype
    if rounding is None:
        return _combine(program, "div", x, y)
    if rounding == "trunc" and dtype.is_floating_point:
        return program.compute("trunc", dtype, _combine(program, "div", x, y))
    name = "floor_divide" if rounding == "floor" else "trunc_divide"
    return program.compute(name, dtype, program.tensor(x, dtype), program.tensor(y, dtype))


@lowers(aten.minimum.default, aten.min.other)
def minimum(program: Builder, x: Value, y: Operand) -> Value:
    return _combine(program, "minimum", x, y)


@lowers(aten.maximum.default, aten.max.other)
def maximum(program: Builder, x: Value, y: Operand) -> Value:
    return _combine(program, "maximum", x, y)


@lowers(aten.clamp.default, aten.clamp.Tensor, aten.clip.default, aten.hardtanh.default)
def clamp(program: Builder, x: Value, least: Operand | None, most: Operand | None) -> Value:
    x = program.cast(x, program.dtype)
    low, high = -math.inf if least is None else least, math.inf if most is None else most
    are_numbers = isinstance(low, int | float) and isinstance(high, int | float)
    if program.dtype.is_floating_point and are_numbers and low <= high:  # type: ignore[operator]
        return program.call("clip", (x,), (float(low), float(high)))  # type: ignore[arg-type]
    x = x if least is None else maximum(program, x, least)
    return x if most is None else minimum(program, x, most)


@lowers(aten.clamp_min.default)
def clamp_below(program: Builder, x: Value, least: Number) -> Value:
    return clamp(program, x, least, None)


@lowers(aten.neg.default)
def negate(program: Builder, x: Value) -> Value:
    return _combine(program, "mul", x, -1)


@lowers(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(program: Builder, x: Operand, exponent: Operand) -> Value:
    dtype = program.dtype
    x = program.tensor(x, dtype)
    if dtype.is_floating_point and _is_literal(exponent, 2):
        return program.call("square", (x,))
    if dtype.is_floating_point and _is_literal(exponent, 3):
        return program.call("pow", (x,), (3.0,))
    exponent = program.cast(exponent, dtype) if isinstance(exponent, Value) else exponent
    return program.compute("pow", dtype, x, exponent)


@lowers(aten.square.default)
def square(program: Builder, x: Value) -> Value:
    return power(program, x, 2)


@lowers(aten.where.self, aten.where.ScalarOther, aten.where.ScalarSelf, aten.where.Scalar)
def where(program: Builder, condition: Value, x: Operand, y: Operand) -> Value:
    dtype = program.dtype
    x, y = (program.cast(own, dtype) if isinstance(own, Value) else own for own in (x, y))
    return program.compute("where", dtype, condition, x, y)


@lowers(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(program: Builder, x: Value, mask: Value, value: Operand) -> Value:
    return where(program, mask, value, x)


@lowers(aten.bitwise_not.default)
def invert(program: Builder, x: Value) -> Value:
    return program.compute("xor", x.dtype, x, 1 if x.dtype is torch.bool else -1)


@lowers(aten.logical_not.default)
def logical_not(program: Builder, x: Value) -> Value:
    return program.compute("eq", torch.bool, x, 0)


@lowers(aten.isnan.default)
def is_nan(program: Builder, x: Value) -> Value:
    return program.compute("ne", torch.bool, x, x)


def _comparison(function: str, is_swapped: bool) -> Callable[..., Value]:
    def compare(program: Builder, x: Value, y: Operand) -> Value:
        dtype = _common_dtype(x, y)
        # An integer keeps all its bits, and a float is first rounded as PyTorch rounds it.
        other = y if isinstance(y, int) and dtype is torch.int64 else program.tensor(y, dtype)
        operands = [program.cast(x, dtype), other]
        return program.compute(function, torch.bool, *operands[:: -1 if is_swapped else 1])

    return compare


for _packet, _function, _is_swapped in [
    *((getattr(aten, name), name, False) for name in ("eq", "ne", "lt", "le")),
    (aten.gt, "lt", True),
    (aten.ge, "le", True),
]:
    lowers(_packet.Tensor, _packet.Scalar)(_comparison(_function, _is_swapped))


def _general(function: str) -> Callable[..., Value]:
    def compute(program: Builder, x: Value, y: Operand | None = None) -> Value:
        operands = [program.tensor(own, program.dtype) for own in (x, y) if own is not None]
        return program.compute(function, program.dtype, *operands)

    return compute


# The general `log` is correctly rounded. Models truncate its results to positions in tables.
for _function in (
    *("sign", "floor", "ceil", "trunc", "round", "sin", "cos", "erf", "rsqrt", "floor_divide"),
    *("log", "log2", "log10", "log1p", "expm1"),
):
    lowers(getattr(aten, _function).default)(_general(_function))
for _function in ("remainder", "fmod"):
    lowers(getattr(aten, _function).Tensor, getattr(aten, _function).Scalar)(_general(_function))
for _function in ("and", "or", "xor"):
    lowers(getattr(aten, f"logical_{_function}").default)(_general(_function))
    for _packet in (getattr(aten, f"__{_function}__"), getattr(aten, f"bitwise_{_function}")):
        lowers(_packet.Tensor, _packet.Scalar)(_general(_function))


@lowers(aten.abs.default)
def magnitude(program: Builder, x: Value) -> Value:
    if x.dtype.is_floating_point:
        return program.call("abs", (x,))
    return program.compute("abs", x.dtype, x)


def _activate(program: Builder, x: Value, name: str, *parameters: Number) -> Value:
    if not program.dtype.is_floating_point:
        raise Unsupported("on integers")
    return program.call(name, (program.cast(x, program.dtype),), parameters)


def _activation(name: str, *parameters: float) -> Callable[..., Value]:
    def activate(program: Builder, x: Value) -> Value:
        return _activate(program, x, name, *parameters)

    return activate


for _function in (
    *("relu", "relu6", "selu", "mish", "sigmoid", "log_sigmoid", "tanh", "hardswish"),
    *("exp", "sqrt", "reciprocal"),
):
    lowers(getattr(aten, _function).default)(_activation(_function))
lowers(aten.silu.default)(_activation("silu", 1.0))
lowers(aten.hardsigmoid.default)(_activation("hardsigmoid", 1 / 6, 0.5))


@lowers(aten.gelu.default)
def gelu(program: Builder, x: Value, approximate: str) -> Value:
    return _activate(program, x, "gelu", int(approximate == "tanh"))


@lowers(aten.leaky_relu.default)
def leaky_relu(program: Builder, x: Value, slope: Number) -> Value:
    return _activate(program, x, "leaky_relu", slope)


@lowers(aten.celu.default)
def celu(program: Builder, x: Value, alpha: Number) -> Value:
    return _activate(program, x, "celu", alpha)


@lowers(aten.elu.default)
def elu(program: Builder, x: Value, alpha: Number, scale: Number, input_scale: Number) -> Value:
    if input_scale != 1:
        raise Unsupported("with an input_scale")
    return mul(program, _activate(program, x, "elu", alpha), scale)


@lowers(aten.softplus.default)
def softplus(program: Builder, x: Value, beta: float, threshold: float) -> Value:
    # dnnact has no threshold, so it must lie below rounding.
    if threshold < (37 if x.dtype is torch.float64 else 17) or beta <= 0:
        raise Unsupported("with a low threshold")
    return _activate(program, x, "softplus", beta)


@lowers(aten.prelu.default)
def prelu(program: Builder, x: Value, weight: Value) -> Value:
    x, weight = program.cast(x, program.dtype), program.cast(weight, program.dtype)
    return program.call("prelu", (x, weight if x.rank else program.reshape(weight, ())), (1,))


def _filled(program: Builder, value: Operand) -> Value:
    return program.expand(program.tensor(value, program.dtype), program.shape)


@lowers(aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default, aten.zero.default)
@lowers(aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default)
def zeros(program: Builder) -> Value:
    return _filled(program, 0)


@lowers(aten.ones.default, aten.ones_like.default, aten.new_ones.default)
def ones(program: Builder) -> Value:
    return _filled(program, 1)


@lowers(aten.scalar_tensor.default)
def scalar(program: Builder, value: Number) -> Value:
    return _filled(program, value)


@lowers(aten.full.default, aten.full_like.default, aten.fill.Scalar, aten.fill.Tensor)
def full(program: Builder, _: object, value: Operand) -> Value:
    return _filled(program, value)


@lowers(aten.new_full.default)
def new_full(program: Builder, _: Value, _sizes: object, value: Number) -> Value:
    return _filled(program, value)


@lowers(aten.arange.default)
def arange(program: Builder) -> Value:
    return program.cast(program.arange(program.shape[0]), program.dtype)


@lowers(aten.arange.start)
def arange_from(program: Builder, start: Number) -> Value:
    return arange_in_steps(program, start, None, 1)


@lowers(aten.arange.start_step)
def arange_in_steps(program: Builder, start: Number, _: Number | None, step: Number) -> Value:
    is_real = program.dtype.is_floating_point
    if program.dtype in HALVES or (not is_real and float in (type(start), type(step))):
        raise Unsupported("in halves, or with steps that its dtype cannot hold")
    wide = torch.float64 if is_real else torch.int64
    steps = program.compute("mul", wide, program.arange(program.shape[0]), step)
    return program.compute("add", program.dtype, steps, start)
