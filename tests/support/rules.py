"""The accuracy rules of docs/backends.md, as assertions."""

import ml_dtypes
import numpy as np

from tests.support import reference
from tests.support.reference import as_float64

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
DTYPES = [np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.float16), BFLOAT16]


def tolerance(dtype):
    return 1e-13 if dtype.itemsize == 8 else 4e-6


def _rounding(exact, dtype):
    info = ml_dtypes.finfo(dtype)
    return np.maximum(np.abs(exact) * float(info.eps), float(info.smallest_subnormal)) / 2


def assert_within(got, exact, allowed, inputs=None):
    """|got - exact| <= allowed, plus a half's one rounding. Overflow and NaN must agree."""
    dtype, got = np.asarray(got).dtype, as_float64(got)
    assert got.shape == exact.shape
    with np.errstate(all="ignore"):
        if dtype.itemsize == 2:
            allowed = allowed + _rounding(np.abs(exact) + allowed, dtype)
        largest = float(ml_dtypes.finfo(dtype).max)
        overflowed = np.isinf(got) & (np.sign(got) * exact + allowed >= largest)
        close = np.where(np.isfinite(exact), np.abs(got - exact) <= allowed, got == exact)
    wrong = ~(close | overflowed | (np.isnan(got) & np.isnan(exact)))
    if wrong.any():
        at = "" if inputs is None else f" at {as_float64(inputs)[wrong][:5]}"
        raise AssertionError(
            f"{wrong.sum()} wrong{at}: got {got[wrong][:5]}, expected {exact[wrong][:5]}"
        )


def assert_elementwise(got, exact, inputs=None):
    """Rules 1 and 2."""
    with np.errstate(invalid="ignore"):
        allowed = tolerance(np.asarray(got).dtype) * (1 + np.abs(exact))
    assert_within(got, exact, allowed, inputs)


def assert_tail(got, exact, inputs=None):
    """Rule 3."""
    kept = np.abs(exact) >= 1e-30
    assert_within(
        got[kept], exact[kept], 5e-5 * np.abs(exact[kept]), None if inputs is None else inputs[kept]
    )


def assert_sum(got, terms, term_errors=0.0):
    """Rule 4. `term_errors` is what rule 1 allows each term, where the terms are not exact."""
    got = np.asarray(got)
    allowed = (1e-14 if got.dtype.itemsize == 8 else 2e-6) * np.abs(terms) + term_errors
    assert_within(got, reference.sum_to(terms, got.shape), reference.sum_to(allowed, got.shape))


def assert_same_bits(a, b):
    """Rule 5. It promises nothing about the sign of a zero or the payload of a NaN."""
    assert np.asarray(a).dtype.name == np.asarray(b).dtype.name
    np.testing.assert_array_equal(as_float64(a), as_float64(b), strict=True)


def normal(shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)
