"""All that `dnnact.torch` uses of PyTorch's private interface."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

_PLAIN = (Tensor, nn.Parameter)


def is_observed(x: Any) -> bool:
    """Whether a compiler, tracer, mode or subclass needs to see a call on `x` as an operator."""
    return (
        torch.compiler.is_compiling()
        or type(x) not in _PLAIN
        or x.is_meta
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state() is not None
    )


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_transformed() -> bool:
    """Whether vmap, torch.func.grad or forward-mode derivatives are at work."""
    return torch._C._are_functorch_transforms_active() or in_forward_mode()


def is_leaf_or_its_view(x: Tensor) -> bool:
    return x.is_leaf or (x._base is not None and x._base.is_leaf)


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def example_of(number: Any) -> Any:
    """A symbol's value in the call being traced, with no guard on it. Others stay as they are."""
    if not isinstance(number, torch.SymInt):
        return number
    return 2 if number.node.hint is None else number.node.hint
