"""Notices that a function of PyTorch's, for which dnnact would stand, has been replaced."""

import re
from collections.abc import Iterable
from functools import cache
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any

import torch
from torch.nn import functional

# A module or a class, and the name of a function in it.
Place = tuple[Any, str]
_SPELLINGS = {"clip": "hardtanh", "log_sigmoid": "logsigmoid", "div": "truediv div"}
_ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv")
_verified: dict[Place, Any] = {}


def package_of(function: Any) -> str | None:
    """Where it was written. A wrapper can copy any name, but has none."""
    if isinstance(function, FunctionType) and not hasattr(function, "__wrapped__"):
        return str(function.__globals__.get("__name__")).partition(".")[0]
    if isinstance(function, BuiltinFunctionType):
        return str(function.__module__).partition(".")[0]
    return "torch" if isinstance(function, MethodDescriptorType) else None


@cache
def places_of(operation: str) -> tuple[Place, ...]:
    """Every spelling of it, since PyTorch's functions call each other."""
    names = _SPELLINGS.get(operation, operation).removesuffix("_").split()
    forms = ["{}", "{}_", *["__{}__", "__i{}__"] * (names[0] in _ARITHMETIC)]
    spelt = [form.format(name) for name in names for form in forms]
    spaces = functional, torch, torch.Tensor
    return tuple(
        (space, name) for space in spaces for name in spelt if callable(getattr(space, name, 0))
    )


def find_replaced(places: Iterable[Place]) -> str | None:
    """A reason to fall back, if any of them no longer holds what its makers put there."""
    for place in places:
        if (function := getattr(*place)) is _verified.get(place, place):
            continue
        space, name = place
        owner, _, own = getattr(function, "__qualname__", "").rpartition(".")
        spellings = (re.sub("_|true", "", n) for n in (getattr(function, "__name__", own), name))
        is_named = len({*spellings}) == 1
        if isinstance(space, type) and owner not in [kind.__name__ for kind in space.__mro__]:
            is_named = False
        if not is_named or package_of(function) not in ("torch", "transformers", "dnnact"):
            return f"{space.__name__}.{name} has been replaced"
        _verified[place] = function
    return None
