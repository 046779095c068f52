"""The rows of `conv`, and how each library computes one."""

import functools
from dataclasses import dataclass

import numpy as np

import dnnact
from bench import engines
from bench.rotation import copies_of, in_turn
from tests.support import convolutions

# Each copy needs a session of each engine, which costs megabytes.
_MOST_COPIES = 64


@dataclass(frozen=True)
class Conv:
    batch: int
    channels: int
    filters: int
    size: int
    kernel: int
    stride: int = 1
    groups: int = 1
    # One of: backward, plain, channels-first.
    variant: str = ""
    group: str = "conv"

    @property
    def name(self) -> str:
        words = [f"conv {self.batch}x{self.channels}x{self.size}x{self.size} -> {self.filters}"]
        words += [f"{self.kernel}x{self.kernel}", "stride 2" * (self.stride == 2)]
        return " ".join(filter(None, [*words, "depthwise" * (self.groups > 1), self.variant]))

    @property
    def options(self) -> dict:
        return {"stride": self.stride, "padding": self.kernel // 2, "groups": self.groups}

    def data(self):
        """x, the weights, the bias and the incoming gradient: the same in every process."""
        normal = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
        output = (self.size - 1) // self.stride + 1
        x = normal((self.batch, self.channels, self.size, self.size))
        incoming = normal((self.batch, self.filters, output, output))
        if self.variant != "channels-first":
            x, incoming = map(convolutions.channels_last, (x, incoming))
        weight = normal((self.filters, self.channels // self.groups, self.kernel, self.kernel))
        weights = copies_of(weight / weight[0].size ** 0.5)[:_MOST_COPIES]
        return x, weights, normal(self.filters), incoming


def _dnnact(row: Conv, cache_size=1024):
    dnnact.configure(cache_size=cache_size)
    x, weights, bias, incoming = row.data()
    given = weights if row.variant in ("backward", "plain") else [*map(dnnact.pack, weights)]
    if row.variant == "backward":
        function = functools.partial(dnnact.conv_backward, incoming, x, bias=bias, **row.options)
        if cache_size:
            got = function(given[0])
            convolutions.check_backward(got, incoming, x, weights[0], bias, **row.options)
    else:
        function = functools.partial(dnnact.conv, x, bias=bias, activation="relu", **row.options)
        got = function(given[0])[-1:]
        convolutions.check_forward(got, x[-1:], weights[0], bias, "relu", **row.options)
    return in_turn(function, given)


def _torch(row: Conv, packed=False):
    import torch
    from torch.nn import functional

    x, weights, bias, incoming = row.data()
    x, bias, incoming, *weights = map(torch.from_numpy, (x, bias, incoming, *weights))
    if row.variant != "channels-first":
        weights = [weight.to(memory_format=torch.channels_last) for weight in weights]
    stride, padding = [row.stride] * 2, [row.kernel // 2] * 2
    if packed:
        if row.variant in ("backward", "plain"):
            return None
        mkldnn, options = torch.ops.mkldnn, (padding, stride, [1, 1], row.groups)
        weights = [mkldnn._reorder_convolution_weight(w, *options, x.shape) for w in weights]
        fused = mkldnn._convolution_pointwise
        return in_turn(lambda w: fused(x, w, bias, *options, "relu", [], ""), weights)
    if row.variant == "backward":
        options = [row.filters], stride, padding, [1, 1], False, [0, 0], row.groups, [True] * 3
        backward = torch.ops.aten.convolution_backward
        return in_turn(lambda w: backward(incoming, x, w, *options), weights)
    return in_turn(lambda w: functional.conv2d(x, w, bias, **row.options).relu_(), weights)


def _on_engine(row: Conv, engine):
    if row.variant in ("backward", "plain"):
        return None
    x, weights, bias, _ = row.data()
    options = {"strides": [row.stride] * 2, "pads": [row.kernel // 2] * 4, "group": row.groups}
    if row.variant == "channels-first":
        nodes = [("Conv", ["x", "w", "b"], options), ("Relu", [], {})]
        return engines.rotating(engine, nodes, x, weights, bias)
    # ONNX says channels-last with transposes, which both engines fold into their own layouts.
    nodes = [
        ("Transpose", ["x"], {"perm": [0, 3, 1, 2]}),
        ("Conv", ["v0", "w", "b"], options),
        ("Relu", [], {}),
        ("Transpose", [], {"perm": [0, 2, 3, 1]}),
    ]
    return engines.rotating(engine, nodes, x.transpose(0, 2, 3, 1), weights, bias)


MAKERS = {
    "dnnact": _dnnact,
    "dnnact, no cache": functools.partial(_dnnact, cache_size=0),
    "torch": _torch,
    "torch packed": functools.partial(_torch, packed=True),
    "onnxruntime": functools.partial(_on_engine, engine=engines.onnxruntime),
    "openvino": functools.partial(_on_engine, engine=engines.openvino),
}


def _resnet_50():
    """Its distinct layers, as (channels, filters, size, kernel, stride)."""
    layers, channels, size = [(3, 64, 224, 7, 2)], 64, 56
    for width, stride in (64, 1), (128, 2), (256, 2), (512, 2):
        layers += [(channels, width, size, 1, 1), (width, width, size, 3, stride)]
        layers += [(channels, 4 * width, size, 1, stride)]
        channels, size = 4 * width, size // stride
        layers += [(width, channels, size, 1, 1), (channels, width, size, 1, 1)]
        layers += [(width, width, size, 3, 1)]
    return list(dict.fromkeys(layers))


RESNET_50 = _resnet_50()
_DEPTHWISE = [(144, 144, 56, 3, 1, 144), (576, 576, 14, 3, 2, 576)]
_THREE = [(64, 64, 56, 3), (512, 128, 28, 1), (256, 256, 14, 3)]
ROWS = [
    *(Conv(batch, *layer) for batch in (1, 8) for layer in (*RESNET_50, *_DEPTHWISE)),
    *(Conv(8, *layer, variant="backward", group="conv backward") for layer in _THREE),
    # Off the scoreboard.
    *(
        Conv(1, *layer, variant=variant, group="other conv")
        for variant in ("plain", "channels-first")
        for layer in _THREE
    ),
    Conv(3, 37, 91, 61, 5, group="other conv"),
]
