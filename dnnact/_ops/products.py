"""Matrix products and convolutions, fused with a bias, a residual and an activation."""

from dnnact import _types as _t
from dnnact._interop.packed import PackedWeight as PackedWeight
from dnnact._interop.packed import check_precision as _check_precision
from dnnact._ops.dispatch import backward_of_four as _backward
from dnnact._ops.dispatch import forward as _forward
from dnnact._ops.fusion import fuse as _fuse
from dnnact._ops.signatures import complete as _complete


def pack(weight: _t.Array, precision: _t.Precision | None = None) -> PackedWeight:
    """An immutable copy of a weight, for `linear` or `conv`, in the layout that its kernel reads.

    At a lower precision a result keeps its dtype, and is off by about 0.2% in bfloat16 and 1% in
    int8. Only `linear` takes int8.

    Example:
        >>> dnnact.linear([1, 2], dnnact.pack([[3, 4]]))
        array([11.])
        >>> dnnact.pack(np.ones((256, 1024), np.float32), "int8").nbytes
        263168
    """
    _check_precision("pack", precision)
    is_ready = isinstance(weight, PackedWeight) and precision in (None, weight.precision)
    return weight if is_ready else PackedWeight(weight, precision)


def linear(
    x: _t.Like[_t.T],
    weight: _t.Array | PackedWeight,
    bias: _t.Array | None = None,
    activation: _t.Activation | None = None,
    *,
    residual: _t.Array | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    **params: _t.Parameter,
) -> _t.T:
    """activation(x @ weight.T + bias + residual, **params).

    `x` is (..., K), `weight` (N, K) and `bias` (N,); `residual` has the result's shape. A plain
    weight is read where it lies, also as the transpose of a (K, N) array, and is never stale.

    Example:
        >>> dnnact.linear([1, 2], [[3, 4], [-5, 0]], [1, 1], "relu")
        array([12.,  0.])
    """
    if activation is None and not params:
        return _forward("linear", (x, weight, bias, residual), (), out, backend)
    name, values = _fuse("linear", activation, params)
    return _forward(name, (x, weight, bias, residual), values, out, backend)


def linear_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    weight: _t.Array | PackedWeight,
    bias: _t.Array | None = None,
    activation: _t.Activation | None = None,
    *,
    residual: _t.Array | None = None,
    out: _t.Four[_t.Array] | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True, True, True),
    **params: _t.Parameter,
) -> _t.Four[_t.T]:
    """(dx, dweight, dbias, dresidual), with None for one that is absent or not needed.

    With an activation this computes the product again, which `forward` and `backward` avoid.

    Example:
        >>> dnnact.linear_backward([1, 1], [1, 2], [[3, 4], [-5, 0]], [1, 1], "relu")[0]
        array([3., 4.])
    """
    name, values = _fuse("linear", activation, params, "_backward")
    inputs = (x, weight, bias, residual)
    return _backward(name, dy, inputs, values, out, backend, accumulate, False, needs)


def conv(
    x: _t.Like[_t.T],
    weight: _t.Array | PackedWeight,
    bias: _t.Array | None = None,
    activation: _t.Activation | None = None,
    *,
    stride: _t.Shape = 1,
    padding: _t.Padding = 0,
    dilation: _t.Shape = 1,
    groups: int = 1,
    residual: _t.Array | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    **params: _t.Parameter,
) -> _t.T:
    """activation(convolution(x, weight) + bias + residual, **params), with PyTorch's options.

    `x` is (N, C, ...) or (C, ...), and `weight` (O, C / groups, ...), with one to three spatial
    axes. `padding` may be "same" or "valid". The result is channels-last if `x` is, which is the
    fast layout. A plain weight is reordered in every call; `pack` does that once.

    Example:
        >>> x, weight = np.float32([[1, 2, 3]]), np.float32([[[1, 10]]])
        >>> dnnact.conv(x, weight)
        array([[21., 32.]], dtype=float32)
    """
    name, values = _fuse("conv", activation, params)
    values += stride, padding, dilation, groups
    return _forward(name, (x, weight, bias, residual), values, out, backend)


def conv_backward(
    dy: _t.Like[_t.T],
    x: _t.Array,
    weight: _t.Array | PackedWeight,
    bias: _t.Array | None = None,
    activation: _t.Activation | None = None,
    *,
    stride: _t.Shape = 1,
    padding: _t.Padding = 0,
    dilation: _t.Shape = 1,
    groups: int = 1,
    residual: _t.Array | None = None,
    out: _t.Four[_t.Array] | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True, True, True),
    **params: _t.Parameter,
) -> _t.Four[_t.T]:
    """(dx, dweight, dbias, dresidual), with None for one that is absent or not needed.

    With an activation this computes the convolution again, which `forward` and `backward` avoid.

    Example:
        >>> x, weight = np.float32([[1, 2, 3]]), np.float32([[[1, 10]]])
        >>> dnnact.conv_backward(np.float32([[1, 1]]), x, weight)[0]
        array([[ 1., 11., 10.]], dtype=float32)
    """
    name, values = _fuse("conv", activation, params, "_backward")
    values += stride, padding, dilation, groups
    inputs = (x, weight, bias, residual)
    return _backward(name, dy, inputs, values, out, backend, accumulate, False, needs)


_complete(globals())
