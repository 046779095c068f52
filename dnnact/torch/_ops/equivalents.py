"""dnnact's calls that stand for PyTorch's, or raise Fallback. Each gives PyTorch's strides, and has
autograd keep no tensor that PyTorch would let its caller edit."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dnnact.torch._ops.dtypes import HALVES
from dnnact.torch._ops.fallback import STRIDED, UNFIT, Fallback, check, compute, require
from dnnact.torch._ops.functions import call_core
from dnnact.torch._ops.in_place import apply_in_place
from dnnact.torch._ops.strides import dense, is_channels_last, is_dense, restrided, result_strides
from dnnact.torch._private import PLAIN_TYPES, has_fused_attention

_FEWEST_POOLED_CHANNELS = 4


def activate(x: Tensor, name: str, params: Sequence[Any], in_place: bool = False) -> Tensor:
    check(x)
    if in_place:
        is_writable = torch.is_inference_mode_enabled() or not x.is_inference()
        require(is_writable and not x.is_neg() and 0 not in x.stride())
        return compute(name, (x,), params, apply_in_place)
    strides = result_strides(name, x)
    return restrided(compute(name, (x,), params), strides)


def softmax(x: Tensor, name: str, dim: Any) -> Tensor:
    check(x)
    require(type(dim) is int and x.dim() > 0)
    return restrided(compute(name, (x.contiguous(),), (dim,)), dense(x.shape))


def _for_autocast(x: Any) -> Any:
    casts = type(x) in PLAIN_TYPES and x.is_floating_point() and x.dtype is not torch.float64
    return x.to(torch.get_autocast_dtype("cpu")) if casts else x


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    inputs = query, key, value, attn_mask
    require(dropout_p == 0, "attention has dropout")
    if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs):
        raise Fallback("attention needs grad")
    if torch.is_autocast_enabled("cpu"):
        query, key, value, attn_mask = inputs = tuple(map(_for_autocast, inputs))
    check(query, key, value)
    require(query.is_cpu, "it is not on the CPU")
    require(key is not None and value is not None and type(is_causal) is bool)
    if attn_mask is not None:
        require(type(attn_mask) in PLAIN_TYPES and attn_mask.layout is torch.strided)
        require(attn_mask.dtype in (torch.bool, torch.float32, query.dtype) and attn_mask.dim() > 1)
        require(not is_causal)  # which only some of PyTorch's kernels allow
    require(query.dim() > 2 if enable_gqa else key.shape[-3:-2] in ((1,), query.shape[-3:-2]))
    y = compute("attention", inputs, (is_causal, scale), call_core)
    is_fused = has_fused_attention(*inputs, 0.0, is_causal, enable_gqa=enable_gqa)
    return restrided(y, torch.empty_like(query).stride() if is_fused else dense(y.shape))


def _copies(tensors: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([None if tensor is None else tensor.clone() for tensor in tensors])


def _is_copied(x: Tensor) -> bool:
    """Of PyTorch's operations for an RMS norm, only a square keeps x, and not after a cast."""
    return torch.is_grad_enabled() and (x.dtype in HALVES or not x.requires_grad)


def written_rms_norm(x: Tensor, weight: Tensor, eps: float, is_mixed: bool = False) -> Tensor:
    """As transformers writes it out, in float32. A weight that `is_mixed` is in float32 too."""
    check(x, None if is_mixed else weight)
    require(type(eps) in (int, float) and x.dtype is not torch.float64)
    require(is_dense(x), STRIDED)
    inputs = _copies((x, weight)) if _is_copied(x) else (x, weight)
    y = compute("rms_norm", inputs, (eps,))
    return restrided(y.to(x.dtype) if is_mixed else y, x.stride())


def why_pooling_is_slower(channels: int) -> str | None:
    """The kernel has a channel in each lane."""
    return "PyTorch pools so few channels faster" if channels < _FEWEST_POOLED_CHANNELS else None


def max_pool(x: Tensor, *window: int | Sequence[int]) -> Tensor:
    """The window is the kernel, the stride, the padding, the dilation and ceil_mode."""
    check(x)
    require(not (x.requires_grad and torch.is_grad_enabled()), "pooling needs grad")
    require(x.dim() == 4 and x.numel())
    if reason := why_pooling_is_slower(x.shape[1]):
        raise Fallback(reason)
    y = compute("max_pool", (x,), (*window, False), functools.partial(call_core, backend="auto"))
    return restrided(y, dense(y.shape, is_channels_last(x)))


def normalize(x: Tensor, name: str, shape: Sequence[int], eps: Any, *parameters: Any) -> Tensor:
    """Over the last axes, whose sizes are `shape`."""
    # Beside a half, PyTorch's layer norm takes parameters in float32.
    is_half = getattr(x, "dtype", None) in HALVES
    is_mixed = (
        is_half and name == "layer_norm" and getattr(parameters[0], "dtype", 0) is torch.float
    )
    for alike in ((x,), parameters) if is_mixed else ((x, *parameters),):
        check(*alike)
    sizes = x.shape
    if not (isinstance(shape, (list, tuple)) and shape and [*sizes][-len(shape) :] == [*shape]):
        raise Fallback(UNFIT)
    inputs = (x.contiguous(), *parameters)
    if name == "rms_norm":
        require(is_dense(x), STRIDED)
        # The default eps of a half differs between PyTorch's versions.
        eps = torch.finfo(x.dtype).eps if eps is None and not is_half else eps
        inputs = _copies(inputs) if _is_copied(x) else inputs
    require(eps is not None)
    if len(shape) == 1:
        y = compute(name, inputs, (eps,))
    else:
        require(all(tensor is None or tensor.shape == tuple(shape) for tensor in parameters))
        inputs = tuple([None if t is None else t.flatten(-len(shape)) for t in inputs])
        y = compute(name, inputs, (eps,)).view(sizes).clone()
    return restrided(y.to(x.dtype) if is_mixed else y, dense(sizes))
