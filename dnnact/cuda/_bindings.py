"""NVIDIA's bindings, with every return code checked."""

from functools import cache
from types import ModuleType
from typing import Any

from dnnact._errors import UnsupportedError, import_extra


@cache
def _module(name: str) -> ModuleType:
    return import_extra(f"cuda.bindings.{name}", "cuda", UnsupportedError)


def driver() -> ModuleType:
    return _module("driver")


def nvrtc() -> ModuleType:
    return _module("nvrtc")


def call(library: ModuleType, function: str, *arguments: object) -> Any:
    """The function's one result, or a list of several."""
    status, *results = getattr(library, function)(*arguments)
    if int(status) != 0:
        error = MemoryError if "OUT_OF_MEMORY" in status.name else UnsupportedError
        raise error(f"{function} failed with {status.name}")
    return results[0] if len(results) == 1 else results


def cu(function: str, *arguments: object) -> Any:
    return call(driver(), function, *arguments)
