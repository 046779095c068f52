"""Drop-ins for the `torch.nn` modules that normalize rows."""

from typing import Any

from torch import Tensor, nn

from dnnact.torch._layers import known
from dnnact.torch._layers.activations import DropIn

__all__ = ["LayerNorm", "LogSoftmax", "RMSNorm", "Softmax"]


class Softmax(DropIn, nn.Softmax):
    _name = "softmax"

    def _compute(self, x: Tensor) -> Tensor:
        return known.softmax(self, x)


class LogSoftmax(DropIn, nn.LogSoftmax):
    _name = "log_softmax"

    def _compute(self, x: Tensor) -> Tensor:
        return known.log_softmax(self, x)


class LayerNorm(DropIn, nn.LayerNorm):
    _name = "layer_norm"

    def _compute(self, x: Tensor) -> Tensor:
        return known.layer_norm(self, x)


class RMSNorm(DropIn, nn.RMSNorm):
    _name = "rms_norm"

    def _compute(self, x: Tensor) -> Tensor:
        return known.rms_norm(self, x)

    def forward(self, x: Tensor) -> Any:  # PyTorch's name for the argument
        return super().forward(x)
