"""Turns an operation and its arguments into the name, inputs and parameters that the core takes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from dnnact._ops import activations, attention, masks, products, rows, two_input
from dnnact._ops.fusion import fuse
from dnnact._ops.traits import FUSIONS, TRAITS
from dnnact._types import Array

_FUNCTIONS = vars(activations) | vars(two_input) | vars(products) | vars(rows) | vars(attention)


class Call(NamedTuple):
    name: str
    inputs: tuple[Array, ...]
    params: tuple[Any, ...]


def function_named(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = _FUNCTIONS[name]
    return function


@cache
def signature_of(name: str) -> inspect.Signature:
    return inspect.signature(function_named(name))


def to_call(name: str, values: Mapping[str, Any], activation_params: Mapping[str, Any]) -> Call:
    """From the value of each of a public function's named arguments."""
    params: tuple[Any, ...] = ()
    if name in FUSIONS:
        name, params = fuse(name, values["activation"], activation_params)
    traits = TRAITS[name]
    params += tuple([values[key] for key in list(traits["parameters"])[len(params) :]])
    return Call(name, tuple([values[key] for key in traits["inputs"]]), params)


def bind(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    """Match arguments to the public function `name`, of either pass, without calling it."""
    signature = signature_of(name)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    bound.apply_defaults()
    values = bound.arguments
    return to_call(name.removesuffix("_backward"), values, values.get("params", {}))


def unmasked(call: Call) -> Call:
    return call._replace(inputs=masks.as_floats(call.name, call.inputs))
