"""Operations on two inputs, with gradients that are summed to each operand's shape in one pass."""

from dnnact import _types as _t
from dnnact._ops.dispatch import backward_of_pair as _backward
from dnnact._ops.dispatch import forward as _forward
from dnnact._ops.fusion import fuse as _fuse
from dnnact._ops.signatures import complete as _complete


def add(
    x: _t.Like[_t.T],
    y: _t.Like[_t.T],
    *,
    axis: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """x + y, broadcast. `axis` places the lower-rank operand's first axis.

    Example:
        >>> dnnact.add([1, 4], 2)
        array([3., 6.])
    """
    return _forward("add", (x, y), (axis,), out, backend)


def add_backward(
    dz: _t.Like[_t.T],
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Pair[_t.Array] | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair[_t.T]:
    """(dz, dz), each summed to its operand's shape.

    Example:
        >>> dnnact.add_backward([1, 1], [1, 4], 2)
        (array([1., 1.]), array(2.))
    """
    return _backward("add", dz, (x, y), (axis,), out, backend, accumulate, False, needs)


def sub(
    x: _t.Like[_t.T],
    y: _t.Like[_t.T],
    *,
    axis: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """x - y, broadcast. `axis` places the lower-rank operand's first axis.

    Example:
        >>> dnnact.sub([1, 4], 2)
        array([-1.,  2.])
    """
    return _forward("sub", (x, y), (axis,), out, backend)


def sub_backward(
    dz: _t.Like[_t.T],
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Pair[_t.Array] | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair[_t.T]:
    """(dz, -dz), each summed to its operand's shape.

    Example:
        >>> dnnact.sub_backward([1, 1], [1, 4], 2)
        (array([1., 1.]), array(-2.))
    """
    return _backward("sub", dz, (x, y), (axis,), out, backend, accumulate, False, needs)


def mul(
    x: _t.Like[_t.T],
    y: _t.Like[_t.T],
    *,
    axis: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """x * y, broadcast. `axis` places the lower-rank operand's first axis.

    Example:
        >>> dnnact.mul([1, 4], 2)
        array([2., 8.])
    """
    return _forward("mul", (x, y), (axis,), out, backend)


def mul_backward(
    dz: _t.Like[_t.T],
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Pair[_t.Array] | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair[_t.T]:
    """(dz * y, dz * x), each summed to its operand's shape.

    Example:
        >>> dnnact.mul_backward([1, 1], [1, 4], 2)
        (array([2., 2.]), array(5.))
    """
    return _backward("mul", dz, (x, y), (axis,), out, backend, accumulate, False, needs)


def div(
    x: _t.Like[_t.T],
    y: _t.Like[_t.T],
    *,
    axis: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """x / y, broadcast. `axis` places the lower-rank operand's first axis.

    Example:
        >>> dnnact.div([1, 4], 2)
        array([0.5, 2. ])
    """
    return _forward("div", (x, y), (axis,), out, backend)


def div_backward(
    dz: _t.Like[_t.T],
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Pair[_t.Array] | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair[_t.T]:
    """(dz / y, -dz * x / y**2), each summed to its operand's shape.

    Example:
        >>> dnnact.div_backward([1, 1], [1, 4], 2)
        (array([0.5, 0.5]), array(-1.25))
    """
    return _backward("div", dz, (x, y), (axis,), out, backend, accumulate, False, needs)


def maximum(
    x: _t.Like[_t.T],
    y: _t.Like[_t.T],
    *,
    axis: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """The larger of x and y, or NaN if either is. Broadcasts as `add` does.

    Example:
        >>> dnnact.maximum([1, 4], 2)
        array([2., 4.])
    """
    return _forward("maximum", (x, y), (axis,), out, backend)


def maximum_backward(
    dz: _t.Like[_t.T],
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Pair[_t.Array] | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair[_t.T]:
    """dz for the larger and 0 for the other, each summed to its operand's shape. A tie gives half.

    Example:
        >>> dnnact.maximum_backward([1, 1], [1, 4], 2)
        (array([0., 1.]), array(1.))
    """
    return _backward("maximum", dz, (x, y), (axis,), out, backend, accumulate, False, needs)


def minimum(
    x: _t.Like[_t.T],
    y: _t.Like[_t.T],
    *,
    axis: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """The smaller of x and y, or NaN if either is. Broadcasts as `add` does.

    Example:
        >>> dnnact.minimum([1, 4], 2)
        array([1., 2.])
    """
    return _forward("minimum", (x, y), (axis,), out, backend)


def minimum_backward(
    dz: _t.Like[_t.T],
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Pair[_t.Array] | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair[_t.T]:
    """dz for the smaller and 0 for the other, each summed to its operand's shape. A tie gives half.

    Example:
        >>> dnnact.minimum_backward([1, 1], [1, 4], 2)
        (array([1., 0.]), array(1.))
    """
    return _backward("minimum", dz, (x, y), (axis,), out, backend, accumulate, False, needs)


def prelu(
    x: _t.Like[_t.T],
    weight: _t.Array,
    *,
    axis: int = 1,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """x where it is positive, otherwise weight * x.

    A weight of size 1 is shared, a 1-D weight lies along `axis`, and any other must broadcast to x.

    Example:
        >>> dnnact.prelu([[-1, 2]], [0.25])
        array([[-0.25,  2.  ]])
    """
    return _forward("prelu", (x, weight), (axis,), out, backend)


def prelu_backward(
    dz: _t.Like[_t.T],
    x: _t.Array,
    weight: _t.Array,
    *,
    axis: int = 1,
    out: _t.Pair[_t.Array] | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair[_t.T]:
    """(dz, 0) where x > 0, otherwise (dz * weight, dz * x), each summed to its operand's shape.

    Example:
        >>> dnnact.prelu_backward([[1, 1]], [[-1, 2]], [0.25])
        (array([[0.25, 1.  ]]), array([-1.]))
    """
    return _backward("prelu", dz, (x, weight), (axis,), out, backend, accumulate, False, needs)


def bias_activation(
    x: _t.Like[_t.T],
    bias: _t.Array,
    activation: _t.Activation,
    *,
    axis: int = -1,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    **params: _t.Parameter,
) -> _t.T:
    """activation(x + bias, **params) in one pass. `bias` is placed like `prelu`'s weight.

    Example:
        >>> dnnact.bias_activation([[-1, 2]], [2, -3], "relu")
        array([[1., 0.]])
    """
    name, values = _fuse("bias_activation", activation, params)
    return _forward(name, (x, bias), (*values, axis), out, backend)


def bias_activation_backward(
    dz: _t.Like[_t.T],
    x: _t.Array,
    bias: _t.Array,
    activation: _t.Activation,
    *,
    axis: int = -1,
    out: _t.Pair[_t.Array] | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
    **params: _t.Parameter,
) -> _t.Pair[_t.T]:
    """dz * activation'(x + bias) for both x and bias, each summed to its operand's shape.

    Example:
        >>> dnnact.bias_activation_backward([[1, 1]], [[-1, 2]], [2, -3], "relu")
        (array([[1., 0.]]), array([1., 0.]))
    """
    name, values = _fuse("bias_activation", activation, params, "_backward")
    return _backward(name, dz, (x, bias), (*values, axis), out, backend, accumulate, False, needs)


def gated_activation(
    gate: _t.Like[_t.T],
    up: _t.Array,
    activation: _t.Activation = "silu",
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    **params: _t.Parameter,
) -> _t.T:
    """activation(gate, **params) * up in one pass: SwiGLU, GeGLU, ReGLU or GLU.

    Example:
        >>> dnnact.gated_activation([-1, 2], [3, 4], "relu")
        array([0., 8.])
    """
    name, values = _fuse("gated_activation", activation, params)
    return _forward(name, (gate, up), values, out, backend)


def gated_activation_backward(
    dz: _t.Like[_t.T],
    gate: _t.Array,
    up: _t.Array,
    activation: _t.Activation = "silu",
    *,
    out: _t.Pair[_t.Array] | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
    **params: _t.Parameter,
) -> _t.Pair[_t.T]:
    """(dz * up * activation'(gate), dz * activation(gate)), each summed to its operand's shape.

    Example:
        >>> dnnact.gated_activation_backward([1, 1], [-1, 2], [3, 4], "relu")
        (array([0., 4.]), array([0., 2.]))
    """
    name, values = _fuse("gated_activation", activation, params, "_backward")
    return _backward(name, dz, (gate, up), values, out, backend, accumulate, False, needs)


def sum_to_shape(
    x: _t.Like[_t.T],
    shape: _t.Shape,
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.T:
    """Sum x over the axes along which an array of `shape` would be broadcast to it.

    Example:
        >>> dnnact.sum_to_shape([[1, 2], [3, 4]], (2,))
        array([4., 6.])
    """
    return _forward("sum_to_shape", (x,), (shape,), out, backend)


_complete(globals())
