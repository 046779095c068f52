"""What a product or a convolution can do in its own call."""

import dataclasses
from collections import Counter
from typing import Any

import torch

from dnnact._ops.traits import OPERATIONS
from dnnact.torch._lowering.builder import Builder
from dnnact.torch._lowering.values import Value

# Among a product's inputs, and among a convolution's parameters.
X, WEIGHT, BIAS, RESIDUAL = range(4)
_PADDING = 1


def is_product(value: Value) -> bool:
    return (value.operation or "").partition(":")[0] in ("linear", "conv")


def _is_open(value: Any, readers: Counter[Value]) -> bool:
    """Whether it is a product that may still take in its one reader."""
    is_plain = isinstance(value, Value) and value.operation in ("linear", "conv")
    return is_plain and readers[value] == 1 and (value.kind != "conv" or not value.operands[3])


def changed(value: Value, inputs: dict[int, Value]) -> Value:
    """The call, with some other inputs."""
    name, given, *others = value.operands
    replaced = tuple(inputs.get(place, own) for place, own in enumerate(given))
    return dataclasses.replace(value, operands=(name, replaced, *others))


def _along_first_axis(program: Builder, vector: Value, rank: int) -> Value:
    return program.reshape(vector, vector.shape + (1,) * (rank - 1))


def fold_into_convolution(program: Builder, value: Value, readers: Counter[Value]) -> Value | None:
    """The zeros that are put around its images, or the batch norm that follows it."""
    if value.kind == "scale_channels" and _is_open(conv := value.operands[0], readers):
        return _with_norm(program, conv, *value.operands[1:]) if conv.kind == "conv" else None
    if value.kind != "conv" or (pad := value.inputs[X]).kind != "pad":
        return None
    x, widths, mode, filling = pad.operands
    is_even = widths[:4] == (0,) * 4 and widths[::2] == widths[1::2]
    are_zeros = mode == "constant" and filling == 0 and all(type(own) is int for own in widths)
    if not (is_even and are_zeros and set(value.parameters[_PADDING] or [None]) == {0}):
        return None
    # An image may be empty until it is padded.
    if any(size == 0 for size in x.shape):
        return None
    parameters = list(value.parameters)
    parameters[_PADDING] = widths[4::2]
    operands = "conv", (x, *value.inputs[1:]), tuple(parameters), None
    return dataclasses.replace(value, operands=operands)


def _with_norm(program: Builder, conv: Value, factor: Value, offset: Value) -> Value:
    """It is folded in float32, and only the weight is rounded. Rounding the offset to a half would
    double ResNet-50's error."""
    weight, bias = conv.inputs[WEIGHT], conv.inputs[BIAS]
    if weight.kind == "cast":  # autocast's
        weight = weight.operands[0]
    column = _along_first_axis(program, program.cast(factor, torch.float32), weight.rank)
    scaled = program.arithmetic("mul", program.cast(weight, torch.float32), column)
    if bias is not None:
        bias = bias.operands[0] if bias.kind == "cast" else bias
        shift = program.compute("mul", torch.float64, bias, factor)
        offset = program.compute("add", torch.float64, offset, shift)
    folded = {WEIGHT: program.cast(scaled, conv.dtype), BIAS: program.cast(offset, torch.float32)}
    return changed(conv, folded)


def spell_out_scaling(program: Builder, value: Value, _: Counter[Value]) -> Value | None:
    """Of a batch norm that no convolution has taken."""
    if value.kind != "scale_channels":
        return None
    x, *vectors = value.operands
    wide = torch.promote_types(x.dtype, torch.float32)
    factor, offset = (
        _along_first_axis(program, program.cast(v, wide), x.rank - 1) for v in vectors
    )
    scaled = program.arithmetic("mul", program.cast(x, wide), factor)
    return program.cast(program.arithmetic("add", scaled, offset), x.dtype)


def move_reshape(program: Builder, value: Value, readers: Counter[Value]) -> Value | None:
    """A reshape of a product's rows goes before it, so that it hides nothing that follows."""
    if value.kind != "reshape" or not value.rank:
        return None
    source = value.operands[0]
    if readers[source] == 1 and source.operation == "add":
        source = absorb_addend(program, source, readers)
    elif not _is_open(source, readers):
        return None
    if not source or source.operation != "linear" or source.inputs[RESIDUAL]:
        return None
    if source.shape[-1] != value.shape[-1]:
        return None
    x = source.inputs[X]
    rows = program.reshape(x, (*value.shape[:-1], x.shape[-1]))
    return dataclasses.replace(changed(source, {X: rows}), shape=value.shape)


def find_gate(program: Builder, value: Value, readers: Counter[Value]) -> Value | None:
    """activation(gate) * up is one pass, and its two products may be one call."""
    if value.operation != "mul" or not all(isinstance(own, Value) for own in value.inputs):
        return None
    for activated, up in (value.inputs, value.inputs[::-1]):
        name = f"gated_activation:{activated.operation}"
        if name in OPERATIONS and readers[activated] == 1 and activated.shape == up.shape:
            return program.call(name, (activated.inputs[0], up), activated.parameters)
    return None


def absorb_addend(_: Builder, value: Value, readers: Counter[Value]) -> Value | None:
    if value.operation != "add":
        return None
    # The later of two products takes the other, so that neither is put off.
    pairs = [value.inputs, value.inputs[::-1]]
    for product, addend in sorted(pairs, key=lambda pair: -getattr(pair[0], "position", 0)):
        if not (_is_open(product, readers) and isinstance(addend, Value)):
            continue
        is_bias = product.kind == "call" and addend.shape == product.shape[-1:]
        if is_bias and product.inputs[BIAS] is None:
            return changed(product, {BIAS: addend})
        if addend.shape == product.shape and product.inputs[RESIDUAL] is None:
            return changed(product, {RESIDUAL: addend})
    return None


def absorb_activation(_: Builder, value: Value, readers: Counter[Value]) -> Value | None:
    if f"linear:{value.operation}" not in OPERATIONS:
        return None
    product: Value = value.inputs[0]
    if not _is_open(product, readers):
        return None
    name, inputs, parameters, *others = product.operands
    operands = f"{name}:{value.operation}", inputs, value.parameters + parameters, *others
    return dataclasses.replace(product, operands=operands)


def absorb_padding(_: Builder, value: Value, readers: Counter[Value]) -> Value | None:
    """A convolution writes between the edges of the zeros that follow it, which saves a copy."""
    if value.kind != "pad":
        return None
    conv: Value = value.operands[0]
    widths, mode, filling = value.operands[1:]
    is_free = conv.kind == "conv" and readers[conv] == 1 and not conv.operands[3]
    if not is_free or mode != "constant" or repr(filling) not in ("0", "0.0") or any(widths[:4]):
        return None
    return dataclasses.replace(conv, operands=(*conv.operands[:3], widths))
