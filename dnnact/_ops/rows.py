"""Operations that normalize each row."""

from dnnact import _types as _t
from dnnact._ops.dispatch import backward as _backward
from dnnact._ops.dispatch import backward_of_pair as _backward_of_pair
from dnnact._ops.dispatch import backward_of_three as _backward_of_three
from dnnact._ops.dispatch import forward as _forward
from dnnact._ops.signatures import complete as _complete


def softmax(
    x: _t.Like[_t.T],
    axis: int = -1,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """exp(x) / sum(exp(x)) along `axis`. -inf is a mask, and gets probability 0.

    Example:
        >>> dnnact.softmax([1, 2, 3]).round(3)
        array([0.09 , 0.245, 0.665])
    """
    return _forward("softmax", (x,), (axis,), out, backend)


def softmax_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    axis: int = -1,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.T:
    """y * (dy - sum(y * dy)), for y = softmax(x).

    Example:
        >>> dnnact.softmax_backward([1, 0, 0], [1, 2, 3]).round(3)
        array([ 0.082, -0.022, -0.06 ])
    """
    return _backward("softmax", dy, (x,), (axis,), out, backend, accumulate, from_output)


def log_softmax(
    x: _t.Like[_t.T],
    axis: int = -1,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """x - log(sum(exp(x))) along `axis`.

    Example:
        >>> dnnact.log_softmax([1, 2, 3]).round(3)
        array([-2.408, -1.408, -0.408])
    """
    return _forward("log_softmax", (x,), (axis,), out, backend)


def log_softmax_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    axis: int = -1,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.T:
    """dy - exp(y) * sum(dy), for y = log_softmax(x).

    Example:
        >>> dnnact.log_softmax_backward([1, 0, 0], [1, 2, 3]).round(3)
        array([ 0.91 , -0.245, -0.665])
    """
    return _backward("log_softmax", dy, (x,), (axis,), out, backend, accumulate, from_output)


def layer_norm(
    x: _t.Like[_t.T],
    weight: _t.Array | None = None,
    bias: _t.Array | None = None,
    *,
    eps: float = 1e-5,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, over the last axis.

    Example:
        >>> dnnact.layer_norm([1, 2, 6]).round(3)
        array([-0.926, -0.463,  1.389])
    """
    return _forward("layer_norm", (x, weight, bias), (eps,), out, backend)


def layer_norm_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    weight: _t.Array | None = None,
    bias: _t.Array | None = None,
    *,
    eps: float = 1e-5,
    out: _t.Three[_t.Array] | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True, True),
) -> _t.Three[_t.T]:
    """(dx, dweight, dbias), with None for one that is absent or not needed.

    Example:
        >>> dnnact.layer_norm_backward([1, 0, 0], [1, 2, 6])[0].round(3)
        array([ 0.176, -0.22 ,  0.044])
    """
    inputs = (x, weight, bias)
    return _backward_of_three(
        "layer_norm", dy, inputs, (eps,), out, backend, accumulate, False, needs
    )


def rms_norm(
    x: _t.Like[_t.T],
    weight: _t.Array | None = None,
    *,
    eps: float = 1e-6,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """x / sqrt(mean(x**2) + eps) * weight, over the last axis.

    Example:
        >>> dnnact.rms_norm([1, 2, 6]).round(3)
        array([0.271, 0.541, 1.623])
    """
    return _forward("rms_norm", (x, weight), (eps,), out, backend)


def rms_norm_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    weight: _t.Array | None = None,
    *,
    eps: float = 1e-6,
    out: _t.Pair[_t.Array] | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair[_t.T]:
    """(dx, dweight), with None for one that is absent or not needed.

    Example:
        >>> dnnact.rms_norm_backward([1, 0, 0], [1, 2, 6])[0].round(3)
        array([ 0.264, -0.013, -0.04 ])
    """
    return _backward_of_pair(
        "rms_norm", dy, (x, weight), (eps,), out, backend, accumulate, False, needs
    )


_complete(globals())
