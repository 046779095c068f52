"""The rows of `linear`, and how each library computes one."""

import ctypes
import functools
import itertools
import math
import os
import subprocess
import tempfile
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import dnnact
from tests.support import products

# So that the weights come from memory, as in a model.
_ROTATED_BYTES = 96 * 2**20


@dataclass(frozen=True)
class Linear:
    rows: int
    depth: int
    columns: int
    # One of: transposed, bfloat16, gelu, packed, backward.
    variant: str = ""
    group: str = "linear"

    @property
    def name(self) -> str:
        return f"linear {self.rows}x{self.depth} -> {self.columns} {self.variant}".strip()

    @property
    def activation(self) -> str | None:
        return "gelu" if self.variant == "gelu" else None

    @property
    def multiply_adds(self) -> int:
        return self.rows * self.depth * self.columns * (2 if self.variant == "backward" else 1)

    def data(self):
        """x, the weights, the bias and the incoming gradient: the same in every process."""
        dtype = ml_dtypes.bfloat16 if self.variant == "bfloat16" else np.float32
        random = np.random.default_rng(0)
        shapes = (self.rows, self.depth), (self.columns, self.depth), self.columns
        x, weight, bias, incoming = (
            random.standard_normal(shape, np.float32).astype(dtype)
            for shape in (*shapes, (self.rows, self.columns))
        )
        weight = (weight / self.depth**0.5).astype(dtype)
        order = "F" if self.variant == "transposed" else "C"
        copies = math.ceil(_ROTATED_BYTES / weight.nbytes)
        return x, [weight.copy(order) for _ in range(copies)], bias, incoming


def _in_turn(function, operands):
    for operand in operands:
        function(operand)
    turns = itertools.cycle(operands)
    return lambda: function(next(turns))


def _dnnact(row: Linear, backend=None):
    x, weights, bias, incoming = row.data()
    given = [*map(dnnact.pack, weights)] if row.variant == "packed" else weights
    if row.variant == "backward":
        function = functools.partial(
            dnnact.linear_backward, incoming, x, bias=bias, backend=backend
        )
        products.check_backward(function(given[0]), incoming, x, weights[0], bias)
    else:
        function = functools.partial(
            dnnact.linear, x, bias=bias, activation=row.activation, backend=backend
        )
        products.check_forward(function(given[0]), x, weights[0], bias, row.activation)
    return _in_turn(function, given)


def _torch(row: Linear, packed=False):
    import torch
    from torch.nn import functional

    from bench.torch_ops import as_tensor

    x, weights, bias, incoming = row.data()
    x, bias, incoming, *weights = map(as_tensor, (x, bias, incoming, *weights))
    if packed:
        if row.variant == "backward":
            return None
        mkldnn = torch.ops.mkldnn
        fused = ("gelu", [], "none") if row.activation else ("none", [], "")
        weights = [mkldnn._reorder_linear_weight(w.contiguous(), row.rows) for w in weights]
        return _in_turn(lambda w: mkldnn._linear_pointwise(x, w, bias, *fused), weights)
    if row.variant == "backward":
        return _in_turn(lambda w: (incoming @ w, incoming.t() @ x, incoming.sum(0)), weights)
    if row.activation:
        return _in_turn(lambda w: functional.gelu(functional.linear(x, w, bias)), weights)
    return _in_turn(lambda w: functional.linear(x, w, bias), weights)


def _numpy(row: Linear):
    if row.variant in ("bfloat16", "gelu"):
        return None
    from threadpoolctl import threadpool_limits

    threadpool_limits(len(os.sched_getaffinity(0)), "blas")
    x, weights, bias, incoming = row.data()
    if row.variant == "backward":
        return _in_turn(lambda w: (incoming @ w, incoming.T @ x, incoming.sum(0)), weights)
    return _in_turn(lambda w: np.add(z := x @ w.T, bias, out=z), weights)


