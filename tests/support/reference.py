"""Each operation's value and derivatives in float64, from the textbook definitions.

Nothing here shares a formula with the kernels. test_reference.py holds it against PyTorch.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, log_expit, ndtr


def times(a, b):
    """a * b, where a zero factor wins over an infinite one: the limit in every use below."""
    return np.where(((a == 0) & np.isinf(b)) | ((b == 0) & np.isinf(a)), 0.0, a * b)


def _softplus(x):
    return np.logaddexp(0, x)


def _gelu_argument(x):
    return 2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)


def _gelu(x, approximate):
    return times(x, ndtr(x) if approximate == "none" else expit(_gelu_argument(x)))


def _gelu_slope(x, approximate):
    if approximate == "none":
        return ndtr(x) + times(x, np.exp(-x * x / 2) / np.sqrt(2 * np.pi))
    u, du = _gelu_argument(x), 2 * np.sqrt(2 / np.pi) * (1 + 3 * 0.044715 * x * x)
    return expit(u) + times(x * du, expit(u) * expit(-u))


def _silu_slope(x, beta):
    t = times(beta, x)
    return expit(t) + times(t, expit(t) * expit(-t))


def _wide(x):
    """For powers, whose exponent would lose digits in float64."""
    return np.asarray(x, np.longdouble)


def _pow(x, exponent):
    if abs(exponent) == 0.5:
        return np.sqrt(x) ** (2 * exponent)
    return np.where(np.isnan(x), x, np.power(_wide(x), exponent))


def _pow_slope(x, exponent):
    if exponent in (0, 0.5):
        return 0.5 / np.sqrt(x) if exponent else np.zeros_like(x)
    return exponent * np.power(_wide(x), _wide(exponent) - 1)


def _between(x, low, high):
    return np.where(
        (True if low is None else x > low) & (True if high is None else x < high), 1.0, 0.0
    )


@dataclass(frozen=True)
class Activation:
    value: Callable
    slope: Callable
    # The defaults come first.
    cases: list = field(default_factory=lambda: [{}])
    keeps_tail: bool = False
    piecewise_linear: bool = False
    in_onednn: bool = True


def _each(name, *values):
    return [{name: value} for value in values]


_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772848170429916717, 1.0507009873554804934193349852946

ACTIVATIONS = {
    "relu": Activation(
        lambda x: np.maximum(x, 0), lambda x: _between(x, 0, None), piecewise_linear=True
    ),
    "relu6": Activation(
        lambda x: np.clip(x, 0, 6), lambda x: _between(x, 0, 6), piecewise_linear=True
    ),
    "leaky_relu": Activation(
        lambda x, negative_slope: np.where(x > 0, x, times(x, negative_slope)),
        lambda x, negative_slope: np.where(x > 0, 1, negative_slope),
        _each("negative_slope", 0.01, 0.0, 2.0, -0.5, 3e38),
        piecewise_linear=True,
    ),
    "rrelu": Activation(
        lambda x, lower, upper: np.where(x > 0, x, x * (lower + upper) / 2),
        lambda x, lower, upper: np.where(x > 0, 1, (lower + upper) / 2),
        [{"lower": 1 / 8, "upper": 1 / 3}],
        piecewise_linear=True,
    ),
    "elu": Activation(
        lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
        lambda x, alpha: np.where(x > 0, 1, alpha * np.exp(x)),
        _each("alpha", 1.0, 0.0, -1.5, 100.0, 1e36),
        keeps_tail=True,
    ),
    "celu": Activation(
        lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(_wide(x) / alpha)),
        lambda x, alpha: np.where(x > 0, 1, np.exp(_wide(x) / alpha)),
        _each("alpha", 1.0, 0.3, 50.0, -0.7, 1e-39),
        keeps_tail=True,
        in_onednn=False,
    ),
    "selu": Activation(
        lambda x: _SELU_SCALE * np.where(x > 0, x, _SELU_ALPHA * np.expm1(x)),
        lambda x: _SELU_SCALE * np.where(x > 0, 1, _SELU_ALPHA * np.exp(x)),
        keeps_tail=True,
        in_onednn=False,
    ),
    "gelu": Activation(_gelu, _gelu_slope, _each("approximate", "none", "tanh"), keeps_tail=True),
    "silu": Activation(
        lambda x, beta: times(x, expit(times(beta, x))),
        _silu_slope,
        _each("beta", 1.0, 1.702, 0.0, -2.0, 0.01, 1e-10),
        keeps_tail=True,
    ),
    "mish": Activation(
        lambda x: times(x, np.tanh(_softplus(x))),
        lambda x: np.tanh(_softplus(x)) + times(x, expit(x) / np.cosh(_softplus(x)) ** 2),
        keeps_tail=True,
    ),
    "softplus": Activation(
        lambda x, beta: _softplus(beta * _wide(x)) / beta,
        lambda x, beta: expit(beta * x),
        _each("beta", 1.0, 5.0, -2.0, 0.01, 1e-10, 1e-38),
        keeps_tail=True,
    ),
    "sigmoid": Activation(expit, lambda x: expit(x) * expit(-x), keeps_tail=True),
    "log_sigmoid": Activation(log_expit, lambda x: expit(-x), keeps_tail=True),
    "tanh": Activation(np.tanh, lambda x: np.cosh(x) ** -2.0, keeps_tail=True),
    "hardsigmoid": Activation(
        lambda x, alpha, beta: np.clip(times(alpha, x) + beta, 0, 1),
        lambda x, alpha, beta: alpha * _between(alpha * x, -beta, 1 - beta),
        [
            {"alpha": 1 / 6, "beta": 0.5},
            {"alpha": -0.25, "beta": 0.25},
            {"alpha": 0.0, "beta": 0.5},
            {"alpha": 10.3, "beta": 100.5},
        ],
        piecewise_linear=True,
    ),
    "hardswish": Activation(
        lambda x: times(x, np.clip(x + 3, 0, 6) / 6),
        lambda x: np.where(x <= -3, 0, np.where(x >= 3, 1, x / 3 + 0.5)),
    ),
    "softsign": Activation(
        lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))),
        lambda x: (1 + np.abs(x)) ** -2.0,
        in_onednn=False,
    ),
    "clip": Activation(
        lambda x, min, max: np.clip(x, -np.inf if min is None else min, max),
        lambda x, min, max: _between(x, min, max),
        [
            {"min": a, "max": b}
            for a, b in [(None, None), (-1.0, 2.5), (None, 0.5), (0.0, None), (1.0, 1.0)]
        ],
        piecewise_linear=True,
    ),
    "abs": Activation(np.abs, np.sign, piecewise_linear=True),
    "square": Activation(np.square, lambda x: 2 * x),
    "sqrt": Activation(np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "reciprocal": Activation(lambda x: 1 / x, lambda x: -1 / _wide(x) ** 2),
    "exp": Activation(np.exp, np.exp, keeps_tail=True),
    "log": Activation(np.log, lambda x: 1 / x),
    "round": Activation(np.rint, np.zeros_like, piecewise_linear=True),
    "pow": Activation(
        _pow,
        _pow_slope,
        _each(
            "exponent",
            2.5,
            0.0,
            1.0,
            2.0,
            3.0,
            -2.0,
            0.5,
            -0.5,
            0.1,
            -1.3,
            11.0,
            15.9,
            -40.0,
            300.5,
        ),
    ),
    "affine": Activation(
        lambda x, scale, shift: times(scale, _wide(x)) + shift,
        lambda x, scale, shift: np.full_like(x, scale),
        [
            {"scale": a, "shift": b}
            for a, b in [
                (1.0, 0.0),
                (-2.5, 0.3),
                (0.0, 2.0),
                (1000.1, -3000.3),
                (1e-38, 0.0),
                (3e38, 1.0),
            ]
        ],
        piecewise_linear=True,
    ),
}


def _share(wins, ties):
    return np.where(wins, 1.0, np.where(ties, 0.5, 0.0))


# The value and the two partial derivatives.
TWO_INPUT = {
    "add": lambda x, y: (x + y, 1, 1),
    "sub": lambda x, y: (x - y, 1, -1),
    "mul": lambda x, y: (x * y, y, x),
    "div": lambda x, y: (x / y, 1 / y, -x / _wide(y) ** 2),
    "maximum": lambda x, y: (np.maximum(x, y), _share(x > y, x == y), _share(x < y, x == y)),
    "minimum": lambda x, y: (np.minimum(x, y), _share(x < y, x == y), _share(x > y, x == y)),
    "prelu": lambda x, w: (np.where(x > 0, x, w * x), np.where(x > 0, 1, w), np.where(x > 0, 0, x)),
}


def as_float64(x):
    with np.errstate(all="ignore"):
        return np.asarray(x).astype(np.float64)


def activation(name, x, **params):
    """The value and the slope, with parameters rounded to the compute type of x."""
    reference = ACTIVATIONS[name]
    compute = np.float64 if np.asarray(x).dtype.itemsize == 8 else np.float32
    params = {
        k: float(compute(v)) if isinstance(v, float) else v
        for k, v in (reference.cases[0] | params).items()
    }
    x = as_float64(x)
    with np.errstate(all="ignore"):
        value, slope = reference.value(x, **params), reference.slope(x, **params)
    return as_float64(value), as_float64(np.broadcast_to(slope, x.shape))


def two_input(name, x, y, activation_name=None, **params):
    """The value and both partial derivatives, at the broadcast shape."""
    x, y = np.broadcast_arrays(as_float64(x), as_float64(y))
    with np.errstate(all="ignore"):
        if name == "bias_activation":
            value, slope = activation(activation_name, x + y, **params)
            parts = value, slope, slope
        elif name == "gated_activation":
            value, slope = activation(activation_name, x, **params)
            parts = value * y, slope * y, value
        else:
            parts = TWO_INPUT[name](x, y)
    return tuple(as_float64(np.broadcast_to(part, x.shape)) for part in parts)


def sum_to(terms, shape):
    padded = (1,) * (terms.ndim - len(shape)) + tuple(shape)
    axes = tuple(i for i, size in enumerate(padded) if size == 1)
    return as_float64(terms.sum(axis=axes, dtype=np.longdouble)).reshape(shape)
