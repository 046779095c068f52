"""The activations and their gradients.

Every function takes `out`, an array to write to (the input itself is allowed), and `backend`.
A backward function takes the incoming gradient `dy` first; `accumulate` adds into `out`.

Parameters go to the core in the order of the signature, which `binding` relies on.
Imports are underscored because the package re-exports every public name here.
"""

from dnnact import _types as _t
from dnnact._ops.dispatch import backward as _backward
from dnnact._ops.dispatch import forward as _forward


def relu(
    x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """max(x, 0)."""
    return _forward("relu", (x,), (), out, backend)


def relu_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.Array:
    """The gradient of `relu`. With `from_output`, `x` is the forward result."""
    return _backward("relu", dy, (x,), (), out, backend, accumulate, from_output)


def relu6(
    x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """x limited to [0, 6]."""
    return _forward("relu6", (x,), (), out, backend)


def relu6_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `relu6`."""
    return _backward("relu6", dy, (x,), (), out, backend, accumulate)


def leaky_relu(
    x: _t.Array,
    negative_slope: float = 0.01,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """x where it is positive, otherwise negative_slope * x. Any slope is allowed."""
    return _forward("leaky_relu", (x,), (negative_slope,), out, backend)


def leaky_relu_backward(
    dy: _t.Array,
    x: _t.Array,
    negative_slope: float = 0.01,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.Array:
    """The gradient of `leaky_relu`. With `from_output`, `x` is the forward result."""
    return _backward(
        "leaky_relu", dy, (x,), (negative_slope,), out, backend, accumulate, from_output
    )


def rrelu(
    x: _t.Array,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    *,
    seed: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """Leaky ReLU whose slope is uniform in [lower, upper], or their mean without a seed.

    Each slope depends only on the seed and the element's C-order index, so backward regenerates
    it from the same seed and no mask is stored.
    """
    return _forward("rrelu", (x,), (lower, upper, seed), out, backend)


def rrelu_backward(
    dy: _t.Array,
    x: _t.Array,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    *,
    seed: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `rrelu`."""
    return _backward("rrelu", dy, (x,), (lower, upper, seed), out, backend, accumulate)


def elu(
    x: _t.Array,
    alpha: float = 1.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """x where it is positive, otherwise alpha * (exp(x) - 1)."""
    return _forward("elu", (x,), (alpha,), out, backend)


def elu_backward(
    dy: _t.Array,
    x: _t.Array,
    alpha: float = 1.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.Array:
    """The gradient of `elu`. With `from_output`, `x` is the forward result."""
    return _backward("elu", dy, (x,), (alpha,), out, backend, accumulate, from_output)


def celu(
    x: _t.Array,
    alpha: float = 1.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """x where it is positive, otherwise alpha * (exp(x / alpha) - 1)."""
    return _forward("celu", (x,), (alpha,), out, backend)


def celu_backward(
    dy: _t.Array,
    x: _t.Array,
    alpha: float = 1.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `celu`."""
    return _backward("celu", dy, (x,), (alpha,), out, backend, accumulate)


def selu(
    x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """1.0507 * elu(x, 1.6733), the self-normalising ELU."""
    return _forward("selu", (x,), (), out, backend)


def selu_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `selu`."""
    return _backward("selu", dy, (x,), (), out, backend, accumulate)


def gelu(
    x: _t.Array,
    approximate: _t.Approximation = "none",
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """x * Phi(x), with the normal distribution function or its tanh approximation."""
    return _forward("gelu", (x,), (approximate,), out, backend)


def gelu_backward(
    dy: _t.Array,
    x: _t.Array,
    approximate: _t.Approximation = "none",
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `gelu`."""
    return _backward("gelu", dy, (x,), (approximate,), out, backend, accumulate)


def silu(
    x: _t.Array,
    *,
    beta: float = 1.0,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """x * sigmoid(beta * x), also called swish."""
    return _forward("silu", (x,), (beta,), out, backend)


def silu_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    beta: float = 1.0,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `silu`."""
    return _backward("silu", dy, (x,), (beta,), out, backend, accumulate)


def mish(
    x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """x * tanh(softplus(x))."""
    return _forward("mish", (x,), (), out, backend)


def mish_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `mish`."""
    return _backward("mish", dy, (x,), (), out, backend, accumulate)


def softplus(
    x: _t.Array,
    beta: float = 1.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """log(1 + exp(beta * x)) / beta, with no threshold."""
    return _forward("softplus", (x,), (beta,), out, backend)


def softplus_backward(
    dy: _t.Array,
    x: _t.Array,
    beta: float = 1.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `softplus`."""
    return _backward("softplus", dy, (x,), (beta,), out, backend, accumulate)


def sigmoid(
    x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """1 / (1 + exp(-x))."""
    return _forward("sigmoid", (x,), (), out, backend)


def sigmoid_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.Array:
    """The gradient of `sigmoid`. With `from_output`, `x` is the forward result."""
    return _backward("sigmoid", dy, (x,), (), out, backend, accumulate, from_output)


def log_sigmoid(
    x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """log(sigmoid(x))."""
    return _forward("log_sigmoid", (x,), (), out, backend)


def log_sigmoid_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `log_sigmoid`."""
    return _backward("log_sigmoid", dy, (x,), (), out, backend, accumulate)


def tanh(
    x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """The hyperbolic tangent."""
    return _forward("tanh", (x,), (), out, backend)


def tanh_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.Array:
    """The gradient of `tanh`. With `from_output`, `x` is the forward result."""
    return _backward("tanh", dy, (x,), (), out, backend, accumulate, from_output)


def hardsigmoid(
    x: _t.Array,
    *,
    alpha: float = 1 / 6,
    beta: float = 0.5,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """alpha * x + beta, limited to [0, 1]."""
    return _forward("hardsigmoid", (x,), (alpha, beta), out, backend)


def hardsigmoid_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    alpha: float = 1 / 6,
    beta: float = 0.5,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `hardsigmoid`."""
    return _backward("hardsigmoid", dy, (x,), (alpha, beta), out, backend, accumulate)


def hardswish(
    x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """x * relu6(x + 3) / 6."""
    return _forward("hardswish", (x,), (), out, backend)


def hardswish_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `hardswish`."""
    return _backward("hardswish", dy, (x,), (), out, backend, accumulate)


def softsign(
    x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """x / (1 + |x|)."""
    return _forward("softsign", (x,), (), out, backend)


def softsign_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `softsign`."""
    return _backward("softsign", dy, (x,), (), out, backend, accumulate)


def clip(
    x: _t.Array,
    min: float | None = None,
    max: float | None = None,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """x limited to [min, max]. The gradient is 0 at both bounds."""
    return _forward("clip", (x,), (min, max), out, backend)


def clip_backward(
    dy: _t.Array,
    x: _t.Array,
    min: float | None = None,
    max: float | None = None,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `clip`."""
    return _backward("clip", dy, (x,), (min, max), out, backend, accumulate)


def abs(x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None) -> _t.Array:
    """|x|."""
    return _forward("abs", (x,), (), out, backend)


def abs_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `abs`."""
    return _backward("abs", dy, (x,), (), out, backend, accumulate)


def square(
    x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """x * x."""
    return _forward("square", (x,), (), out, backend)


def square_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `square`."""
    return _backward("square", dy, (x,), (), out, backend, accumulate)


def sqrt(
    x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """The square root; NaN for a negative x."""
    return _forward("sqrt", (x,), (), out, backend)


def sqrt_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.Array:
    """The gradient of `sqrt`. With `from_output`, `x` is the forward result."""
    return _backward("sqrt", dy, (x,), (), out, backend, accumulate, from_output)


def reciprocal(
    x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """1 / x."""
    return _forward("reciprocal", (x,), (), out, backend)


def reciprocal_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `reciprocal`."""
    return _backward("reciprocal", dy, (x,), (), out, backend, accumulate)


def exp(x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None) -> _t.Array:
    """The exponential."""
    return _forward("exp", (x,), (), out, backend)


def exp_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.Array:
    """The gradient of `exp`. With `from_output`, `x` is the forward result."""
    return _backward("exp", dy, (x,), (), out, backend, accumulate, from_output)


def log(x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None) -> _t.Array:
    """The natural logarithm; NaN for a negative x."""
    return _forward("log", (x,), (), out, backend)


def log_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `log`."""
    return _backward("log", dy, (x,), (), out, backend, accumulate)


def round(
    x: _t.Array, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """The nearest integer, ties to even. The gradient is 0."""
    return _forward("round", (x,), (), out, backend)


def round_backward(
    dy: _t.Array,
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `round`."""
    return _backward("round", dy, (x,), (), out, backend, accumulate)


def pow(
    x: _t.Array, exponent: float, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """x to the power of a number."""
    return _forward("pow", (x,), (exponent,), out, backend)


def pow_backward(
    dy: _t.Array,
    x: _t.Array,
    exponent: float,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `pow`."""
    return _backward("pow", dy, (x,), (exponent,), out, backend, accumulate)


def affine(
    x: _t.Array,
    scale: float = 1.0,
    shift: float = 0.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """scale * x + shift."""
    return _forward("affine", (x,), (scale, shift), out, backend)


def affine_backward(
    dy: _t.Array,
    x: _t.Array,
    scale: float = 1.0,
    shift: float = 0.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.Array:
    """The gradient of `affine`."""
    return _backward("affine", dy, (x,), (scale, shift), out, backend, accumulate)
