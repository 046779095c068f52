"""Derivatives of the operators, and the way into them from Python values."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dnnact import _core
from dnnact._cache import Cache, selected_plans
from dnnact._errors import describe
from dnnact._libraries import detached
from dnnact._operations import TRAITS
from dnnact.torch import _composite
from dnnact.torch._operators import BACKWARD, FORWARD, LIBRARY, split

# As in PyTorch, these keep their result, so their input may be changed afterwards.
_SAVES_RESULT = ("relu", "sigmoid", "tanh", "sqrt", "exp")
_HALVES = (torch.float16, torch.bfloat16)


def _placeholder(
    like: Tensor, shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int] | None
) -> Tensor:
    """Stands for an input that backward does not read. Its memory is never touched."""
    if strides is None:
        return like.new_empty((), dtype=dtype).expand(shape)
    return like.new_empty_strided(shape, strides, dtype=dtype)


def _save(name: str, ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    tensors, ctx.params = split(name, inputs)
    ctx.backend, ctx.plans = inputs[-1], selected_plans()
    ctx.layouts = [(x.shape, x.dtype, None if x.is_contiguous() else x.stride()) for x in tensors]
    reads = TRAITS[name]["read_by_backward"]
    kept = [x if read else None for x, read in zip(tensors, reads, strict=True)]
    ctx.save_for_backward(*([output] if name in _SAVES_RESULT else kept))


def _spread(gradients: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor | None]:
    remaining = iter(gradients)
    return [next(remaining) if needed else None for needed in needs]


def _derivative(name: str, ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
    others = [None] * (len(ctx.params) + 1)
    if name == "sum_to_shape":
        return incoming.expand(ctx.layouts[0][0]), *others
    saved = zip(ctx.saved_tensors, ctx.layouts, strict=True)
    inputs = [_placeholder(incoming, *layout) if x is None else x for x, layout in saved]
    needs = list(ctx.needs_input_grad[: len(inputs)])
    with Cache._around(ctx.plans):
        found = BACKWARD[name](
            incoming, *inputs, *ctx.params, ctx.backend, name in _SAVES_RESULT, needs
        )
    return *_spread(found, needs), *others


def _save_backward(name: str, ctx: Any, inputs: Sequence[Any], output: object) -> None:
    tensors, ctx.params = split(name, inputs[1:])
    *_, ctx.from_output, ctx.needs = inputs
    ctx.save_for_backward(inputs[0], *tensors)


def _second_derivative(name: str, ctx: Any, cotangents: Sequence[Tensor]) -> tuple[Any, ...]:
    deeper = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh aliases make each derivative a partial one, even if one tensor depends on another.
        leaves = [
            x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
            for x in ctx.saved_tensors
        ]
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
        if not tensors or not isinstance(value, Tensor | int | float):
            raise TypeError(
                f"{name.partition(':')[0]}: expected torch tensors, got {describe(value)}"
            )
    model = tensors[0]
    dtype = torch.float32 if model.dtype in _HALVES else model.dtype
    return [
        v if isinstance(v, Tensor) else model.new_full((), v, dtype=dtype) for v in values
    ], model


def _for_schema(name: str, params: Sequence[Any]) -> tuple[Any, ...]:
    if name == "sum_to_shape" and isinstance(params[0], int):
        return ([params[0]],)
    if name == "rrelu" and isinstance(params[2], int) and 2**63 <= params[2] < 2**64:
        return *params[:2], params[2] - 2**64
    return tuple(params)


def _is_transformed() -> bool:
    """Operators have no rules for vmap, torch.func.grad or forward-mode derivatives."""
    return (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )


def record_forward(
    name: str, inputs: Sequence[Any], params: Sequence[Any], backend: str | None
) -> Tensor:
    tensors, model = _as_tensors(name, inputs)
    if _is_transformed():
        result = _composite.forward(name, tensors, _for_schema(name, params))
    elif torch.compiler.is_compiling():
        result = FORWARD[name](*tensors, *_for_schema(name, params), backend)
    else:
        try:
            result = FORWARD[name](*tensors, *_for_schema(name, params), backend)
        except RuntimeError:
            # The core explains a bad argument better than the dispatcher.
            if type(model) is Tensor and not model.is_meta:
                _core.forward(name, detached(inputs), tuple(params), None, backend)
            raise
    return result if all(isinstance(x, Tensor) for x in inputs) else result.to(model.dtype)


def record_backward(
    name: str,
    incoming: Any,
    inputs: Sequence[Any],
    params: Sequence[Any],
    backend: str | None,
    needs: Sequence[Any] | None,
    from_output: bool,
    pin: _core.Pin | None,
) -> Any:
    if pin is not None:
        saved = pin.describe()
        backend = backend or saved["requested"]
        inputs = [
            _placeholder(incoming, shape, getattr(torch, dtype, incoming.dtype), None)
            if x is None
            else x
            for x, (dtype, shape, _) in zip(inputs, saved["inputs"], strict=True)
        ]
    (*tensors, incoming), model = _as_tensors(name + "_backward", [*inputs, incoming])
    wanted = [True] if needs is None else [bool(needed) for needed in needs]
    with Cache._around(selected_plans() if pin is None else pin.cache):
        found = BACKWARD[name](
            incoming, *tensors, *_for_schema(name, params), backend, from_output, wanted
        )
    gradients = [
        g if g is None or isinstance(x, Tensor) else g.to(model.dtype)
        for g, x in zip(_spread(found, wanted), inputs, strict=True)
    ]
    return gradients[0] if len(inputs) == 1 else tuple(gradients)
