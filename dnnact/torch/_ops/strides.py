"""The strides that PyTorch gives a result. Views need them, and its batch norm chooses its kernel
by those of the axes of size 1."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from dnnact import _core
from dnnact.torch._ops.fallback import STRIDED, require

_Sizes = tuple[int, ...]
_PRESERVING = ("clip", "prelu")


@lru_cache(1024)
def dense(shape: _Sizes, channels_last: bool = False) -> _Sizes:
    """Those of a new tensor."""
    axes, strides, step = [*range(len(shape))], [0] * len(shape), 1
    for axis in [1, *axes[:1:-1], 0] if channels_last else axes[::-1]:
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def is_dense(x: Tensor, channels_last: bool = False) -> bool:
    return x.stride() == dense(x.shape, channels_last)


def is_channels_last(images: Tensor) -> bool:
    """A convolution's result is channels-last if x or the weight is, in this sense."""
    shape, strides = images.shape, images.stride()
    least = strides[1]
    for axis in (1, 3, 2, 0):
        # With one element in each image, the strides say nothing.
        if not 0 < least <= strides[axis] or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True


def result_strides(name: str, x: Tensor) -> _Sizes:
    """Of PyTorch's own activation."""
    shape = x.shape
    if name == "log_sigmoid" or is_dense(x) or (name not in _PRESERVING and x.is_contiguous()):
        return dense(shape)
    if name not in _PRESERVING and x.is_contiguous(memory_format=torch.channels_last):
        return dense(shape, True)
    strides = torch.empty_like(x).stride()
    # A formula of several operations may move an axis of size 1 that lies anywhere but first.
    is_settled = 1 not in shape[1:] and (shape[0] > 1 or strides[0] == x.numel())
    require(is_settled or name in _PRESERVING or strides == dense(shape), STRIDED)
    return strides


def relaid(x: Tensor, strides: Sequence[int]) -> Tensor:
    """A copy, whose axes lie in the order of `strides`."""
    if x.requires_grad or not x.is_cpu:
        return x.new_empty_strided(x.shape, strides).copy_(x)
    result: Tensor = _core.relaid(x, sorted(range(x.dim()), key=lambda axis: -strides[axis]))
    return result


def restrided(y: Tensor, strides: _Sizes) -> Tensor:
    """A new result of dnnact's, with those strides. It stays a tensor that is not a view."""
    if (own := y.stride()) == strides:
        return y
    if any(a != b and size > 1 for a, b, size in zip(own, strides, y.shape, strict=True)):
        y = relaid(y, strides)
    y.data = y.data.as_strided(y.shape, strides)
    return y
