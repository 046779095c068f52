"""The rows of `linear`, and how each library computes one."""

import functools
import os
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import dnnact
from bench import engines, peak
from bench.rotation import copies_of, in_turn
from tests.support import products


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
        return x, copies_of(weight, order), bias, incoming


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
    return in_turn(function, given)


def _torch(row: Linear, packed=False):
    import torch
    from torch.nn import functional

    from bench.torch_ops import as_tensor

    x, weights, bias, incoming = row.data()
    x, bias, incoming, *weights = map(as_tensor, (x, bias, incoming, *weights))
    if packed:
        mkldnn = torch.ops.mkldnn
        lacks_dtype = x.dtype is torch.bfloat16 and not mkldnn._is_mkldnn_bf16_supported()
        if row.variant == "backward" or lacks_dtype:
            return None
        fused = ("gelu", [], "none") if row.activation else ("none", [], "")
        weights = [mkldnn._reorder_linear_weight(w.contiguous(), row.rows) for w in weights]
        return in_turn(lambda w: mkldnn._linear_pointwise(x, w, bias, *fused), weights)
    if row.variant == "backward":
        return in_turn(lambda w: (incoming @ w, incoming.t() @ x, incoming.sum(0)), weights)
    if row.activation:
        return in_turn(lambda w: functional.gelu(functional.linear(x, w, bias)), weights)
    return in_turn(lambda w: functional.linear(x, w, bias), weights)


def _numpy(row: Linear):
    if row.variant in ("bfloat16", "gelu"):
        return None
    from threadpoolctl import threadpool_limits

    threadpool_limits(len(os.sched_getaffinity(0)), "blas")
    x, weights, bias, incoming = row.data()
    if row.variant == "backward":
        return in_turn(lambda w: (incoming @ w, incoming.T @ x, incoming.sum(0)), weights)
    return in_turn(lambda w: np.add(z := x @ w.T, bias, out=z), weights)


def _on_engine(row: Linear, engine):
    if row.variant in ("bfloat16", "backward"):
        return None
    x, weights, bias, _ = row.data()
    nodes = [("Gemm", ["x", "w", "b"], {"transB": 1}), *[("Gelu", [], {})] * bool(row.activation)]
    return engines.rotating(engine, nodes, x, weights, bias)


def _peak(row: Linear):
    """The limit: as many float32 multiply-adds on all cores, from registers."""
    if row.rows < 128 or row.variant == "bfloat16":
        return None
    return peak.multiplying(row.multiply_adds, "float32")


MAKERS = {
    "dnnact": _dnnact,
    "dnnact onednn": functools.partial(_dnnact, backend="onednn"),
    "peak": _peak,
    "torch": _torch,
    "torch packed": functools.partial(_torch, packed=True),
    "onnxruntime": functools.partial(_on_engine, engine=engines.onnxruntime),
    "openvino": functools.partial(_on_engine, engine=engines.openvino),
    "numpy": _numpy,
}
LAYERS = (384, 1536), (768, 3072), (3072, 768)
_VARIANTS = "transposed", "bfloat16", "gelu", "packed", "backward"
ROWS = [
    *(Linear(rows, *layer) for layer in LAYERS for rows in (1, 8, 16, 37, 128, 1024)),
    *(Linear(128, 768, 3072, variant) for variant in _VARIANTS),
    # Off the scoreboard.
    *(Linear(rows, 768, 3072, v, "other linear") for v in _VARIANTS for rows in (1, 16, 1024)),
    *(Linear(rows, 1001, 999, group="other linear") for rows in (3, 50, 500)),
]
