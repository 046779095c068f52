"""Derivatives of the operators, and the way into them from Python values."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from dnnact import _core
from dnnact._cache.cache import Cache, selected_plans
from dnnact._errors import describe
from dnnact._interop.packed import PackedWeight
from dnnact._ops.traits import TRAITS
from dnnact.torch._ops import composite, layouts
from dnnact.torch._ops.dtypes import HALVES
from dnnact.torch._ops.operators import BACKWARD, FORWARD, LIBRARY, for_schema, options, split
from dnnact.torch._ops.packed import WithPackedWeight, as_tensor
from dnnact.torch._private import is_batched, is_observed, is_transformed

# As in PyTorch, these keep their result, so their input may be changed afterwards. A real parameter
# could make the result ambiguous.
_SAVES_RESULT = {
    name
    for name, t in TRAITS.items()
    if t["has_from_output"] and "real" not in t["parameters"].values()
}
# Saved first. If a checkpoint is recomputed by PyTorch's operation, or ran on it at first, then the
# shapes differ, and it raises instead of mistaking one saved tensor for another.
with torch.inference_mode(False):
    MARKER = torch.empty(0, 7, 0, 11, dtype=torch.uint8, device="cpu")


def _placeholder(
    like: Tensor, shape: Sequence[int], dtype: torch.dtype, order: Sequence[int]
) -> Tensor:
    """Stands for an input that backward does not read. Its memory is never touched."""
    if list(order) == sorted(order) and not is_batched(like):
        return like.new_empty((), dtype=dtype).expand(shape)
    return torch.empty_permuted(shape, list(order), dtype=dtype, device=like.device)


def _leaves(tensors: Sequence[Any]) -> list[Any]:
    """Fresh aliases make each derivative a partial one, even if one tensor depends on another."""

    def leaf(x: Tensor) -> Tensor:
        return x.view_as(x) if x.requires_grad else x.clone().requires_grad_(x.is_floating_point())

    return [None if x is None else leaf(x) for x in tensors]


def gradients(
    name: str,
    incoming: Tensor,
    inputs: Sequence[Any],
    params: Sequence[Any],
    backend: str | None,
    from_output: bool,
    needs: Sequence[bool],
    plans: _core.PlanCache,
    kept: Tensor | None = None,
) -> list[Tensor | None]:
    needs = [needed and x is not None for needed, x in zip(needs, inputs, strict=True)]
    extra = [kept] if TRAITS[name]["kept"] else []
    if is_transformed() or is_batched(incoming) or name not in BACKWARD:
        with torch.enable_grad():
            found = composite.backward(name, incoming, _leaves(inputs), params, from_output)
        return [g if needed else None for g, needed in zip(found, needs, strict=True)]
    with Cache._around(plans):
        return _spread(
            BACKWARD[name](incoming, *inputs, *params, backend, from_output, needs, *extra), needs
        )


def _save(name: str, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    tensors, ctx.params = split(name, inputs)
    ctx.backend, ctx.plans = options(name, inputs)[0], selected_plans()
    reads = TRAITS[name]["read_by_backward"]
    if name in ("linear", "conv"):  # each factor is read only for the other's gradient
        reads = tensors[1].requires_grad, tensors[0].requires_grad, *reads[2:]
    saved = [x if read else None for x, read in zip(tensors, reads, strict=True)]
    ctx.layouts = [
        None if read or x is None else (x.shape, x.dtype, layouts.axis_order(x))
        for x, read in zip(tensors, reads, strict=True)
    ]
    kept = output[1:] if TRAITS[name]["kept"] else []
    if kept:
        ctx.mark_non_differentiable(*kept)
        ctx.set_materialize_grads(False)
    ctx.save_for_backward(MARKER, *([output] if name in _SAVES_RESULT else saved), *kept)


def _spread(gradients: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor | None]:
    remaining = iter(gradients)
    return [next(remaining) if needed else None for needed in needs]


def _derivative(name: str, ctx: Any, incoming: Any) -> tuple[Tensor | None, ...]:
    count = len(ctx.layouts)
    others = [None] * (len(ctx.needs_input_grad) - count)
    if name in composite.DERIVATIVES:
        return composite.DERIVATIVES[name](incoming, ctx.layouts[0][0]), *others
    incoming = incoming[0] if TRAITS[name]["kept"] else incoming
    if incoming is None:
        return (None,) * len(ctx.needs_input_grad)
    saved = ctx.saved_tensors[1:]
    pairs = zip(saved[:count], ctx.layouts, strict=True)
    inputs = [x if layout is None else _placeholder(incoming, *layout) for x, layout in pairs]
    how = ctx.params, ctx.backend, name in _SAVES_RESULT, ctx.needs_input_grad[:count], ctx.plans
    return *gradients(name, incoming, inputs, *how, *saved[count:]), *others


def _save_backward(name: str, ctx: Any, inputs: Sequence[Any], output: object) -> None:
    tensors, ctx.params = split(name, inputs[1:])
    ctx.from_output, ctx.needs = options(name, inputs[1:])[1:3]
    ctx.count = len(inputs)
    ctx.save_for_backward(inputs[0], *tensors)


def _second_derivative(name: str, ctx: Any, cotangents: Sequence[Tensor]) -> tuple[Any, ...]:
    deeper = torch.is_grad_enabled()
    with torch.enable_grad():
        leaves = _leaves(ctx.saved_tensors)
        first = composite.backward(name, leaves[0], leaves[1:], ctx.params, ctx.from_output)
        pairs = zip(first, _spread(cotangents, ctx.needs), strict=True)
        live = [(g, c.to(g.dtype)) for g, c in pairs if c is not None and g.requires_grad]
        second: Sequence[Tensor | None] = [None] * len(leaves)
        if live:
            outputs, weights = zip(*live, strict=True)
            second = composite.gradients_of(
                outputs, leaves, weights, create_graph=deeper, allow_unused=True
            )
    return *second, *[None] * (ctx.count - len(leaves))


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


def _as_tensors(name: str, values: Sequence[Any], suffix: str = "") -> tuple[list[Any], Tensor]:
    """Numbers become 0-d tensors of the compute type. Also returns the first real tensor."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    optional = (*TRAITS[name]["optional"], False)
    for i, value in enumerate(values):
        fits = (
            isinstance(value, Tensor)
            or type(value) in (int, float)
            or (value is None and optional[i])
        )
        if not tensors or not fits:
            function = name.partition(":")[0] + suffix
            raise TypeError(f"{function}: expected torch tensors, got {describe(value)}")
    prototype = tensors[0]
    dtype = torch.float32 if prototype.dtype in HALVES else prototype.dtype
    return [
        prototype.new_full((), float(v), dtype=torch.float64).to(dtype)
        if type(v) in (int, float)
        else v
        for v in values
    ], prototype


