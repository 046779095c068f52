"""Operations on two inputs, with gradients that are summed to each operand's shape in one pass.

A backward function takes the incoming gradient `dz` first and returns a pair. `out` is a pair too,
whose None members are returned fresh; a gradient that `needs` leaves out comes back as None.
"""

from dnnact import _types as _t
from dnnact._ops.dispatch import backward_of_pair as _backward
from dnnact._ops.dispatch import forward as _forward
from dnnact._ops.fusion import fuse as _fuse


def add(
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """x + y, broadcast. `axis` places the lower-rank operand's first axis."""
    return _forward("add", (x, y), (axis,), out, backend)


def add_backward(
    dz: _t.Array,
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Pair | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair:
    """The gradients of `add`."""
    return _backward("add", dz, (x, y), (axis,), out, backend, accumulate, False, needs)


def sub(
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """x - y, broadcast. `axis` places the lower-rank operand's first axis."""
    return _forward("sub", (x, y), (axis,), out, backend)


def sub_backward(
    dz: _t.Array,
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Pair | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair:
    """The gradients of `sub`."""
    return _backward("sub", dz, (x, y), (axis,), out, backend, accumulate, False, needs)


def mul(
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """x * y, broadcast. `axis` places the lower-rank operand's first axis."""
    return _forward("mul", (x, y), (axis,), out, backend)


def mul_backward(
    dz: _t.Array,
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Pair | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair:
    """The gradients of `mul`."""
    return _backward("mul", dz, (x, y), (axis,), out, backend, accumulate, False, needs)


def div(
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """x / y, broadcast. `axis` places the lower-rank operand's first axis."""
    return _forward("div", (x, y), (axis,), out, backend)


def div_backward(
    dz: _t.Array,
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Pair | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair:
    """The gradients of `div`."""
    return _backward("div", dz, (x, y), (axis,), out, backend, accumulate, False, needs)


def maximum(
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """The larger of x and y, or NaN if either is. Broadcasts as `add` does."""
    return _forward("maximum", (x, y), (axis,), out, backend)


def maximum_backward(
    dz: _t.Array,
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Pair | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair:
    """The gradients of `maximum`. A tie gives each operand half."""
    return _backward("maximum", dz, (x, y), (axis,), out, backend, accumulate, False, needs)


def minimum(
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """The smaller of x and y, or NaN if either is. Broadcasts as `add` does."""
    return _forward("minimum", (x, y), (axis,), out, backend)


def minimum_backward(
    dz: _t.Array,
    x: _t.Array,
    y: _t.Array,
    *,
    axis: int | None = None,
    out: _t.Pair | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair:
    """The gradients of `minimum`. A tie gives each operand half."""
    return _backward("minimum", dz, (x, y), (axis,), out, backend, accumulate, False, needs)


def prelu(
    x: _t.Array,
    weight: _t.Array,
    *,
    axis: int = 1,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
) -> _t.Array:
    """x where it is positive, otherwise weight * x.

    A weight of size 1 is shared, a 1-D weight lies along `axis`, and any other must broadcast to x.
    """
    return _forward("prelu", (x, weight), (axis,), out, backend)


def prelu_backward(
    dz: _t.Array,
    x: _t.Array,
    weight: _t.Array,
    *,
    axis: int = 1,
    out: _t.Pair | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
) -> _t.Pair:
    """The gradients of `prelu`."""
    return _backward("prelu", dz, (x, weight), (axis,), out, backend, accumulate, False, needs)


def bias_activation(
    x: _t.Array,
    bias: _t.Array,
    activation: _t.Activation,
    *,
    axis: int = -1,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    **params: _t.Parameter,
) -> _t.Array:
    """activation(x + bias, **params) in one pass. `bias` is placed like `prelu`'s weight."""
    name, values = _fuse("bias_activation", activation, params)
    return _forward(name, (x, bias), (*values, axis), out, backend)


def bias_activation_backward(
    dz: _t.Array,
    x: _t.Array,
    bias: _t.Array,
    activation: _t.Activation,
    *,
    axis: int = -1,
    out: _t.Pair | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
    **params: _t.Parameter,
) -> _t.Pair:
    """The gradients of `bias_activation`."""
    name, values = _fuse("bias_activation", activation, params, "_backward")
    return _backward(name, dz, (x, bias), (*values, axis), out, backend, accumulate, False, needs)


def gated_activation(
    gate: _t.Array,
    up: _t.Array,
    activation: _t.Activation = "silu",
    *,
    out: _t.Array | None = None,
    backend: _t.Backend | None = None,
    **params: _t.Parameter,
) -> _t.Array:
    """activation(gate, **params) * up in one pass: SwiGLU, GeGLU, ReGLU or GLU."""
    name, values = _fuse("gated_activation", activation, params)
    return _forward(name, (gate, up), values, out, backend)


def gated_activation_backward(
    dz: _t.Array,
    gate: _t.Array,
    up: _t.Array,
    activation: _t.Activation = "silu",
    *,
    out: _t.Pair | None = None,
    backend: _t.Backend | None = None,
    accumulate: bool = False,
    needs: _t.Needs = (True, True),
    **params: _t.Parameter,
) -> _t.Pair:
    """The gradients of `gated_activation`."""
    name, values = _fuse("gated_activation", activation, params, "_backward")
    return _backward(name, dz, (gate, up), values, out, backend, accumulate, False, needs)


def sum_to_shape(
    x: _t.Array, shape: _t.Shape, *, out: _t.Array | None = None, backend: _t.Backend | None = None
) -> _t.Array:
    """Sum x over the axes along which an array of `shape` would be broadcast to it."""
    return _forward("sum_to_shape", (x,), (shape,), out, backend)
