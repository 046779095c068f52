"""Scaled dot-product attention."""

import numpy as _np

from dnnact import _types as _t
from dnnact._ops.dispatch import forward as _forward
from dnnact._ops.signatures import complete as _complete


def attention(
    query: _t.Like[_t.T],
    key: _t.Array,
    value: _t.Array,
    mask: _t.Array | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """softmax(query @ key.mT * scale + mask) @ value. A query that sees no key gives zeros.

    Example:
        >>> dnnact.attention([[1], [1]], [[0], [0]], [[2], [4]], causal=True)
        array([[2.],
               [3.]])
    """
    if isinstance(
        mask, list | tuple | int
    ):  # as floats, a tokenizer's ones and zeros would be added
        mask = _np.asarray(mask)
    return _forward("attention", (query, key, value, mask), (causal, scale), out, backend)


_complete(
    globals(), scale="What the scores are multiplied by. None is 1 / sqrt(the length of a key)."
)
