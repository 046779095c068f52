"""The public functions: dnnact's own, made traceable and aware of autocast."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dnnact import _core
from dnnact._errors import suggestion
from dnnact._interop import any_recorded
from dnnact._interop.packed import PackedWeight
from dnnact._ops import binding
from dnnact._ops.masks import TWO_INPUT
from dnnact._ops.traits import FUSIONS, PUBLIC_NAMES, TRAITS
from dnnact.torch._ops.autograd import record_forward
from dnnact.torch._private import is_observed, is_profiling

# PyTorch's autocast runs these in the lower precision, and those in float32 on a GPU.
_LOWER_PRECISION = {
    name for name in TRAITS if name.partition(":")[0] in ("prelu", "linear", "conv", "attention")
}
# Under autocast, these give x's dtype beside a float32 weight.
_KEEP_DTYPE = ("layer_norm", "rms_norm")
_FLOAT32_ON_GPU = ("exp", "log", "pow", "reciprocal", "softplus", "square")


def _autocast(name: str, value: Any) -> Any:
    if (
        not isinstance(value, Tensor)
        or not value.is_floating_point()
        or value.dtype == torch.float64
    ):
        return value
    device = value.device.type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return value
    if name in _LOWER_PRECISION:
        return value.to(torch.get_autocast_dtype(device))
    return value.float() if device == "cuda" else value


def profiled(name: str) -> Any:
    """The context in which `torch.profiler` sees an operation."""
    return torch.profiler.record_function(f"dnnact::{name.replace(':', '_')}")


def call_core(
    name: str, inputs: Sequence[Any], params: Sequence[Any], out: Any = None, backend: Any = None
) -> Any:
    """Skips PyTorch's dispatcher, but not its profiler."""
    if not is_profiling():
        return _core.forward(name, inputs, params, out, backend)
    with profiled(name):
        return _core.forward(name, inputs, params, out, backend)


def apply(
    name: str, inputs: tuple[Any, ...], params: Sequence[Any], backend: str | None = None
) -> Tensor:
    if name in _LOWER_PRECISION or name in _FLOAT32_ON_GPU:
        # A residual or a mask is an addition's input, which autocast leaves alone.
        inputs = (*[_autocast(name, x) for x in inputs[:3]], *inputs[3:])
    others = [x for x in inputs[1:] if x is not None and type(x) is not PackedWeight]
    if is_observed(inputs[0]) or any(is_observed(x) for x in others) or any_recorded(inputs):
        return record_forward(name, inputs, params, backend)
    result: Tensor = call_core(name, inputs, params, None, backend)
    return result


def _unmasked(x: Any, other: Any) -> Any:
    """`masks.as_floats`, in a form that torch.compile can trace."""
    if not (isinstance(x, Tensor) and x.dtype is torch.bool):
        return x
    if isinstance(other, Tensor) and other.is_floating_point():
        return x.to(other.dtype)
    return x * 1.0 if type(other) is float else x


def _make(name: str) -> Callable[..., Tensor]:
    signature = binding.signature_of(name)
    parameters = [p for p in signature.parameters.values() if p.name != "out"]
    positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    named = [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    fused = name in FUSIONS

    # inspect's own binding is slow, and torch.compile cannot always trace it.
    def function(*args: Any, **kwargs: Any) -> Tensor:
        given = {key: args[i] for i, key in enumerate(positional[: len(args)])}
        values = {**defaults, **given, **kwargs}
        extra = {key: value for key, value in kwargs.items() if key not in named}
        complete = len(values) - len(extra) == len(named)
        repeated = len(given) < len(args) or any(key in given for key in kwargs)
        if not complete or repeated or (extra and not fused):
            hint = suggestion(min(extra, default=None), named)
            raise TypeError(f"{name}: the arguments do not match ({', '.join(named)}){hint}")
        own, inputs, params = binding.to_call(name, values, extra)
        if own in TWO_INPUT:
            inputs = _unmasked(*inputs), _unmasked(*inputs[::-1])
        result = apply(own, inputs, params, values["backend"])
        keeps_dtype = name in _KEEP_DTYPE and torch.is_autocast_enabled("cpu")
        return result.to(inputs[0].dtype) if keeps_dtype else result

    # torch.compile counts recompilations by code object, so each function needs its own.
    function.__code__ = function.__code__.replace(co_name=name)
    function.__name__ = function.__qualname__ = name
    function.__module__ = "dnnact.torch"
    function.__doc__ = re.sub(r"\n    out: .*", "", binding.function_named(name).__doc__ or "")
    function.__dict__["__signature__"] = signature.replace(parameters=parameters)
    return function


FUNCTIONS = {name: _make(name) for name in PUBLIC_NAMES}
