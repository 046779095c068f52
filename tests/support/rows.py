"""The row operations in extended precision, whose range holds any float64 square."""

import numpy as np

from tests.support.reference import as_float64
from tests.support.rules import assert_within, tolerance

# The inputs that each takes after x.
PARAMETERS = {"softmax": 0, "log_softmax": 0, "layer_norm": 2, "rms_norm": 1}
_EPS = {"layer_norm": 1e-5, "rms_norm": 1e-6}


def _wide(array, absent=None):
    if array is None:
        return absent
    return as_float64(array).astype(np.longdouble if array.itemsize == 8 else np.float64)


def _normalized(name, x, eps):
    if name == "layer_norm":
        x = x - x[..., :1]  # exact for neighbouring values
        x = x - x.mean(-1, keepdims=True)
    deviation = np.sqrt((x * x).mean(-1, keepdims=True) + (_EPS[name] if eps is None else eps))
    return x / deviation, deviation


@np.errstate(all="ignore")
def forward(name, x, weight=None, bias=None, axis=-1, eps=None):
    x = _wide(x)
    if name in _EPS:
        return as_float64(_normalized(name, x, eps)[0] * _wide(weight, 1) + _wide(bias, 0))
    shifted = x - x.max(axis, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return as_float64(np.exp(logs) if name == "softmax" else logs)


@np.errstate(all="ignore")
def backward(name, dy, x, weight=None, bias=None, axis=-1, eps=None):
    """Each gradient, with the size of its terms."""
    dy = _wide(dy)
    if name not in _EPS:
        y = forward("softmax", x, axis=axis)
        own, shared = (y * dy, y * dy) if name == "softmax" else (dy, dy)
        total, size = (terms.sum(axis, keepdims=True) for terms in (shared, np.abs(shared)))
        return [(own - y * total, np.abs(own) + y * size)]
    y, deviation = _normalized(name, _wide(x), eps)
    g, rows = dy * _wide(weight, 1), tuple(range(dy.ndim - 1))
    centre = g.mean(-1, keepdims=True) * (name == "layer_norm")
    dx = (g - centre - y * (g * y).mean(-1, keepdims=True)) / deviation
    loose = 1 + np.abs(y)
    size = (np.abs(g) + loose * (np.abs(g) * loose).mean(-1, keepdims=True)) / deviation
    sums = [(dy * y, np.abs(dy) * loose), (dy, np.abs(dy))]
    return [(dx, size), *((a.sum(rows), b.sum(rows)) for a, b in sums[: PARAMETERS[name]])]


def check_forward(name, got, *inputs, **params):
    exact = forward(name, *inputs, **params)
    with np.errstate(invalid="ignore"):
        assert_within(got, exact, tolerance(np.asarray(got).dtype) * (1 + np.abs(exact)))


def check_backward(name, got, dy, *inputs, before=(None,) * 3, **params):
    """A gradient that is None is passed over."""
    got = got if isinstance(got, tuple) else (got,)
    expected = backward(name, dy, *inputs, **params)
    for gradient, operand, old, (exact, size) in zip(got, inputs, before, expected, strict=False):
        if gradient is not None:
            assert (gradient.shape, gradient.dtype.name) == (operand.shape, operand.dtype.name)
            exact, size = as_float64(exact + _wide(old, 0)), as_float64(size + abs(_wide(old, 0)))
            assert_within(gradient, exact, tolerance(gradient.dtype) * size + 1e-37)
