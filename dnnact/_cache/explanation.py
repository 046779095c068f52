"""What would run a call, and why."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnact import _core
from dnnact._cache.records import CacheEntry
from dnnact._dtypes import numpy_dtype
from dnnact._errors import describe, suggestion
from dnnact._ops.binding import bind, unmasked
from dnnact._ops.traits import name_of
from dnnact._types import Op

DTYPES = ("float32", "float64", "float16", "bfloat16")


def _stand_ins(shapes: Any, dtype: Any) -> list[Any]:
    """Arrays that take no memory."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in DTYPES:
        raise ValueError(
            f"explain: dtype must be one of {', '.join(DTYPES)}, got {describe(dtype)}"
            + suggestion(name, DTYPES)
        )
    try:
        is_one = all(isinstance(size, numbers.Integral) for size in shapes)
        zero = np.zeros((), numpy_dtype(name))
        return [
            s if s is None else np.broadcast_to(zero, s) for s in ([shapes] if is_one else shapes)
        ]
    except (TypeError, ValueError):
        raise ValueError(
            f"explain: shapes must be a shape, or one for each input, got {describe(shapes)}"
        ) from None


def explain(
    op: Op,
    *inputs: Any,
    shapes: Sequence[int] | Sequence[Sequence[int] | None] | None = None,
    dtype: Any = None,
    **params: Any,
) -> CacheEntry:
    """The entry that a call would use. Nothing runs, and nothing is counted or stored.

    Args:
        op: A function of dnnact, or its name.
        *inputs: The call's positional arguments.
        shapes: In place of its arrays: one shape, or a list with a shape or None for each.
        dtype: Theirs, float32 by default.
        **params: The call's keywords.

    Example:
        >>> dnnact.explain("linear", shapes=[(8, 768), (3072, 768)], activation="gelu").backend
        'simd'
    """
    name = name_of(op, "explain")
    if shapes is not None:
        inputs = (*_stand_ins(shapes, "float32" if dtype is None else dtype), *inputs)
    elif dtype is not None:
        raise TypeError("explain: dtype goes with shapes; an array has its own")
    call = unmasked(bind(name, inputs, params))
    return CacheEntry._of(_core.plan(*call, params.get("backend")).describe())
