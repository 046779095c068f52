"""Operations that normalize each row."""

from dnnact import _types as _t
from dnnact._ops.dispatch import backward as _backward
from dnnact._ops.dispatch import backward_of_pair as _backward_of_pair
from dnnact._ops.dispatch import backward_of_three as _backward_of_three
from dnnact._ops.dispatch import forward as _forward


def softmax(
    x: _t.Array, axis: int = -1, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """exp(x) / sum(exp(x)) along `axis`. -inf is a mask, and gets probability 0."""
    return _forward("softmax", (x,), (axis,), out, backend)


def softmax_backward(
    dy: _t.Array,
    x: _t.Array,
    axis: int = -1,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.Array:
    """y * (dy - sum(y * dy)), for y = softmax(x). With `from_output`, `x` is y itself."""
    return _backward("softmax", dy, (x,), (axis,), out, backend, accumulate, from_output)


def log_softmax(
    x: _t.Array, axis: int = -1, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """x - log(sum(exp(x))) along `axis`."""
    return _forward("log_softmax", (x,), (axis,), out, backend)


def log_softmax_backward(
    dy: _t.Array,
    x: _t.Array,
    axis: int = -1,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    from_output: bool = False,
) -> _t.Array:
    """dy - exp(y) * sum(dy), for y = log_softmax(x). With `from_output`, `x` is y itself."""
    return _backward("log_softmax", dy, (x,), (axis,), out, backend, accumulate, from_output)


def layer_norm(
    x: _t.Array,
    weight: _t.Array | None = None,
    bias: _t.Array | None = None,
    *,
    eps: float = 1e-5,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, over the last axis."""
    return _forward("layer_norm", (x, weight, bias), (eps,), out, backend)


def layer_norm_backward(
    dy: _t.Array,
    x: _t.Array,
    weight: _t.Array | None = None,
    bias: _t.Array | None = None,
    *,
    eps: float = 1e-5,
    out: _t.Three | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True, True),
) -> _t.Three:
    """(dx, dweight, dbias), with None for one that is absent or not needed."""
    inputs = (x, weight, bias)
    return _backward_of_three(
        "layer_norm", dy, inputs, (eps,), out, backend, accumulate, False, needs
    )


def rms_norm(
    x: _t.Array,
    weight: _t.Array | None = None,
    *,
    eps: float = 1e-6,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """x / sqrt(mean(x**2) + eps) * weight, over the last axis."""
    return _forward("rms_norm", (x, weight), (eps,), out, backend)


def rms_norm_backward(
    dy: _t.Array,
    x: _t.Array,
    weight: _t.Array | None = None,
    *,
    eps: float = 1e-6,
    out: _t.Pair | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair:
    """(dx, dweight), with None for one that is absent or not needed."""
    return _backward_of_pair(
        "rms_norm", dy, (x, weight), (eps,), out, backend, accumulate, False, needs
    )