def _call_operator(
    name: str, tensors: Sequence[Any], params: Sequence[Any], backend: str | None
) -> Any:
    arguments = *tensors, *for_schema(name, params), backend
    if not TRAITS[name]["kept"]:
        return FORWARD[name](*arguments)
    needed = any(x is not None and x.requires_grad for x in tensors)
    return FORWARD[name](*arguments, needed and torch.is_grad_enabled())[0]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _record_packed(
    name: str, inputs: Sequence[Any], params: Sequence[Any], backend: str | None
) -> Any:
    if is_transformed() or any(isinstance(x, Tensor) and is_observed(x) for x in inputs):
        return record_forward(name, [*map(as_tensor, inputs)], params, backend)
    return WithPackedWeight.apply((name, params, backend), *inputs)  # type: ignore[no-untyped-call]


def record_forward(
    name: str, inputs: Sequence[Any], params: Sequence[Any], backend: str | None
) -> Tensor:
    result: Tensor
    if any(isinstance(x, PackedWeight) for x in inputs):
        result = _record_packed(name, inputs, params, backend)
        return result
    tensors, prototype = _as_tensors(name, inputs)
    needs_grad = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)
    if is_transformed() or (needs_grad and name == "attention"):
        if not is_dynamo_compiling():
            layouts.layouts_of(name, tensors, params)
        result = composite.forward(name, tensors, for_schema(name, params))
    elif is_dynamo_compiling():
        result = _call_operator(name, tensors, params, backend)
    else:
        try:
            result = _call_operator(name, tensors, params, backend)
        except RuntimeError:
            # The core explains a bad argument better than the dispatcher.
            if type(prototype) is Tensor and not prototype.is_meta:
                _core.forward(name, tuple(inputs), tuple(params), None, backend)
            raise
    return result.to(prototype.dtype) if any(type(x) in (int, float) for x in inputs) else result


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
            _placeholder(incoming, given[1], getattr(torch, given[0], incoming.dtype), given[2])
            if x is None and given is not None
            else x
            for x, given in zip(inputs, described["inputs"], strict=True)
        ]
    inputs = [*map(as_tensor, inputs)]
    (*tensors, incoming), prototype = _as_tensors(name, [*inputs, incoming], "_backward")
    wanted = [True] if needs is None else [bool(needed) for needed in needs]
    plans = selected_plans() if saved is None else saved.cache
    found = gradients(
        name, incoming, tensors, for_schema(name, params), backend, from_output, wanted, plans
    )
    typed = [
        g if g is None or isinstance(x, Tensor) else g.to(prototype.dtype)
        for g, x in zip(found, inputs, strict=True)
    ]
    return typed[0] if len(inputs) == 1 else tuple(typed)
