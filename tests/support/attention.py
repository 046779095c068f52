"""Attention in float64, written out in NumPy."""

import numpy as np

from tests.support.rules import normal

# What rounding the result may add, relative to the largest value.
_ROUNDING = {"float64": 1e-13, "float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}


def reference(query, key, value, mask=None, causal=False, scale=None):
    query, key, value = (np.asarray(x).astype(np.float64) for x in (query, key, value))
    if query.ndim > 2 and key.shape[-3]:
        key, value = (x.repeat(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else scale
    scores = query @ key.swapaxes(-1, -2) * scale
    if mask is not None:
        mask = np.asarray(mask)
        scores = (
            np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(float)
        )
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    odds = np.exp(scores - np.where(np.isneginf(peak), 0, peak))
    total = odds.sum(-1, keepdims=True)
    return odds @ value / np.where(total == 0, 1, total)


def check(got, query, key, value, *args, **kwargs):
    expected = reference(query, key, value, *args, **kwargs)
    assert (got.shape, got.dtype.name) == (expected.shape, query.dtype.name)
    bound = _ROUNDING[got.dtype.name] * np.abs(np.asarray(value).astype(float)).max(initial=0)
    np.testing.assert_allclose(np.asarray(got).astype(float), expected, rtol=0, atol=bound)


def operands(batch, heads, key_heads, queries, keys, depth, dtype="float32"):
    shapes = (heads, queries), (key_heads, keys), (key_heads, keys)
    return [normal((batch, *shape, depth), seed=i).astype(dtype) for i, shape in enumerate(shapes)]
