"""Decides which weights are packed, and at which precision."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import sympy
import torch

from dnnact._types import Rounding
from dnnact.torch._lowering.builder import Builder, count_of
from dnnact.torch._lowering.passes import rounding
from dnnact.torch._lowering.passes.products import BIAS, WEIGHT, X, changed, is_product
from dnnact.torch._lowering.values import Size, Value, in_order
from dnnact.torch._ops import frozen
from dnnact.torch._ops.dtypes import HALVES
from dnnact.torch._ops.frozen import Freeze

_SMALLEST_ROUNDED_TABLE = 2**14
_TABLE_BLOCK = 64


class Policy(NamedTuple):
    # For few rows, a matrix without a precision is used as it is.
    has_many_rows: bool
    # Whether a convolution's weight is rounded under a precision.
    rounds_filters: bool


def _has_symbols(value: Value) -> bool:
    items = (own for x in value.operands for own in (x if type(x) is tuple else (x,)))
    return not value.is_static or any(isinstance(item, sympy.Basic) for item in items)


def find_lasting(values: Sequence[Value]) -> dict[Value, Freeze | None]:
    """The values that can be kept from call to call, each with the most exact setting of the frozen
    weights that it is made from. None stands for one that is made from vectors alone."""
    found: dict[Value, Freeze | None] = {}
    for value in values:
        if value.kind == "source":
            source = value.operands[0]
            # Any change to a vector is noticed, but not to a larger tensor.
            if source.is_lasting and value.is_static and (source.freeze or value.rank < 2):
                found[value] = source.freeze or None
        elif all(read in found for read in value.reads()) and not _has_symbols(value):
            settings = [own for read in value.reads() if (own := found[read])]
            found[value] = min(settings, key=frozen.MOST_EXACT_FIRST.index, default=None)
    return found


def _precision(product: Value, freeze: Freeze, policy: Policy) -> Rounding | None:
    weight = product.inputs[WEIGHT]
    if weight.dtype is torch.float64:
        return None
    autocast = weight.dtype if weight.kind == "cast" else None
    return frozen.precision_for(freeze, weight.shape, autocast, policy.rounds_filters)


def _is_narrowed(product: Value) -> bool:
    """Whether autocast rounds its weight in each call."""
    weight = product.inputs[WEIGHT]
    is_cast = product.kind == "call" and weight.kind == "cast" and weight.dtype in HALVES
    return is_cast and weight.operands[0].dtype is torch.float32


def deciding_rows(results: Sequence[Value]) -> Size | None:
    """The rows of the first product that is made in another way for many rows than for few."""
    values = in_order(results)
    lasting, policy = find_lasting(values), Policy(True, False)
    for value in values:
        if value.kind == "call" and is_product(value):
            freeze = lasting.get(value.inputs[WEIGHT])
            if not _precision(value, freeze, policy) if freeze else _is_narrowed(value):
                return count_of(value.shape[:-1])
    return None


def _with_wide_weight(program: Builder, product: Value) -> Value:
    """A few rows take less time than a cast of the weight would."""
    wide = changed(product, {WEIGHT: product.inputs[WEIGHT].operands[0]})
    return program.cast(dataclasses.replace(wide, dtype=torch.float32), product.dtype)


def _merge(program: Builder, products: Sequence[Value]) -> Value:
    """Products of one x become one, so x is converted only once."""
    weights = [product.inputs[WEIGHT] for product in products]
    biases = [product.inputs[BIAS] for product in products]
    zero = program.tensor(0, weights[0].dtype)
    filled = [b or program.expand(zero, w.shape[:1]) for w, b in zip(weights, biases, strict=True)]
    bias = program.cat(filled, 0) if any(biases) else None
    together = program.linear(products[0].inputs[X], program.cat(weights, 0), bias)
    together.owners = tuple(owner for product in products for owner in product.owners)
    start = 0
    for product in products:
        product.become(program.narrow(together, -1, start, product.shape[-1]))
        product.owners, start = (), start + product.shape[-1]
    return together


def pack_weights(results: Sequence[Value], policy: Policy) -> None:
    """In place. Each such weight becomes the operand of a `packed`, beside its precision."""
    values, program = in_order(results), Builder()
    lasting = find_lasting(values)
    layers = {
        value
        for value in values
        if value.kind == "conv" and isinstance(lasting.get(value.inputs[WEIGHT]), str)
    }
    groups: defaultdict[object, list[tuple[Value, Rounding | None]]] = defaultdict(list)
    for value in values:
        if not is_product(value) or 0 in value.inputs[WEIGHT].shape:
            continue
        x, weight, bias, residual = value.inputs
        freeze = lasting.get(weight)
        precision = _precision(value, freeze, policy) if freeze else None
        if not (precision or (freeze and (value.kind == "conv" or policy.has_many_rows))):
            if _is_narrowed(value) and not policy.has_many_rows:
                program.position = value.position
                value.become(_with_wide_weight(program, value))
            continue
        is_bare = value.operation == "linear" and not residual and (not bias or bias in lasting)
        groups[(x, precision) if is_bare else value].append((value, precision))
    for group in groups.values():
        product, precision = group[0]
        program.position = product.position
        if len(group) > 1:
            product = _merge(program, [own for own, _ in group])
        weight = product.inputs[WEIGHT]
        packed = program.add("packed", (weight, precision), weight.shape, weight.dtype)
        product.become(changed(product, {WEIGHT: packed}))
    rounding.round_attention(results)
    if policy.rounds_filters:
        rounding.round_images(results, layers)


def _in_int8(program: Builder, table: Value, indices: Value) -> Value:
    """Each block of a row has a scale of its own."""
    rows, length = table.shape
    block = length if length % _TABLE_BLOCK else _TABLE_BLOCK
    blocks = program.reshape(program.cast(table, torch.float32), (rows, length // block, block))
    sizes = "max", program.call("abs", (blocks,)), torch.float32
    largest = program.add("reduce", sizes, (rows, length // block, 1), torch.float32)
    least = torch.finfo(torch.float32).tiny
    scales = program.arithmetic("maximum", program.arithmetic("div", largest, 127), least)
    codes = program.compute("round", torch.int8, program.arithmetic("div", blocks, scales))
    found = [program.index(own, [indices], counts_from_end=False) for own in (codes, scales)]
    values = program.arithmetic("mul", program.cast(found[0], torch.float32), found[1])
    return program.reshape(values, (*indices.shape, length))


def round_tables(results: Sequence[Value]) -> None:
    """In place. Each large embedding table gets its precision, once what is lasting is computed."""
    values, program = in_order(results), Builder()
    lasting = find_lasting(values)
    for value in values:
        if value.kind != "index" or value in lasting:
            continue
        table, (indices, *others), counts_from_end = value.operands
        is_embedding = table.rank == 2 and not others and not counts_from_end
        precision = lasting.get(table)
        if not is_embedding or not isinstance(precision, str) or table.dtype is torch.float64:
            continue
        if not table.dtype.is_floating_point or count_of(table.shape) < _SMALLEST_ROUNDED_TABLE:
            continue
        program.position = value.position
        if precision == "int8":
            value.become(program.cast(_in_int8(program, table, indices), value.dtype))
        elif table.dtype is torch.float32:
            rounded = program.index(program.cast(table, torch.bfloat16), [indices], False)
            value.become(program.cast(rounded, value.dtype))
