"""`linear` in float64, and the bounds of docs/backends.md on its error.

einsum's own loops are used, since a BLAS would wake threads that spin into the next timing.
"""

import numpy as np

from tests.support import reference
from tests.support.reference import as_float64
from tests.support.rules import assert_within, tolerance

# Of a large product, only about this many multiply-adds are checked.
_MOST_TERMS = 30_000_000


def _sampled(count, cost):
    return slice(None, None, max(1, count * cost // _MOST_TERMS))


def _times(left, right, wide=False):
    """left @ right.T, and the sum of its terms' sizes."""
    with np.errstate(all="ignore"):
        pairs = (left, right), (np.abs(left), np.abs(right))
        dtype = np.longdouble if wide else np.float64
        return [as_float64(np.einsum("mk,nk->mn", *pair, dtype=dtype)) for pair in pairs]


def _rows(array):
    array = as_float64(array)
    return array.reshape(int(np.prod(array.shape[:-1])), array.shape[-1])


def _per_size(dtype, terms, backend):
    if np.dtype(dtype).itemsize == 8:
        return 1e-13
    return (terms + 2) * 2.0**-24 if backend == "onednn" else 2e-5


def _argument(x, weight, bias, residual, rows=slice(None)):
    z, sizes = _times(_rows(x)[rows], as_float64(weight), 8 in (x.itemsize, weight.itemsize))
    for addend in (bias, None if residual is None else _rows(residual)[rows]):
        if addend is not None:
            z, sizes = z + as_float64(addend), sizes + np.abs(as_float64(addend))
    return z, sizes


def check_forward(
    got, x, weight, bias=None, activation=None, residual=None, backend=None, **params
):
    got = np.asarray(got)
    assert got.shape == (*x.shape[:-1], weight.shape[0])
    rows = _sampled(len(_rows(x)), weight.size)
    exact, sizes = _argument(x, weight, bias, residual, rows)
    allowed = _per_size(got.dtype, x.shape[-1], backend) * sizes
    if activation is not None:
        # The function may move as far as it does between the ends of the argument's error.
        ends = [
            reference.activation(activation, exact + d, **params)[0] for d in (allowed, -allowed)
        ]
        exact = reference.activation(activation, exact, **params)[0]
        with np.errstate(invalid="ignore"):
            allowed = np.fmax(*np.abs(ends - exact)) + tolerance(got.dtype) * (1 + np.abs(exact))
    assert_within(got.reshape(len(_rows(x)), weight.shape[0])[rows], exact, allowed)


def check_backward(
    got, dy, x, weight, bias=None, activation=None, residual=None, backend=None, before=(None,) * 4
):
    """A gradient that is None is passed over. `activation` has a slope that changes gently."""
    dz, unsure = _rows(dy), np.zeros(_rows(dy).shape)
    wide = any(a is not None and a.dtype.itemsize == 8 for a in (x, weight, bias, residual))
    compute = np.float64 if wide else np.float32
    if activation is not None:
        z, sizes = _argument(x, weight, bias, residual)
        error = _per_size(compute, x.shape[-1], backend) * sizes + 3 * tolerance(np.dtype(compute))
        dz, unsure = dz * reference.activation(activation, z)[1], np.abs(dz) * error
    factors = [
        (dz, unsure, as_float64(weight).T),
        (dz.T, unsure.T, _rows(x).T),
        (dz.T, unsure.T, np.ones((1, len(dz)))),
        (dz.reshape(-1, 1), unsure.reshape(-1, 1), np.ones((1, 1))),
    ]
    operands = x, weight, bias, residual
    for gradient, operand, old, (left, slack, right) in zip(
        got, operands, before, factors, strict=True
    ):
        if gradient is None:
            continue
        gradient = np.asarray(gradient)
        assert (gradient.shape, gradient.dtype.name) == (operand.shape, operand.dtype.name)
        shape, rows = (len(left), len(right)), _sampled(len(left), right.size)
        exact, sizes = _times(left[rows], right, wide)
        if old is not None:
            old = as_float64(old).reshape(shape)[rows]
            exact, sizes = exact + old, sizes + np.abs(old)
        allowed = (
            _per_size(compute, right.shape[1], backend) * sizes + _times(slack[rows], right)[1]
        )
        if gradient.dtype.itemsize == 4:  # of a float64 sum
            allowed += np.abs(exact) * 2.0**-24
        assert_within(gradient.reshape(shape)[rows], exact, allowed)
