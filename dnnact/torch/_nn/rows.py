"""Drop-ins for the `torch.nn` modules that normalize rows."""

from typing import Any

from torch import Tensor, nn

from dnnact.torch._nn.activations import DropIn
from dnnact.torch._ops.equivalents import normalize, softmax

__all__ = ["LayerNorm", "LogSoftmax", "RMSNorm", "Softmax"]


class _Softmax(DropIn):
    def _compute(self, x: Tensor) -> Tensor:
        return softmax(x, self._name, self.dim)


class Softmax(_Softmax, nn.Softmax):
    _name = "softmax"


class LogSoftmax(_Softmax, nn.LogSoftmax):
    _name = "log_softmax"


class LayerNorm(DropIn, nn.LayerNorm):
    _name = "layer_norm"

    def _compute(self, x: Tensor) -> Tensor:
        return normalize(x, self._name, self.normalized_shape, self.eps, self.weight, self.bias)


class RMSNorm(DropIn, nn.RMSNorm):
    _name = "rms_norm"

    def _compute(self, x: Tensor) -> Tensor:
        return normalize(x, self._name, self.normalized_shape, self.eps, self.weight)

    def forward(self, x: Tensor) -> Any:  # PyTorch's name for the argument
        return super().forward(x)
