"""The classes whose `forward` dnnact knows, each with the function that stands for it."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from dnnact.torch._ops import equivalents, products
from dnnact.torch._ops.fallback import Outcome, check, require
from dnnact.torch._ops.frozen import freeze_of
from dnnact.torch._ops.originals import Place, places_of
from dnnact.torch._private import CONV_FORWARD, explicit_padding


def linear(layer: nn.Linear, x: Tensor) -> Outcome:
    return products.linear(x, layer.weight, layer.bias, freeze_of(layer))


def transposed_linear(layer: Any, x: Tensor) -> Outcome:
    """transformers' Conv1D. It takes a view of x, which fails for some strides."""
    check(x)
    require(x.is_contiguous() and layer.bias is not None and layer.bias.shape == (layer.nf,))
    return products.linear(x, layer.weight, layer.bias, freeze_of(layer), is_transposed=True)


def conv(layer: nn.Conv1d | nn.Conv2d | nn.Conv3d, x: Tensor) -> Outcome:
    require(CONV_FORWARD not in vars(layer), f"its {CONV_FORWARD} is wrapped")
    options = products.ConvOptions(layer.stride, layer.padding, layer.dilation, layer.groups)
    if layer.padding_mode != "zeros":
        x = functional.pad(x, explicit_padding(layer), layer.padding_mode)
        options = options._replace(padding=0)
    rank = 3 if isinstance(layer, nn.Conv1d) else 4 if isinstance(layer, nn.Conv2d) else 5
    return products.conv(x, layer.weight, layer.bias, rank, options, freeze_of(layer))


def max_pool(layer: nn.MaxPool2d, x: Tensor) -> Tensor:
    require(not layer.return_indices)
    stride = layer.stride or layer.kernel_size
    return equivalents.max_pool(
        x, layer.kernel_size, stride, layer.padding, layer.dilation, layer.ceil_mode
    )


def softmax(layer: nn.Softmax, x: Tensor) -> Tensor:
    return equivalents.softmax(x, "softmax", layer.dim)


def log_softmax(layer: nn.LogSoftmax, x: Tensor) -> Tensor:
    return equivalents.softmax(x, "log_softmax", layer.dim)


def layer_norm(layer: nn.LayerNorm, x: Tensor) -> Tensor:
    shape = layer.normalized_shape
    return equivalents.normalize(x, "layer_norm", shape, layer.eps, layer.weight, layer.bias)


def rms_norm(layer: nn.RMSNorm, x: Tensor) -> Tensor:
    return equivalents.normalize(x, "rms_norm", layer.normalized_shape, layer.eps, layer.weight)


def llama_norm(layer: Any, x: Tensor) -> Tensor:
    return equivalents.written_rms_norm(x, layer.weight, layer.variance_epsilon)


def gemma_norm(layer: Any, x: Tensor) -> Tensor:
    """It stores its scale less 1, and adds that in float32."""
    check(x, layer.weight)
    return equivalents.written_rms_norm(x, 1 + layer.weight.float(), layer.eps, is_mixed=True)


class Layer(NamedTuple):
    forward: Callable[[Any, Tensor], Tensor | Outcome]
    # What it stands for, which must still be what PyTorch or transformers put there.
    places: tuple[Place, ...]


# Each with its function, and the operation of PyTorch's that its own `forward` calls.
_OF_TORCH: dict[type, tuple[Callable[[Any, Tensor], Tensor | Outcome], str]] = {
    nn.Linear: (linear, "linear"),
    nn.modules.linear.NonDynamicallyQuantizableLinear: (linear, "linear"),
    nn.Conv1d: (conv, "conv1d"),
    nn.Conv2d: (conv, "conv2d"),
    nn.Conv3d: (conv, "conv3d"),
    nn.MaxPool2d: (max_pool, "max_pool2d"),
    nn.Softmax: (softmax, "softmax"),
    nn.LogSoftmax: (log_softmax, "log_softmax"),
    nn.LayerNorm: (layer_norm, "layer_norm"),
    nn.RMSNorm: (rms_norm, "rms_norm"),
}
_LLAMA_NORMS = (
    *("LlamaRMSNorm", "MistralRMSNorm", "MixtralRMSNorm", "Phi3RMSNorm", "GraniteRMSNorm"),
    *("Qwen2RMSNorm", "Qwen2MoeRMSNorm", "Qwen3RMSNorm", "Qwen3MoeRMSNorm", "SmolLM3RMSNorm"),
    *("T5LayerNorm", "MT5LayerNorm"),
)
_GEMMA_NORMS = ("GemmaRMSNorm", "Gemma2RMSNorm", "Gemma3RMSNorm")
# By name, so that transformers need not be imported.
OF_TRANSFORMERS: dict[str, tuple[Callable[[Any, Tensor], Tensor | Outcome], str]] = {
    "Conv1D": (transposed_linear, "addmm"),
    **dict.fromkeys(_LLAMA_NORMS, (llama_norm, "rsqrt")),
    **dict.fromkeys(_GEMMA_NORMS, (gemma_norm, "rsqrt")),
}


@cache
def _layer(kind: type, forward: Callable[[Any, Tensor], Tensor | Outcome], operation: str) -> Layer:
    methods = [(kind, name) for name in ("forward", CONV_FORWARD, "_norm") if hasattr(kind, name)]
    return Layer(forward, (*methods, *places_of(operation)))


def layer_of(module: nn.Module) -> Layer | None:
    """None for a subclass too, since that may compute anything."""
    kind: type = type(module)
    if kind.__module__.startswith("transformers."):
        known = OF_TRANSFORMERS.get(kind.__qualname__)
    else:
        known = _OF_TORCH.get(kind)
    return _layer(kind, *known) if known else None
