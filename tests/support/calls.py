"""What tests of many operations share."""

import functools

import numpy as np
import pytest

import dnnact
from tests.support.reference import as_float64
from tests.support.rules import DTYPES, assert_sum, tolerance

every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def passes(name):
    return getattr(dnnact, name), getattr(dnnact, name + "_backward")


def check_gradient(got, operand, dz, partial, before=None):
    assert (got.shape, got.dtype.name) == (operand.shape, operand.dtype.name)
    terms = as_float64(dz) * partial
    errors = tolerance(got.dtype) * np.abs(as_float64(dz)) * (1 + np.abs(partial))
    if before is not None:  # one more term for each sum
        old = np.zeros(terms.shape)
        placed = as_float64(before).reshape((1,) * (terms.ndim - before.ndim) + before.shape)
        old[tuple(map(slice, placed.shape))] = placed
        terms, errors = np.stack([terms, old]), np.stack([errors, 0 * old])
    assert_sum(got, terms, errors)


@functools.cache
def hard_values(dtype):
    """Every value of a half. Otherwise every binade, the busy ranges, and the kinks' neighbours."""
    if dtype.itemsize == 2:
        return np.arange(65536, dtype=np.uint16).view(dtype)
    random, info = np.random.default_rng(1), np.finfo(dtype)
    marks = np.array([0, 0.5, 1, 1.5, 2.5, 3, 6, 10, 20, 88, 89, 709, 710, info.tiny], dtype)
    sizes = [
        np.exp2(random.uniform(info.minexp - info.nmant, info.maxexp - 1e-3, 12000)),
        *(random.uniform(0, top, 4000) for top in (2, 12, 110, 800)),
        random.uniform(0, 1.5e12, 500),
        marks,
        np.nextafter(marks, dtype.type(np.inf)),
        np.nextafter(marks, dtype.type(0)),
        [info.max, 1e30, 1e-8, 2.0**info.nmant + 1, 2.0 ** (info.nmant - 1) + 0.5, np.inf, np.nan],
    ]
    positive = np.concatenate(sizes).astype(dtype)
    return random.permutation(np.concatenate([positive, -positive]))
