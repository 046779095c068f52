"""Turns an operation and its arguments into the name, inputs and parameters that the core takes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

from dnnact import _activations, _core
from dnnact._errors import describe
from dnnact._types import Array, Op

# By the core's name, such as "gelu" or "bias_activation:gelu".
TRAITS = _core.operations()
FUSIONS = ("bias_activation", "gated_activation")
PUBLIC_NAMES = tuple(dict.fromkeys(name.partition(":")[0] for name in TRAITS))


class Call(NamedTuple):
    name: str
    inputs: tuple[Array, ...]
    params: tuple[Any, ...]


def function_named(name: str) -> Callable[..., Any]:
    from dnnact import _two_input  # which imports this module

    module: ModuleType = _activations if hasattr(_activations, name) else _two_input
    function: Callable[..., Any] = getattr(module, name)
    return function


@cache
def signature_of(name: str) -> inspect.Signature:
    return inspect.signature(function_named(name))


def _defaults(name: str) -> dict[str, Any]:
    parameters = inspect.signature(getattr(_activations, name)).parameters
    return {key: parameters[key].default for key in TRAITS[name]["parameters"]}


_FUSABLE = {name: _defaults(name) for name in PUBLIC_NAMES if f"{FUSIONS[0]}:{name}" in TRAITS}


def name_of(op: Op, caller: str, argument: str = "op") -> str:
    """The public name of an operation, given as that name or as its function."""
    ours = callable(op) and str(getattr(op, "__module__", "")).startswith("dnnact.")
    name = getattr(op, "__name__", None) if ours else op
    if not isinstance(name, str):
        raise TypeError(
            f"{caller}: {argument} must be a dnnact function or its name, got {describe(op)}"
        )
    if name.removesuffix("_backward") not in PUBLIC_NAMES or name == "sum_to_shape_backward":
        raise ValueError(f"{caller}: {argument} {describe(name)} is no operation of dnnact")
    return name


def fuse(
    fusion: str, activation: Op, params: Mapping[str, Any], suffix: str = ""
) -> tuple[str, tuple[Any, ...]]:
    """The core's name for a fused operation, and the activation's parameters in order."""
    known = isinstance(activation, str) and activation in _FUSABLE
    name = str(activation) if known else name_of(activation, fusion + suffix, "activation")
    if name not in _FUSABLE:
        raise ValueError(f"{fusion}{suffix}: activation {name!r} cannot be fused")
    values = {**_FUSABLE[name], **params}
    for key, value in values.items():
        if key not in _FUSABLE[name]:
            raise TypeError(f"{fusion}{suffix}: {name} has no parameter {key!r}")
        if value is inspect.Parameter.empty:
            raise TypeError(f"{fusion}{suffix}: {name} needs the parameter {key!r}")
    return f"{fusion}:{name}", tuple(values.values())


def bind(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    """Match arguments to the public function `name`, of either pass, without calling it."""
    try:
        bound = signature_of(name).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    bound.apply_defaults()
    values = bound.arguments
    name = name.removesuffix("_backward")
    if name in FUSIONS:
        name, params = fuse(name, values["activation"], values["params"])
        params += (values["axis"],) if "axis" in values else ()
    else:
        params = tuple(values[key] for key in TRAITS[name]["parameters"])
    return Call(name, tuple(values[key] for key in TRAITS[name]["inputs"]), params)
