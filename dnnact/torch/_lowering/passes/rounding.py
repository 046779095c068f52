"""What else is rounded once the weights have a precision: attention, and images between layers."""

from collections import defaultdict
from collections.abc import Container, Sequence

import torch

from dnnact.torch._lowering.passes.products import WEIGHT, X, is_product
from dnnact.torch._lowering.values import Value, in_order


def _is_rounded(product: Value) -> bool:
    weight = product.inputs[WEIGHT]
    return bool(weight.kind == "packed" and weight.operands[1])


def round_attention(results: Sequence[Value]) -> None:
    """In place, wherever the queries, the keys and the values all come from rounded products."""
    values, rounded = in_order(results), set[Value]()
    for value in values:
        if is_product(value):
            comes_rounded = _is_rounded(value)
        else:
            comes_rounded = any(read in rounded for read in value.reads())
        if comes_rounded:
            rounded.add(value)
        if value.operation == "attention" and rounded.issuperset(value.inputs[:3]):
            value.operands = "rounded_attention", *value.operands[1:]


def round_images(results: Sequence[Value], layers: Container[Value]) -> None:
    """In place. `layers` are the convolutions whose modules have a precision.

    A processor with bfloat16 products rounds their images anyway. So on one, the images that only
    such layers read are stored in bfloat16, which halves their bytes and saves the conversions.
    """
    values, readers = in_order(results), defaultdict[Value, list[Value]](list)
    for value in values:
        for read in value.reads():
            readers[read].append(value)
    narrow = set[Value]()
    for value in values:
        if value not in layers or value.dtype is not torch.float32:
            continue
        are_layers = all(own in layers and own.dtype is value.dtype for own in readers[value])
        if are_layers and value not in results:
            narrow.add(value)
        if value in narrow or value.inputs[X] in narrow:
            dtypes = torch.float32, torch.bfloat16 if value in narrow else torch.float32
            value.operands = *value.operands, dtypes
