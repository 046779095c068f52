"""Activations that overwrite their input, for modules with `inplace=True`."""

from typing import Any

import torch
from torch import Tensor

from dnnact._cache.cache import selected_plans
from dnnact._ops.traits import TRAITS
from dnnact.torch._ops.autograd import MARKER, gradients
from dnnact.torch._ops.functions import apply, call_core
from dnnact.torch._private import is_leaf_or_its_view, is_observed, is_transformed


class _FromOutput(torch.autograd.Function):
    """Needs no copy of the input, since the gradient follows from the result."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, name: str, params: tuple[Any, ...]) -> Tensor:
        call_core(name, (x,), params, x)
        ctx.call = name, params, selected_plans()
        ctx.mark_dirty(x)
        ctx.save_for_backward(MARKER, x)
        return x

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, None, None]:
        name, params, plans = ctx.call
        result = ctx.saved_tensors[1:]
        return gradients(name, incoming, result, params, None, True, [True], plans)[0], None, None


def apply_in_place(name: str, inputs: tuple[Tensor], params: tuple[Any, ...]) -> Any:
    (x,) = inputs
    if not (x.requires_grad and torch.is_grad_enabled()):
        if not (is_observed(x) or is_transformed()):
            return call_core(name, inputs, params, x)
    # PyTorch refuses to overwrite a leaf, and copy_ does so before anything is written.
    elif TRAITS[name]["has_from_output"] and min((0, *params)) >= 0 and not is_leaf_or_its_view(x):
        return _FromOutput.apply(x, name, params)  # type: ignore[no-untyped-call]
    return x.copy_(apply(name, (x.clone(),), params))
