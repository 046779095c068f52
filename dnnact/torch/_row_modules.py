"""Twins of the `torch.nn` modules that normalize rows."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dnnact.torch._modules import Unscriptable, is_supported, try_apply

__all__ = ["LayerNorm", "LogSoftmax", "RMSNorm", "Softmax"]


def _softmax(name: str, x: Tensor, dim: int | None) -> Tensor | None:
    takes = dim is not None and is_supported(x) and x.is_cpu and x.dim() > 0
    return try_apply(name, (x,), (dim,)) if takes else None


def _norm(
    name: str,
    x: Tensor,
    shape: tuple[int, ...],
    parameters: Sequence[Tensor | None],
    eps: float | None,
) -> Tensor | None:
    """Over the last axes, with the result in x's dtype."""
    axes = len(shape)
    if (
        not all(t is None or (is_supported(t) and t.is_cpu) for t in (x, *parameters))
        or x.shape[-axes:] != shape
    ):
        return None
    # The default eps of a half differs between PyTorch's versions.
    if eps is None and x.dtype.itemsize == 2:
        return None
    flat = [None if t is None else t.flatten(-axes) for t in (x, *parameters)]
    y = try_apply(name, tuple(flat), (torch.finfo(x.dtype).eps if eps is None else eps,))
    return None if y is None else (y if axes == 1 else y.reshape(x.shape)).to(x.dtype)


class Softmax(Unscriptable, nn.Softmax):
    def forward(self, input: Tensor) -> Tensor:
        y = _softmax("softmax", input, self.dim)
        return super().forward(input) if y is None else y


class LogSoftmax(Unscriptable, nn.LogSoftmax):
    def forward(self, input: Tensor) -> Tensor:
        y = _softmax("log_softmax", input, self.dim)
        return super().forward(input) if y is None else y


class LayerNorm(Unscriptable, nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        y = _norm("layer_norm", input, self.normalized_shape, (self.weight, self.bias), self.eps)
        return super().forward(input) if y is None else y


class RMSNorm(Unscriptable, nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        y = _norm("rms_norm", x, self.normalized_shape, (self.weight,), self.eps)
        return super().forward(x) if y is None else y
