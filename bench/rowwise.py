"""The rows of the row operations, and how each library computes one."""

import functools
from dataclasses import dataclass

import numpy as np

import dnnact
from bench import engines
from tests.support import rows
from tests.support.rules import normal

_EPS = 1e-5


@dataclass(frozen=True)
class Rowwise:
    op: str
    shape: tuple
    backward: bool = False
    axis: int = -1
    group: str = "rowwise"

    @property
    def name(self) -> str:
        words = self.op, "backward" if self.backward else "forward", "x".join(map(str, self.shape))
        return " ".join(words) + f" axis {self.axis}" * (self.axis != -1)

    @property
    def is_norm(self) -> bool:
        return rows.PARAMETERS[self.op] > 0

    def data(self):
        """The inputs, and the incoming gradient. A softmax's backward starts from its result."""
        x, count = normal(self.shape), rows.PARAMETERS[self.op]
        if self.backward and not self.is_norm:
            x = rows.forward(self.op, x, axis=self.axis).astype(np.float32)
        return [x, *(normal(x.shape[-1], seed=2 + i) for i in range(count))], normal(
            x.shape, seed=1
        )


def _dnnact(row: Rowwise):
    inputs, incoming = row.data()
    params = {"eps": _EPS} if row.is_norm else {"axis": row.axis}
    if row.backward:
        start = {} if row.is_norm else {"from_output": True}
        function = getattr(dnnact, row.op + "_backward")
        call = functools.partial(function, incoming, *inputs, **params, **start)
        rows.check_backward(row.op, call(), incoming, normal(row.shape), *inputs[1:], **params)
    else:
        call = functools.partial(getattr(dnnact, row.op), *inputs, **params)
        rows.check_forward(row.op, call(), *inputs, **params)
    return call


def _torch(row: Rowwise, compiled=False):
    import torch
    from torch.nn import functional

    inputs, incoming = row.data()
    incoming, x, *rest = map(torch.from_numpy, (incoming, *inputs))
    last, aten = row.shape[-1:], torch.ops.aten
    if not row.is_norm and row.backward:
        operator = getattr(torch, f"_{row.op}_backward_data")
        function, arguments = operator, (incoming, x, row.axis, torch.float32)
    elif not row.is_norm:
        function, arguments = getattr(torch, row.op), (x, row.axis)
    elif not row.backward:
        function, arguments = getattr(functional, row.op), (x, last, *rest, _EPS)
    elif row.op == "layer_norm":  # with the statistics that forward keeps
        kept = aten.native_layer_norm(x, last, *rest, _EPS)[1:]
        function = aten.native_layer_norm_backward.default
        arguments = incoming, x, last, *kept, *rest, [True] * 3
    else:  # which has no kernel on the CPU

        def function(dy, x, slope, weight):
            y, g = x * slope, dy * weight
            return (g - y * (g * y).mean(-1, keepdim=True)) * slope, (dy * y).sum_to_size(last)

        arguments = incoming, x, (x.square().mean(-1, keepdim=True) + _EPS).rsqrt(), *rest
    if compiled:
        torch.compiler.reset()
        return functools.partial(torch.compile(lambda *a: function(*a), dynamic=False), *arguments)
    return functools.partial(function, *arguments)


def _written_out(row: Rowwise, library):
    """The forward pass in NumPy's or JAX's words."""

    def softmax(x):
        odds = library.exp(shifted := x - x.max(row.axis, keepdims=True))
        total = odds.sum(row.axis, keepdims=True)
        return odds / total if row.op == "softmax" else shifted - library.log(total)

    def norm(x, weight, *bias):
        x = x - x.mean(-1, keepdims=True) if bias else x
        return sum(bias, x * (1 / library.sqrt((x * x).mean(-1, keepdims=True) + _EPS)) * weight)

    return norm if row.is_norm else softmax


def _numpy(row: Rowwise):
    return None if row.backward else functools.partial(_written_out(row, np), *row.data()[0])


def _jax(row: Rowwise):
    import jax
    from jax import numpy as jnp

    def backward(dy, x, *rest):
        if row.is_norm:
            return jax.vjp(_written_out(row, jnp), x, *rest)[1](dy)
        if row.op == "softmax":
            return x * (dy - (x * dy).sum(row.axis, keepdims=True))
        return dy - jnp.exp(x) * dy.sum(row.axis, keepdims=True)

    inputs, incoming = row.data()
    arrays = [*map(jnp.asarray, [incoming] * row.backward + inputs)]
    jitted = jax.jit(backward if row.backward else _written_out(row, jnp))
    return lambda: jax.block_until_ready(jitted(*arrays))


def _on_engine(row: Rowwise, engine):
    if row.backward:
        return None
    x, *rest = row.data()[0]
    nodes = {
        "softmax": [("Softmax", ["x"], {"axis": row.axis})],
        "log_softmax": [("LogSoftmax", ["x"], {"axis": row.axis})],
        "layer_norm": [("LayerNormalization", ["x", "w", "b"], {"epsilon": _EPS})],
        # As exporters write it. Both engines look for this pattern.
        "rms_norm": [
            ("Pow", ["x", "two"], {}),
            ("ReduceMean", ["v0", "last"], {}),
            ("Add", ["v1", "eps"], {}),
            ("Sqrt", [], {}),
            ("Div", ["x", "v3"], {}),
            ("Mul", ["v4", "w"], {}),
        ],
    }[row.op]
    constants = dict(zip("wb", rest, strict=False))
    if row.op == "rms_norm":
        constants |= {"two": np.array(2, "f4"), "last": np.array([-1]), "eps": np.array(_EPS, "f4")}
    return functools.partial(engine(engines.chain(nodes, x, constants)), {"x": x})


MAKERS = {
    "dnnact": _dnnact,
    "torch": _torch,
    "torch.compile": functools.partial(_torch, compiled=True),
    "jax": _jax,
    "onnxruntime": functools.partial(_on_engine, engine=engines.onnxruntime),
    "openvino": functools.partial(_on_engine, engine=engines.openvino),
    "numpy": _numpy,
}
_SHAPES = (1, 768), (128, 768), (4096, 384), (12, 128, 128), (8, 50257), (100_000, 8)
ROWS = [
    *(
        Rowwise(op, shape, back)
        for op in rows.PARAMETERS
        for back in (False, True)
        for shape in _SHAPES
    ),
    # Off the scoreboard.
    *(
        Rowwise(op, shape, group="other rowwise")
        for op in ("softmax", "layer_norm")
        for shape in ((400_000, 2), (1, 1_000_000))
    ),
    *(
        Rowwise("softmax", (1, classes, 120, 120), axis=1, group="other rowwise")
        for classes in (21, 150)
    ),
]
