"""The activations and their gradients.

Parameters go to the core in the order of the signature, which `binding` relies on.
Imports are underscored because the package re-exports every public name here.
"""

from dnnact import _types as _t
from dnnact._ops.dispatch import backward as _backward
from dnnact._ops.dispatch import forward as _forward
from dnnact._ops.signatures import complete as _complete


def relu(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """max(x, 0).

    Example:
        >>> dnnact.relu([-1, 0.5, 2])
        array([0. , 0.5, 2. ])
    """
    return _forward("relu", (x,), (), out, backend)


def relu_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.T:
    """dy where x > 0, otherwise 0.

    Example:
        >>> dnnact.relu_backward([1, 1, 1], [-1, 0.5, 2])
        array([0., 1., 1.])
    """
    return _backward("relu", dy, (x,), (), out, backend, accumulate, from_output)


def relu6(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """x limited to [0, 6].

    Example:
        >>> dnnact.relu6([-1, 2, 7])
        array([0., 2., 6.])
    """
    return _forward("relu6", (x,), (), out, backend)


def relu6_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy where 0 < x < 6, otherwise 0.

    Example:
        >>> dnnact.relu6_backward([1, 1, 1], [-1, 2, 7])
        array([0., 1., 0.])
    """
    return _backward("relu6", dy, (x,), (), out, backend, accumulate)


def leaky_relu(
    x: _t.Like[_t.T],
    negative_slope: float = 0.01,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """x where it is positive, otherwise negative_slope * x. Any slope is allowed.

    Example:
        >>> dnnact.leaky_relu([-1, 0.5, 2])
        array([-0.01,  0.5 ,  2.  ])
    """
    return _forward("leaky_relu", (x,), (negative_slope,), out, backend)


def leaky_relu_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    negative_slope: float = 0.01,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.T:
    """dy where x > 0, otherwise negative_slope * dy.

    Example:
        >>> dnnact.leaky_relu_backward([1, 1, 1], [-1, 0.5, 2])
        array([0.01, 1.  , 1.  ])
    """
    return _backward(
        "leaky_relu", dy, (x,), (negative_slope,), out, backend, accumulate, from_output
    )


def rrelu(
    x: _t.Like[_t.T],
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    *,
    seed: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """Leaky ReLU whose slope is uniform in [lower, upper], or their mean without a seed.

    Each slope depends only on the seed and the element's C-order index, so backward regenerates
    it from the same seed and no mask is stored.

    Example:
        >>> dnnact.rrelu([-1, 0.5, 2]).round(3)
        array([-0.229,  0.5  ,  2.   ])
    """
    return _forward("rrelu", (x,), (lower, upper, seed), out, backend)


def rrelu_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    *,
    seed: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy where x > 0, otherwise dy times the slope that forward took.

    Example:
        >>> dnnact.rrelu_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([0.229, 1.   , 1.   ])
    """
    return _backward("rrelu", dy, (x,), (lower, upper, seed), out, backend, accumulate)


def elu(
    x: _t.Like[_t.T],
    alpha: float = 1.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """x where it is positive, otherwise alpha * (exp(x) - 1).

    Example:
        >>> dnnact.elu([-1, 0.5, 2]).round(3)
        array([-0.632,  0.5  ,  2.   ])
    """
    return _forward("elu", (x,), (alpha,), out, backend)


def elu_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    alpha: float = 1.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.T:
    """dy where x > 0, otherwise dy * alpha * exp(x).

    Example:
        >>> dnnact.elu_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([0.368, 1.   , 1.   ])
    """
    return _backward("elu", dy, (x,), (alpha,), out, backend, accumulate, from_output)


def celu(
    x: _t.Like[_t.T],
    alpha: float = 1.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """x where it is positive, otherwise alpha * (exp(x / alpha) - 1).

    Example:
        >>> dnnact.celu([-1, 0.5, 2]).round(3)
        array([-0.632,  0.5  ,  2.   ])
    """
    return _forward("celu", (x,), (alpha,), out, backend)


def celu_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    alpha: float = 1.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy where x > 0, otherwise dy * exp(x / alpha).

    Example:
        >>> dnnact.celu_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([0.368, 1.   , 1.   ])
    """
    return _backward("celu", dy, (x,), (alpha,), out, backend, accumulate)


def selu(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """1.0507 * elu(x, 1.6733), the self-normalising ELU.

    Example:
        >>> dnnact.selu([-1, 0.5, 2]).round(3)
        array([-1.111,  0.525,  2.101])
    """
    return _forward("selu", (x,), (), out, backend)


def selu_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """1.0507 * elu_backward(dy, x, 1.6733).

    Example:
        >>> dnnact.selu_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([0.647, 1.051, 1.051])
    """
    return _backward("selu", dy, (x,), (), out, backend, accumulate)


def gelu(
    x: _t.Like[_t.T],
    approximate: _t.Approximation = "none",
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """x * Phi(x), with the normal distribution function or its tanh approximation.

    Example:
        >>> dnnact.gelu([-1, 0.5, 2]).round(3)
        array([-0.159,  0.346,  1.954])
    """
    return _forward("gelu", (x,), (approximate,), out, backend)


def gelu_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    approximate: _t.Approximation = "none",
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy * (Phi(x) + x * Phi'(x)), or the same for the approximation.

    Example:
        >>> dnnact.gelu_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([-0.083,  0.867,  1.085])
    """
    return _backward("gelu", dy, (x,), (approximate,), out, backend, accumulate)


def silu(
    x: _t.Like[_t.T],
    *,
    beta: float = 1.0,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """x * sigmoid(beta * x), also called swish.

    Example:
        >>> dnnact.silu([-1, 0.5, 2]).round(3)
        array([-0.269,  0.311,  1.762])
    """
    return _forward("silu", (x,), (beta,), out, backend)


def silu_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    beta: float = 1.0,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy * s * (1 + beta * x * (1 - s)), for s = sigmoid(beta * x).

    Example:
        >>> dnnact.silu_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([0.072, 0.74 , 1.091])
    """
    return _backward("silu", dy, (x,), (beta,), out, backend, accumulate)


def mish(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """x * tanh(softplus(x)).

    Example:
        >>> dnnact.mish([-1, 0.5, 2]).round(3)
        array([-0.303,  0.375,  1.944])
    """
    return _forward("mish", (x,), (), out, backend)


def mish_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy * (t + x * sigmoid(x) * (1 - t**2)), for t = tanh(softplus(x)).

    Example:
        >>> dnnact.mish_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([0.059, 0.886, 1.069])
    """
    return _backward("mish", dy, (x,), (), out, backend, accumulate)


def softplus(
    x: _t.Like[_t.T],
    beta: float = 1.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """log(1 + exp(beta * x)) / beta, with no threshold.

    Example:
        >>> dnnact.softplus([-1, 0.5, 2]).round(3)
        array([0.313, 0.974, 2.127])
    """
    return _forward("softplus", (x,), (beta,), out, backend)


def softplus_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    beta: float = 1.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy * sigmoid(beta * x).

    Example:
        >>> dnnact.softplus_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([0.269, 0.622, 0.881])
    """
    return _backward("softplus", dy, (x,), (beta,), out, backend, accumulate)


def sigmoid(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """1 / (1 + exp(-x)).

    Example:
        >>> dnnact.sigmoid([-1, 0.5, 2]).round(3)
        array([0.269, 0.622, 0.881])
    """
    return _forward("sigmoid", (x,), (), out, backend)


def sigmoid_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.T:
    """dy * y * (1 - y), for y = sigmoid(x).

    Example:
        >>> dnnact.sigmoid_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([0.197, 0.235, 0.105])
    """
    return _backward("sigmoid", dy, (x,), (), out, backend, accumulate, from_output)


def log_sigmoid(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """log(sigmoid(x)).

    Example:
        >>> dnnact.log_sigmoid([-1, 0.5, 2]).round(3)
        array([-1.313, -0.474, -0.127])
    """
    return _forward("log_sigmoid", (x,), (), out, backend)


def log_sigmoid_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy * sigmoid(-x).

    Example:
        >>> dnnact.log_sigmoid_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([0.731, 0.378, 0.119])
    """
    return _backward("log_sigmoid", dy, (x,), (), out, backend, accumulate)


def tanh(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """(exp(x) - exp(-x)) / (exp(x) + exp(-x)).

    Example:
        >>> dnnact.tanh([-1, 0.5, 2]).round(3)
        array([-0.762,  0.462,  0.964])
    """
    return _forward("tanh", (x,), (), out, backend)


def tanh_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.T:
    """dy * (1 - tanh(x)**2).

    Example:
        >>> dnnact.tanh_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([0.42 , 0.786, 0.071])
    """
    return _backward("tanh", dy, (x,), (), out, backend, accumulate, from_output)


def hardsigmoid(
    x: _t.Like[_t.T],
    *,
    alpha: float = 1 / 6,
    beta: float = 0.5,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """alpha * x + beta, limited to [0, 1].

    Example:
        >>> dnnact.hardsigmoid([-1, 0.5, 2]).round(3)
        array([0.333, 0.583, 0.833])
    """
    return _forward("hardsigmoid", (x,), (alpha, beta), out, backend)


def hardsigmoid_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    alpha: float = 1 / 6,
    beta: float = 0.5,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy * alpha where 0 < alpha * x + beta < 1, otherwise 0.

    Example:
        >>> dnnact.hardsigmoid_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([0.167, 0.167, 0.167])
    """
    return _backward("hardsigmoid", dy, (x,), (alpha, beta), out, backend, accumulate)


def hardswish(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """x * relu6(x + 3) / 6.

    Example:
        >>> dnnact.hardswish([-1, 0.5, 2]).round(3)
        array([-0.333,  0.292,  1.667])
    """
    return _forward("hardswish", (x,), (), out, backend)


def hardswish_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy * (2 * x + 3) / 6 between -3 and 3, with 0 below and dy above.

    Example:
        >>> dnnact.hardswish_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([0.167, 0.667, 1.167])
    """
    return _backward("hardswish", dy, (x,), (), out, backend, accumulate)


def softsign(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """x / (1 + |x|).

    Example:
        >>> dnnact.softsign([-1, 0.5, 2]).round(3)
        array([-0.5  ,  0.333,  0.667])
    """
    return _forward("softsign", (x,), (), out, backend)


def softsign_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy / (1 + |x|)**2.

    Example:
        >>> dnnact.softsign_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([0.25 , 0.444, 0.111])
    """
    return _backward("softsign", dy, (x,), (), out, backend, accumulate)


def clip(
    x: _t.Like[_t.T],
    min: float | None = None,
    max: float | None = None,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """x limited to [min, max]. The gradient is 0 at both bounds.

    Example:
        >>> dnnact.clip([-1, 0.5, 2], 0, 1)
        array([0. , 0.5, 1. ])
    """
    return _forward("clip", (x,), (min, max), out, backend)


def clip_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    min: float | None = None,
    max: float | None = None,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy where min < x < max, otherwise 0.

    Example:
        >>> dnnact.clip_backward([1, 1, 1], [-1, 0.5, 2], 0, 1)
        array([0., 1., 0.])
    """
    return _backward("clip", dy, (x,), (min, max), out, backend, accumulate)


def abs(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """|x|.

    Example:
        >>> dnnact.abs([-1, 0.5, 2])
        array([1. , 0.5, 2. ])
    """
    return _forward("abs", (x,), (), out, backend)


def abs_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy * sign(x).

    Example:
        >>> dnnact.abs_backward([1, 1, 1], [-1, 0.5, 2])
        array([-1.,  1.,  1.])
    """
    return _backward("abs", dy, (x,), (), out, backend, accumulate)


def square(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """x * x.

    Example:
        >>> dnnact.square([-1, 0.5, 2])
        array([1.  , 0.25, 4.  ])
    """
    return _forward("square", (x,), (), out, backend)


def square_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy * 2 * x.

    Example:
        >>> dnnact.square_backward([1, 1, 1], [-1, 0.5, 2])
        array([-2.,  1.,  4.])
    """
    return _backward("square", dy, (x,), (), out, backend, accumulate)


def sqrt(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """x**0.5; NaN for a negative x.

    Example:
        >>> dnnact.sqrt([1, 4, 9])
        array([1., 2., 3.])
    """
    return _forward("sqrt", (x,), (), out, backend)


def sqrt_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.T:
    """dy / (2 * sqrt(x)).

    Example:
        >>> dnnact.sqrt_backward([1, 1, 1], [1, 4, 9]).round(3)
        array([0.5  , 0.25 , 0.167])
    """
    return _backward("sqrt", dy, (x,), (), out, backend, accumulate, from_output)


def reciprocal(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """1 / x.

    Example:
        >>> dnnact.reciprocal([-1, 0.5, 2])
        array([-1. ,  2. ,  0.5])
    """
    return _forward("reciprocal", (x,), (), out, backend)


def reciprocal_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """-dy / x**2.

    Example:
        >>> dnnact.reciprocal_backward([1, 1, 1], [-1, 0.5, 2])
        array([-1.  , -4.  , -0.25])
    """
    return _backward("reciprocal", dy, (x,), (), out, backend, accumulate)


def exp(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """e**x.

    Example:
        >>> dnnact.exp([-1, 0.5, 2]).round(3)
        array([0.368, 1.649, 7.389])
    """
    return _forward("exp", (x,), (), out, backend)


def exp_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.T:
    """dy * exp(x).

    Example:
        >>> dnnact.exp_backward([1, 1, 1], [-1, 0.5, 2]).round(3)
        array([0.368, 1.649, 7.389])
    """
    return _backward("exp", dy, (x,), (), out, backend, accumulate, from_output)


def log(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """The natural logarithm; NaN for a negative x.

    Example:
        >>> dnnact.log([1, 4, 9]).round(3)
        array([0.   , 1.386, 2.197])
    """
    return _forward("log", (x,), (), out, backend)


def log_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy / x.

    Example:
        >>> dnnact.log_backward([1, 1, 1], [1, 4, 9]).round(3)
        array([1.   , 0.25 , 0.111])
    """
    return _backward("log", dy, (x,), (), out, backend, accumulate)


def round(
    x: _t.Like[_t.T], *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.T:
    """The nearest integer, ties to even. The gradient is 0.

    Example:
        >>> dnnact.round([-1, 0.5, 2])
        array([-1.,  0.,  2.])
    """
    return _forward("round", (x,), (), out, backend)


def round_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """0 everywhere.

    Example:
        >>> dnnact.round_backward([1, 1, 1], [-1, 0.5, 2])
        array([0., 0., 0.])
    """
    return _backward("round", dy, (x,), (), out, backend, accumulate)


def pow(
    x: _t.Like[_t.T],
    exponent: float,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """x**exponent.

    Example:
        >>> dnnact.pow([1, 2, 3], 2)
        array([1., 4., 9.])
    """
    return _forward("pow", (x,), (exponent,), out, backend)


def pow_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    exponent: float,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy * exponent * x**(exponent - 1).

    Example:
        >>> dnnact.pow_backward([1, 1, 1], [1, 2, 3], 2)
        array([2., 4., 6.])
    """
    return _backward("pow", dy, (x,), (exponent,), out, backend, accumulate)


def affine(
    x: _t.Like[_t.T],
    scale: float = 1.0,
    shift: float = 0.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """scale * x + shift.

    Example:
        >>> dnnact.affine([-1, 0.5, 2], 2, 1)
        array([-1.,  2.,  5.])
    """
    return _forward("affine", (x,), (scale, shift), out, backend)


def affine_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    scale: float = 1.0,
    shift: float = 0.0,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
) -> _t.T:
    """dy * scale.

    Example:
        >>> dnnact.affine_backward([1, 1, 1], [-1, 0.5, 2], 2, 1)
        array([2., 2., 2.])
    """
    return _backward("affine", dy, (x,), (scale, shift), out, backend, accumulate)


_complete(globals())
