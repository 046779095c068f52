"""Autograd around a PackedWeight, which an operator cannot take. It has no gradient itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dnnact import _core
from dnnact._cache.cache import Cache, selected_plans
from dnnact._interop.packed import PackedWeight
from dnnact._ops import dispatch


def as_tensor(value: Any) -> Any:
    """A packed weight's values, for whatever must see them. Anything else stays as it is."""
    if not isinstance(value, PackedWeight):
        return value
    bits = torch.from_numpy(value.unpack().view(np.uint8))
    return bits.view(getattr(torch, value.dtype.name)).reshape(value.shape)


class WithPackedWeight(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[str, Sequence[Any], str | None], *inputs: Any) -> Tensor:
        name, params, backend = ctx.call = call
        found = _core.forward(name, inputs, params, None, backend, True)
        result, *kept = found if isinstance(found, tuple) else [found]
        ctx.plans = selected_plans()
        ctx.others = [None if isinstance(x, Tensor) else x for x in inputs]
        ctx.save_for_backward(*[x if isinstance(x, Tensor) else None for x in inputs], *kept)
        assert isinstance(result, Tensor)
        return result

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        name, params, backend = ctx.call
        count = len(ctx.others)
        saved, kept = ctx.saved_tensors[:count], ctx.saved_tensors[count:] or None
        inputs = tuple(
            x if other is None else other for x, other in zip(saved, ctx.others, strict=True)
        )
        needs = ctx.needs_input_grad[1:]
        with Cache._around(ctx.plans):
            return None, *dispatch.backward(
                name, incoming, inputs, params, None, backend, False, False, needs, None, kept
            )
