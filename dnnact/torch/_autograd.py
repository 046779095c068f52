"""Derivatives of the operators, and the way into them from Python values."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dnnact import _core
from dnnact._cache.cache import Cache, selected_plans
from dnnact._errors import describe
from dnnact._ops.traits import TRAITS
from dnnact.torch import _composite, _layouts
from dnnact.torch._operators import BACKWARD, FORWARD, LIBRARY, split
from dnnact.torch._private import is_transformed

# As in PyTorch, these keep their result, so their input may be changed afterwards. A parameter
# could make the result ambiguous.
_SAVES_RESULT = {name for name, t in TRAITS.items() if t["has_from_output"] and not t["parameters"]}
_HALVES = (torch.float16, torch.bfloat16)


def _placeholder(
    like: Tensor, shape: Sequence[int], dtype: torch.dtype, order: Sequence[int]
) -> Tensor:
    """Stands for an input that backward does not read. Its memory is never touched."""
    if list(order) == sorted(order):
        return like.new_empty((), dtype=dtype).expand(shape)
    return torch.empty_permuted(shape, list(order), dtype=dtype, device=like.device)


def _leaves(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Fresh aliases make each derivative a partial one, even if one tensor depends on another."""
    return [x.view_as(x) if x.requires_grad else x.clone().requires_grad_() for x in tensors]


def gradients(
    name: str,
    incoming: Tensor,
    inputs: Sequence[Tensor],
    params: Sequence[Any],
    backend: str | None,
    from_output: bool,
    needs: Sequence[bool],
    plans: _core.PlanCache,
) -> list[Tensor | None]:
    if is_transformed():
        with torch.enable_grad():
            found = _composite.backward(name, incoming, _leaves(inputs), params, from_output)
        return [g if needed else None for g, needed in zip(found, needs, strict=True)]
    with Cache._around(plans):
        return _spread(
            BACKWARD[name](incoming, *inputs, *params, backend, from_output, needs), needs
        )


