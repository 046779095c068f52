"""Activations that overwrite their input, for modules with `inplace=True`."""

from typing import Any

import torch
from torch import Tensor

from dnnact._cache.cache import selected_plans
from dnnact._ops.traits import TRAITS
from dnnact.torch._autograd import gradients
from dnnact.torch._direct import call_core
from dnnact.torch._functions import apply
from dnnact.torch._private import in_forward_mode, is_leaf_or_its_view, is_observed


class _FromOutput(torch.autograd.Function):
    """Needs no copy of the input, since the gradient follows from the result."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, name: str, params: tuple[Any, ...]) -> Tensor:
        call_core(name, (x,), params, x)
        ctx.call = name, params, selected_plans()
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, None, None]:
        name, params, plans = ctx.call
        (gradient,) = gradients(
            name, incoming, ctx.saved_tensors, params, None, True, [True], plans
        )
        return gradient, None, None


def apply_in_place(name: str, x: Tensor, params: tuple[Any, ...]) -> Tensor:
    if not is_observed(x) and not in_forward_mode():
        if not (x.requires_grad and torch.is_grad_enabled()):
            call_core(name, (x,), params, x)
            return x
        # PyTorch refuses to overwrite a leaf, and copy_ does so before anything is written.
        is_leaf = is_leaf_or_its_view(x)
        if TRAITS[name]["has_from_output"] and all(p >= 0 for p in params) and not is_leaf:
            result: Tensor = _FromOutput.apply(x, name, params)  # type: ignore[no-untyped-call]
            return result
    return x.copy_(apply(name, (x.clone(),), params))