def _onnx_models(row: Linear):
    """The input, and a model for each weight, which holds it as a constant."""
    from onnx import TensorProto, helper, numpy_helper

    x, weights, bias, _ = row.data()
    nodes = [helper.make_node("Gemm", ["x", "w", "b"], ["z"], transB=1)]
    nodes += [helper.make_node("Gelu", ["z"], ["y"])] if row.activation else []
    ends = ("x", x.shape), (nodes[-1].output[0], (row.rows, row.columns))
    inputs, outputs = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in ends)

    def model(index, weight):
        # OpenVINO would share equal constants.
        constants = {"w": np.ascontiguousarray(weight) + np.float32(index * 1e-6), "b": bias}
        held = [numpy_helper.from_array(value, name) for name, value in constants.items()]
        graph = helper.make_graph(nodes, "row", inputs, outputs, held)
        made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        return made.SerializeToString()

    return {"x": x}, itertools.starmap(model, enumerate(weights))


@functools.cache
def _onnxruntime_options():
    import onnxruntime

    # A model's layers share one pool of threads, so these sessions do too.
    onnxruntime.capi._pybind_state.set_global_thread_pool_sizes(len(os.sched_getaffinity(0)), 1)
    options = onnxruntime.SessionOptions()
    options.use_per_session_threads = False
    return options


def _onnxruntime(row: Linear):
    import onnxruntime

    if row.variant in ("bfloat16", "backward"):
        return None
    feeds, models = _onnx_models(row)
    options, providers = _onnxruntime_options(), ["CPUExecutionProvider"]
    sessions = [onnxruntime.InferenceSession(model, options, providers) for model in models]
    return _in_turn(lambda session: session.run(None, feeds), sessions)


def _openvino(row: Linear):
    import openvino

    if row.variant in ("bfloat16", "backward"):
        return None
    feeds, models = _onnx_models(row)
    core = openvino.Core()
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    requests = [
        core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
        for model in models
    ]
    return _in_turn(lambda r: r.infer(feeds, share_inputs=True, share_outputs=True), requests)


_PEAK = """
#ifdef __AVX512F__
typedef float Lanes __attribute__((vector_size(64)));
#elif defined(__AVX__)
typedef float Lanes __attribute__((vector_size(32)));
#else
typedef float Lanes __attribute__((vector_size(16)));
#endif
volatile float factor = 0.5f, sink;
void run(long count, int threads) {
#pragma omp parallel num_threads(threads)
  {
    Lanes sums[12], half = factor - (Lanes){};
    for (int i = 0; i < 12; ++i) sums[i] = half + (float)i;
    for (long left = count / threads / (3 * sizeof(Lanes)); left > 0; --left) {
#pragma GCC unroll 12
      for (int i = 0; i < 12; ++i) sums[i] = sums[i] * half + half;
    }
    for (int i = 0; i < 12; ++i) sink = sums[i][0];
  }
}
"""


def _peak(row: Linear):
    """The limit: as many float32 multiply-adds on all cores, from registers."""
    if row.rows < 128 or row.variant == "bfloat16":
        return None
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
        command = ["cc", *flags, "-x", "c", "-", "-o", f"{folder}/peak.so"]
        subprocess.run(command, input=_PEAK, text=True, check=True)
        run = ctypes.CDLL(f"{folder}/peak.so").run
    return functools.partial(run, ctypes.c_long(row.multiply_adds), len(os.sched_getaffinity(0)))


MAKERS = {
    "dnnact": _dnnact,
    "dnnact onednn": functools.partial(_dnnact, backend="onednn"),
    "peak": _peak,
    "torch": _torch,
    "torch packed": functools.partial(_torch, packed=True),
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "numpy": _numpy,
}
_LAYERS = (384, 1536), (768, 3072), (3072, 768)
_VARIANTS = "transposed", "bfloat16", "gelu", "packed", "backward"
ROWS = [
    *(Linear(rows, *layer) for layer in _LAYERS for rows in (1, 8, 16, 37, 128, 1024)),
    *(Linear(128, 768, 3072, variant) for variant in _VARIANTS),
    # Off the scoreboard.
    *(Linear(rows, 768, 3072, v, "other linear") for v in _VARIANTS for rows in (1, 16, 1024)),
    *(Linear(rows, 1001, 999, group="other linear") for rows in (3, 50, 500)),
]
