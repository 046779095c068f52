"""Sends a call to the core or, if one of its arrays is in a graph, to autograd."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy import ndarray

from dnnact import _core, _extensions
from dnnact._errors import describe
from dnnact._interop import any_recorded
from dnnact._ops.masks import as_floats, is_mask, without_masks
from dnnact._types import Array, Four, Pair, Three

_core_forward, _core_backward = _core.forward, _core.backward


def _refuse_out(function: str) -> ValueError:
    return ValueError(f"{function}: out cannot be used while autograd records the call")


def forward(
    name: str, inputs: tuple[Array, ...], params: Sequence[Any], out: Any, backend: str | None
) -> Any:
    try:
        # One library's arrays cannot be mixed with another's, so a NumPy array settles it.
        if type(inputs[0]) is ndarray or not any_recorded(inputs):
            return _core_forward(name, inputs, params, out, backend)
        if out is not None:
            raise _refuse_out(name.partition(":")[0])
        return _extensions.autograd().record_forward(name, inputs, params, backend)
    # Looking for a mask only now costs other calls nothing.
    except TypeError:
        if (floats := as_floats(name, inputs)) is inputs:
            raise
    return forward(name, floats, params, out, backend)


def _check_recordable(name: str, count: int, out: Any, accumulate: bool, needs: Any) -> None:
    function = name.partition(":")[0] + "_backward"
    if out is not None:
        raise _refuse_out(function)
    if accumulate:
        raise ValueError(f"{function}: accumulate=True needs out")
    if count > 1 and not (isinstance(needs, tuple | list) and len(needs) == count):
        raise TypeError(
            f"{function}: needs must have a flag for each gradient, got {describe(needs)}"
        )


def backward(
    name: str,
    incoming: Array,
    inputs: tuple[Array, ...],
    params: Sequence[Any],
    out: Any,
    backend: str | None,
    accumulate: bool,
    from_output: bool = False,
    needs: Any = None,
    saved: _core.PlanHandle | None = None,
    kept: tuple[Array, ...] | None = None,
) -> Any:
    try:
        if type(incoming) is ndarray or not any_recorded((incoming, *inputs)):
            return _core_backward(
                name,
                incoming,
                inputs,
                params,
                out,
                backend,
                accumulate,
                from_output,
                needs,
                saved,
                kept,
            )
        _check_recordable(name, len(inputs), out, accumulate, needs)
        return _extensions.autograd().record_backward(
            name, incoming, inputs, params, backend, needs, bool(from_output), saved
        )
    except TypeError:
        if (floats := as_floats(name, inputs)) is inputs:
            raise
    needs = without_masks(needs, [*map(is_mask, inputs)])
    return backward(name, incoming, floats, params, out, backend, accumulate, from_output, needs)


backward_of_pair: Callable[..., Pair[Any]] = backward
backward_of_three: Callable[..., Three[Any]] = backward
backward_of_four: Callable[..., Four[Any]] = backward
