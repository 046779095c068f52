"""Notices that a function of PyTorch's, for which dnnact would stand, has been replaced."""

import os
import re
from collections.abc import Iterable
from functools import cache
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    WrapperDescriptorType,
)
from typing import Any

import torch
from torch.nn import functional

# A module or a class, and the name of a function in it.
Place = tuple[Any, str]
_SPELLINGS = {"clip": "hardtanh", "log_sigmoid": "logsigmoid", "div": "truediv div"}
_ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv")
# The function that was found there, and its code if it has any.
_verified: dict[Place, tuple[Any, CodeType | None]] = {}


def package_of(function: Any) -> str | None:
    """Where it was written. A wrapper can copy any name, but has none."""
    if isinstance(function, FunctionType) and not hasattr(function, "__wrapped__"):
        return str(function.__globals__.get("__name__")).partition(".")[0]
    if isinstance(function, BuiltinFunctionType):
        return str(function.__module__).partition(".")[0]
    return "torch" if isinstance(function, MethodDescriptorType) else None


def is_foreign(function: object) -> bool:
    """Whether it was written elsewhere than in PyTorch, whatever name it has copied."""
    if isinstance(function, FunctionType):
        return str(function.__globals__.get("__name__")).partition(".")[0] != "torch"
    kinds = BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType, type
    return not isinstance(function, kinds)


def is_attention(class_name: str) -> bool:
    """That decides only what is marked and counted, and never what is computed."""
    return class_name.rstrip("0123456789").endswith(("Attention", "Attn"))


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


def _is_original(function: Any, space: Any, name: str) -> bool:
    owner, _, own = getattr(function, "__qualname__", "").rpartition(".")
    spellings = {re.sub("_|true", "", n) for n in (getattr(function, "__name__", own), name)}
    if len(spellings) > 1 or package_of(function) not in ("torch", "transformers", "dnnact"):
        return False
    if isinstance(space, type) and owner not in [kind.__name__ for kind in space.__mro__]:
        return False
    if not isinstance(function, FunctionType):
        return True
    # A notebook's reload keeps the function, and gives it other code.
    files = function.__code__.co_filename, str(function.__globals__.get("__file__"))
    return len({os.path.basename(file).partition(".")[0] for file in files}) == 1


def find_replaced(places: Iterable[Place]) -> str | None:
    """A reason to fall back, if any of them no longer holds what its makers put there."""
    for place in places:
        function: Any = getattr(*place)
        known, code = _verified.get(place, (None, None))
        if function is known and (code is None or function.__code__ is code):
            continue
        space, name = place
        if function is known or not _is_original(function, space, name):
            return f"{space.__name__}.{name} has been replaced"
        _verified[place] = function, getattr(function, "__code__", None)
    return None