def _save(name: str, ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    tensors, ctx.params = split(name, inputs)
    ctx.backend, ctx.plans = inputs[-1], selected_plans()
    reads = TRAITS[name]["read_by_backward"]
    kept = [x if read else None for x, read in zip(tensors, reads, strict=True)]
    ctx.layouts = [
        None if read else (x.shape, x.dtype, _layouts.axis_order(x))
        for x, read in zip(tensors, reads, strict=True)
    ]
    ctx.save_for_backward(*([output] if name in _SAVES_RESULT else kept))


def _spread(gradients: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor | None]:
    remaining = iter(gradients)
    return [next(remaining) if needed else None for needed in needs]


def _derivative(name: str, ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
    others = [None] * (len(ctx.params) + 1)
    if name in _composite.DERIVATIVES:
        return _composite.DERIVATIVES[name](incoming, ctx.layouts[0][0]), *others
    saved = zip(ctx.saved_tensors, ctx.layouts, strict=True)
    inputs = [_placeholder(incoming, *layout) if x is None else x for x, layout in saved]
    needs = list(ctx.needs_input_grad[: len(inputs)])
    from_output = name in _SAVES_RESULT
    return *gradients(
        name, incoming, inputs, ctx.params, ctx.backend, from_output, needs, ctx.plans
    ), *others


def _save_backward(name: str, ctx: Any, inputs: Sequence[Any], output: object) -> None:
    tensors, ctx.params = split(name, inputs[1:])
    *_, ctx.from_output, ctx.needs = inputs
    ctx.save_for_backward(inputs[0], *tensors)


def _second_derivative(name: str, ctx: Any, cotangents: Sequence[Tensor]) -> tuple[Any, ...]:
    deeper = torch.is_grad_enabled()
    with torch.enable_grad():
        leaves = _leaves(ctx.saved_tensors)
        first = _composite.backward(name, leaves[0], leaves[1:], ctx.params, ctx.from_output)
        pairs = zip(first, _spread(cotangents, ctx.needs), strict=True)
        live = [(g, c.to(g.dtype)) for g, c in pairs if c is not None and g.requires_grad]
        second: Sequence[Tensor | None] = [None] * len(leaves)
        if live:
            outputs, weights = zip(*live, strict=True)
            second = torch.autograd.grad(
                outputs, leaves, weights, create_graph=deeper, allow_unused=True
            )
    return *second, *[None] * (len(ctx.params) + 3)


for _name in TRAITS:
    torch.library.register_autograd(
        FORWARD[_name],
        partial(_derivative, _name),
        setup_context=partial(_save, _name),
        lib=LIBRARY,
    )
for _name in BACKWARD:
    torch.library.register_autograd(
        BACKWARD[_name],
        partial(_second_derivative, _name),
        setup_context=partial(_save_backward, _name),
        lib=LIBRARY,
    )


def _as_tensors(name: str, values: Sequence[Any]) -> tuple[list[Tensor], Tensor]:
    """Numbers become 0-d tensors of the compute type. Also returns the first real tensor."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    for value in values:
        if not tensors or not (isinstance(value, Tensor) or type(value) in (int, float)):
            raise TypeError(
                f"{name.partition(':')[0]}: expected torch tensors, got {describe(value)}"
            )
    prototype = tensors[0]
    dtype = torch.float32 if prototype.dtype in _HALVES else prototype.dtype
    return [
        v
        if isinstance(v, Tensor)
        else prototype.new_full((), float(v), dtype=torch.float64).to(dtype)
        for v in values
    ], prototype


def _for_schema(name: str, params: Sequence[Any]) -> tuple[Any, ...]:
    def converted(kind: str, value: Any) -> Any:
        if kind == "shape" and not isinstance(value, list | tuple):
            return [value]
        if kind == "seed" and isinstance(value, int | np.integer) and 2**63 <= value < 2**64:
            return int(value) - 2**64
        return value

    kinds = TRAITS[name]["parameters"].values()
    return tuple([converted(kind, value) for kind, value in zip(kinds, params, strict=True)])


def record_forward(
    name: str, inputs: Sequence[Any], params: Sequence[Any], backend: str | None
) -> Tensor:
    tensors, prototype = _as_tensors(name, inputs)
    if is_transformed():
        if not torch.compiler.is_compiling():
            _layouts.layouts_of(name, tensors, params)
        result = _composite.forward(name, tensors, _for_schema(name, params))
    elif torch.compiler.is_compiling():
        result = FORWARD[name](*tensors, *_for_schema(name, params), backend)
    else:
        try:
            result = FORWARD[name](*tensors, *_for_schema(name, params), backend)
        except RuntimeError:
            # The core explains a bad argument better than the dispatcher.
            if type(prototype) is Tensor and not prototype.is_meta:
                _core.forward(name, tuple(inputs), tuple(params), None, backend)
            raise
    return result if all(isinstance(x, Tensor) for x in inputs) else result.to(prototype.dtype)


def record_backward(
    name: str,
    incoming: Any,
    inputs: Sequence[Any],
    params: Sequence[Any],
    backend: str | None,
    needs: Sequence[Any] | None,
    from_output: bool,
    saved: _core.PlanHandle | None,
) -> Any:
    if saved is not None:
        described = saved.describe()
        backend = backend or described["requested"]
        inputs = [
            _placeholder(incoming, shape, getattr(torch, dtype, incoming.dtype), order)
            if x is None
            else x
            for x, (dtype, shape, order) in zip(inputs, described["inputs"], strict=True)
        ]
    (*tensors, incoming), prototype = _as_tensors(name + "_backward", [*inputs, incoming])
    wanted = [True] if needs is None else [bool(needed) for needed in needs]
    plans = selected_plans() if saved is None else saved.cache
    found = gradients(
        name, incoming, tensors, _for_schema(name, params), backend, from_output, wanted, plans
    )
    typed = [
        g if g is None or isinstance(x, Tensor) else g.to(prototype.dtype)
        for g, x in zip(found, inputs, strict=True)
    ]
    return typed[0] if len(inputs) == 1 else tuple(typed)
