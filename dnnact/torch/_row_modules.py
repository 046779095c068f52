"""Twins of the `torch.nn` modules that normalize rows."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dnnact.torch._functions import apply
from dnnact.torch._modules import is_supported

__all__ = ["LayerNorm", "LogSoftmax", "RMSNorm", "Softmax"]


def _has_rows(x: Tensor) -> bool:
    return is_supported(x) and x.is_cpu and x.dim() > 0


def _normalize(
    name: str, x: Tensor, axes: int, parameters: Sequence[Tensor | None], eps: float
) -> Tensor:
    """Over the last `axes` axes, with the result in x's dtype."""
    if axes == 1:
        return apply(name, (x, *parameters), (eps,)).to(x.dtype)
    flat = [None if p is None else p.flatten() for p in parameters]
    return _normalize(name, x.flatten(-axes), 1, flat, eps).reshape(x.shape)


class Softmax(nn.Softmax):
    def forward(self, input: Tensor) -> Tensor:
        if self.dim is None or not _has_rows(input):
            return super().forward(input)
        return apply("softmax", (input,), (self.dim,))


class LogSoftmax(nn.LogSoftmax):
    def forward(self, input: Tensor) -> Tensor:
        if self.dim is None or not _has_rows(input):
            return super().forward(input)
        return apply("log_softmax", (input,), (self.dim,))


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        axes = len(self.normalized_shape)
        if not _has_rows(input) or input.shape[-axes:] != self.normalized_shape:
            return super().forward(input)
        return _normalize("layer_norm", input, axes, (self.weight, self.bias), self.eps)


class RMSNorm(nn.RMSNorm):
    def forward(self, input: Tensor) -> Tensor:
        axes = len(self.normalized_shape)
        fits = _has_rows(input) and input.shape[-axes:] == self.normalized_shape
        # The default eps of a half differs between PyTorch's versions.
        if not fits or (self.eps is None and input.dtype.itemsize == 2):
            return super().forward(input)
        eps = torch.finfo(input.dtype).eps if self.eps is None else self.eps
        return _normalize("rms_norm", input, axes, (self.weight,), eps)
