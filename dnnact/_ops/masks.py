"""A bool operand of a two-input operation, which counts as 0 and 1 beside a float one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnact._interop import as_numpy, library_of
from dnnact._ops.traits import TRAITS
from dnnact._types import Array

TWO_INPUT = {name for name, traits in TRAITS.items() if traits["optional"] == (False, False)}


def _as_array(value: Array) -> Array:
    is_read = isinstance(value, list | tuple) or hasattr(type(value), "__array__")
    try:
        return as_numpy(value) if is_read and not library_of(value) else value
    except (TypeError, ValueError):  # the call itself says why
        return value


def is_mask(value: Array) -> bool:
    dtype = getattr(_as_array(value), "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.kind == "b"
    return dtype is not None and str(dtype) == "torch.bool"


def as_floats(name: str, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
    """The very same tuple, unless it is a mask and a float operand."""
    if name not in TWO_INPUT or is_mask(inputs[0]) == is_mask(inputs[1]):
        return inputs
    order = 1 if is_mask(inputs[0]) else -1
    mask, other = map(_as_array, inputs[::order])
    if type(other) is float:
        return (mask * 1.0, other)[::order]
    is_float = "float" in str(getattr(other, "dtype", ""))
    convert = getattr(mask, "astype", None) or getattr(mask, "to", None)
    if not (is_float and convert and library_of(mask) is library_of(other)):
        return inputs
    return (convert(other.dtype), other)[::order]


def without_masks(needs: Any, masks: Sequence[bool]) -> Any:
    if not isinstance(needs, tuple | list) or len(needs) != len(masks):
        return needs
    return tuple([False if mask else need for need, mask in zip(needs, masks, strict=True)])
