"""How each library computes a row. A maker returns the call to time, or None if it has none."""

import functools

import numpy as np

import dnnact
from bench import convolutions, products, rowwise
from bench.rows import Row


def _dnnact(row: Row, backend="auto", **settings):
    dnnact.configure(**{"cache_size": 1024, "pool_bytes": "512MiB", **settings})
    dnnact.cache_clear()
    inputs, incoming = row.data()
    keywords = {} if backend == "auto" else {"backend": backend}
    call = row.in_dnnact(*[incoming] * row.backward, *inputs, **keywords)
    try:
        results = call()
    except dnnact.UnsupportedError:
        return None
    if backend == "auto" and not settings:
        row.check(inputs, incoming, results)
    return call


def _copy(row: Row):
    """The limit: half the row's bytes read and half written, on all cores."""
    import torch

    source = torch.ones(max(row.bytes_moved() // 8, 1))
    return functools.partial(torch.ones_like(source).copy_, source)


def _numpy(row: Row):
    renamed = {"sub": "subtract", "mul": "multiply", "div": "divide", "round": "rint"}
    name = renamed.get(row.op, row.op)
    ufunc = np.maximum if name == "relu" else getattr(np, name, None)
    if row.backward or row.params or not isinstance(ufunc, np.ufunc):
        return None
    inputs, _ = row.data()
    return functools.partial(ufunc, *inputs, *([0] if name == "relu" else []))


def _torch(row: Row, compiled=False):
    import torch

    from bench import torch_ops

    inputs, incoming = row.data()
    tensors = [
        torch_ops.as_tensor(x.reshape(s)) for x, s in zip(inputs, row.placed_shapes, strict=True)
    ]
    if row.backward:
        tensors.insert(0, torch_ops.as_tensor(incoming))
    function = torch_ops.function_for(row)
    if compiled:
        torch.compiler.reset()
        function = torch.compile(torch_ops.wrapped(function), dynamic=False, fullgraph=True)
    return functools.partial(function, *tensors)


def _jax(row: Row):
    import jax
    from jax import numpy as jnp

    jax.config.update("jax_enable_x64", row.dtype == "float64")

    def activation(name):
        special = {
            "gelu": lambda x: jax.nn.gelu(x, approximate=bool(row.params)),
            "rrelu": lambda x: jax.nn.leaky_relu(x, (1 / 8 + 1 / 3) / 2),
            "affine": lambda x: row.params["scale"] * x + row.params["shift"],
            "pow": lambda x: x ** row.params["exponent"],
            "clip": lambda x: jnp.clip(x, **row.params),
            "prelu": lambda x, w: jnp.where(x > 0, x, w * x),
            "bias_activation": lambda x, bias: activation(row.activation)(x + bias),
            "gated_activation": lambda gate, up: activation(row.activation)(gate) * up,
        }
        alias = {
            "hardsigmoid": "hard_sigmoid",
            "hardswish": "hard_swish",
            "softsign": "soft_sign",
            "sub": "subtract",
            "mul": "multiply",
            "div": "divide",
        }.get(name, name)
        return special.get(name) or getattr(jax.nn, alias, None) or getattr(jnp, alias)

    def gradients(incoming, *inputs):
        if row.from_output:
            (y,) = inputs
            return incoming * (y * (1 - y) if row.op == "sigmoid" else 1 - y * y)
        found = jax.vjp(activation(row.op), *inputs)[1](incoming)
        return [g for g, needed in zip(found, row.needs, strict=True) if needed]

    inputs, incoming = row.data()
    arrays = [jnp.asarray(x.reshape(s)) for x, s in zip(inputs, row.placed_shapes, strict=True)]
    if not row.backward:
        jitted = jax.jit(activation(row.op))
        return lambda: jitted(*arrays).block_until_ready()
    arrays.insert(0, jnp.asarray(incoming))
    jitted = jax.jit(gradients)
    return lambda: jax.block_until_ready(jitted(*arrays))


def _onnx_model(row: Row):
    """The forward pass as a graph, with its inputs; None where ONNX has no plain form of it."""
    from onnx import helper

    names = "Relu Elu Celu Selu Sigmoid Tanh Gelu Mish Softplus Softsign HardSwish LeakyRelu"
    names += " Abs Sqrt Reciprocal Exp Log Round Add Sub Mul Div PRelu"
    known = {name.lower(): name for name in names.split()} | {"maximum": "Max"}
    own = (row.activation or row.op).replace("_", "")
    if (
        row.backward
        or row.dtype == "bfloat16"
        or row.layout != "contiguous"
        or own not in {*known, "silu"}
    ):
        return None
    feeds = dict(zip("xy", map(np.reshape, row.data()[0], row.placed_shapes), strict=False))
    nodes = []

    def node(kind, *sources, **attributes):
        nodes.append(helper.make_node(kind, sources, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    sources = list(feeds) if row.activation is None else ["x"]
    if row.op == "bias_activation":
        sources = [node("Add", "x", "y")]
    result = (
        node("Mul", *sources, node("Sigmoid", *sources))
        if own == "silu"
        else node(known[own], *sources, **row.params)
    )
    if row.op == "gated_activation":
        result = node("Mul", result, "y")
    kind = helper.np_dtype_to_tensor_dtype(row.numpy_dtype)
    described = [helper.make_tensor_value_info(name, kind, x.shape) for name, x in feeds.items()]
    graph = helper.make_graph(
        nodes, "row", described, [helper.make_tensor_value_info(result, kind, row.result_shape)]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return model.SerializeToString(), feeds


def _onnxruntime(row: Row):
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    if (built := _onnx_model(row)) is None:
        return None
    try:
        session = onnxruntime.InferenceSession(built[0], providers=["CPUExecutionProvider"])
    except errors.NotImplemented:
        return None
    return functools.partial(session.run, None, built[1])


def _openvino(row: Row):
    import openvino

    if row.dtype == "float64" or (built := _onnx_model(row)) is None:  # it would compute in float32
        return None
    core = openvino.Core()
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(built[0]), "CPU", settings).create_infer_request()
    return functools.partial(request.infer, built[1], share_inputs=True, share_outputs=True)


# The module that each needs, and its maker for elementwise rows.
PEERS = {
    "torch": ("torch", _torch),
    "torch packed": ("torch", None),
    "torch.compile": ("torch", functools.partial(_torch, compiled=True)),
    "jax": ("jax", _jax),
    "onnxruntime": ("onnxruntime", _onnxruntime),
    "openvino": ("openvino", _openvino),
    "numpy": ("numpy", _numpy),
}
VARIANTS = {
    "dnnact simd": ("dnnact", functools.partial(_dnnact, backend="simd")),
    "dnnact onednn": ("dnnact", functools.partial(_dnnact, backend="onednn")),
    "dnnact, no cache": ("dnnact", functools.partial(_dnnact, cache_size=0)),
    "dnnact, no pool": ("dnnact", functools.partial(_dnnact, pool_bytes=0)),
}
CONTENDERS = {
    "dnnact": ("dnnact", _dnnact),
    **VARIANTS,
    "copy": ("torch", _copy),
    "peak": ("numpy", None),
    **PEERS,
}


_MAKERS = {
    products.Linear: products.MAKERS,
    convolutions.Conv: convolutions.MAKERS,
    rowwise.Rowwise: rowwise.MAKERS,
}


def make(name: str, row):
    maker = CONTENDERS[name][1] if isinstance(row, Row) else _MAKERS[type(row)].get(name)
    return maker and maker(row)
