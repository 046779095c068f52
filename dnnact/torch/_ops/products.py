"""dnnact's calls that stand for PyTorch's matrix products and convolutions, or raise Fallback."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dnnact import _core
from dnnact._settings import configure
from dnnact.torch._ops import frozen
from dnnact.torch._ops.fallback import STRIDED, UNFIT, Fallback, Outcome, check, compute, require
from dnnact.torch._ops.frozen import Freeze
from dnnact.torch._ops.strides import dense, is_channels_last, is_dense, restrided
from dnnact.torch._private import is_autocasting


class ConvOptions(NamedTuple):
    stride: int | Sequence[int]
    padding: int | Sequence[int] | str
    dilation: int | Sequence[int]
    groups: int


def _checked_autocast_dtype(x: Tensor, weight: Tensor, bias: Tensor | None) -> torch.dtype | None:
    """The dtype to which autocast would cast the operands, if any."""
    if is_autocasting() and torch.is_autocast_enabled("cpu"):
        given = [tensor for tensor in (x, weight, bias) if tensor is not None]
        for tensor in given:
            check(tensor)
        if all(tensor.is_cpu and tensor.dtype is not torch.float64 for tensor in given):
            return torch.get_autocast_dtype("cpu")
    check(x, weight, bias)
    require(x.is_cpu and weight.is_cpu, "it is not on the CPU")
    return None


def _can_freeze(weight: Tensor) -> bool:
    """Any other tensor may have been computed for this call alone."""
    return type(weight) is nn.Parameter and not torch.is_grad_enabled()


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, freeze: Freeze, is_transposed: bool = False
) -> Outcome:
    """A weight that `is_transposed` has the shape (inputs, outputs)."""
    low = _checked_autocast_dtype(x, weight, bias)
    shape, needs_grad = x.shape, torch.is_grad_enabled()
    if weight.ndim != 2 or not shape:
        raise Fallback(UNFIT)
    if low:
        x, bias = x.to(low), None if bias is None else bias.to(low)
    if needs_grad and len(shape) > 2:
        x = x.contiguous()  # PyTorch saves such a copy, and so lets x be edited
    rows = shape.numel() // max(shape[-1], 1)
    precision = None
    if freeze := _can_freeze(weight) and freeze:
        sizes = weight.shape[::-1] if is_transposed else weight.shape
        precision = frozen.precision_for(freeze, sizes, low, False)
    if precision or (freeze and rows >= frozen.FEWEST_PACKED_ROWS):
        found = frozen.packing(precision, low, is_transposed).of(weight)
        y, precision = compute("linear", (x, found.weight, bias, None), ()), found.precision
    else:
        frozen.drop_if_moved(weight)
        # A few rows take less time than a cast of the weight would.
        if low and (needs_grad or rows >= frozen.FEWEST_PACKED_ROWS):
            weight = weight.to(low)
        weight = weight.t() if is_transposed else weight
        y = compute("linear", (x, weight, bias, None), ())
    return Outcome(y.to(low) if low else y, precision)


def why_slower(shape: Sequence[int], dtype: torch.dtype, groups: int, is_alone: bool) -> str | None:
    """Of a convolution, from its weight. One that `is_alone` takes and gives images in C order."""
    if groups < 2 or max(shape[2:], default=1) == 1:
        return None
    # Elsewhere PyTorch's kernels for halves are the slow ones.
    if dtype.itemsize == 2 and "bfloat16" not in _core.features():
        return None
    is_depthwise = shape[:2] == (groups, 1) and len(shape) < 5
    # oneDNN has channels-last kernels for whole registers of channels. A weight with groups is
    # not cut into blocks, so one with many taps does not stay in the cache.
    is_usual = shape[0] // groups % 8 == shape[1] % 8 == 0 and math.prod(shape[2:]) <= 49
    if not (is_depthwise or is_usual):
        return "PyTorch runs this kind of grouped convolution faster"
    if is_alone and len(shape) == 4:
        return "PyTorch is faster on a grouped convolution that nothing is fused with"
    return None


def _is_product(x: Tensor, weight: Tensor, options: ConvOptions) -> bool:
    """Whether the convolution only multiplies one image, a matrix in C order, by its weight."""
    is_pointwise = weight.shape[2:] == options.stride == (1, 1) and options.padding == (0, 0)
    is_one_matrix = x.shape[0] == options.groups == 1 and x.dtype is torch.float32 and is_dense(x)
    return is_pointwise and is_one_matrix and x.numel() > 0


def _as_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The kernels of `conv` would copy the image to channels-last, and the result back."""
    _, channels, height, width = x.shape
    filters, pixels = weight.shape[0], height * width
    require(bias is None or bias.shape == (filters,))
    columns = x.as_strided((pixels, channels), (1, pixels))
    addend = None if bias is None else bias[:, None].expand(filters, pixels)
    y = compute("linear", (weight.flatten(1), columns, None, addend), ())
    return y.resize_(1, filters, height, width)  # unlike a view, it can be detached in place


def conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, rank: int, options: ConvOptions, freeze: Freeze
) -> Outcome:
    """`rank` is the number of axes of a batch."""
    low, needs_grad = _checked_autocast_dtype(x, weight, bias), torch.is_grad_enabled()
    require(x.dim() == weight.dim() == rank and weight.numel() and type(options.groups) is int)
    if needs_grad and (not _core.onednn_version() or configure()["backend"] == "simd"):
        raise Fallback("a convolution's backward pass needs oneDNN")
    if low:
        x, bias = x.to(low), None if bias is None else bias.to(low)
    if rank == 3 and min(x.shape[1:]) > 1:
        x = x.contiguous()  # as PyTorch does, which also saves that copy
        require(is_dense(weight), STRIDED)
    elif rank != 4:
        require(is_dense(weight) and is_dense(x), STRIDED)
    channels_last = rank == 4 and (is_channels_last(weight) or is_channels_last(x))
    is_alone = not (channels_last or needs_grad)
    if reason := why_slower(weight.shape, low or weight.dtype, options.groups, is_alone):
        raise Fallback(reason)
    if channels_last:  # in these cases, PyTorch's layout depends on which kernel it chooses
        require(x.numel() > len(x) and weight.numel() > len(weight), STRIDED)
        is_grouped_pointwise = options.groups > 1 and weight.shape[2:] == (1, 1)
        require(not is_grouped_pointwise or torch.get_num_threads() > 1, STRIDED)
    if needs_grad and options.padding == "same":
        x = x.clone()  # PyTorch may save a padded copy, and so let x be edited
    is_frozen = freeze and _can_freeze(weight)
    precision = None
    if is_frozen:
        precision = frozen.precision_for(freeze, weight.shape, low, frozen.rounds_filters())
    if is_alone and not precision and _is_product(x, weight, options):
        y = _as_product(x, weight, bias)
    elif is_frozen:
        found = frozen.packing(precision, low, False).of(weight)
        y, precision = compute("conv", (x, found.weight, bias, None), options), found.precision
    else:
        frozen.drop_if_moved(weight)
        weight = weight.to(low) if low else weight
        y = compute("conv", (x, weight, bias, None), options)
    require(not channels_last or options.groups == 1 or y.shape[2:] != (1, 1), STRIDED)
    y = restrided(y, dense(y.shape, channels_last))
    return Outcome(y.to(low) if low else y, precision)
