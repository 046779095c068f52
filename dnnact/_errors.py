"""Errors, and the words for them."""

import importlib
import reprlib
from types import ModuleType


class UnsupportedError(RuntimeError):
    """A valid request that the chosen backend, this build or this machine cannot serve."""


def describe(value: object) -> str:
    """A short repr that never fails, for error messages."""
    if hasattr(type(value), "__dlpack__"):
        return f"an array of type {type(value).__name__}"
    try:
        return reprlib.repr(value).encode("utf-8", "backslashreplace").decode()
    except ValueError:
        return f"a very large {type(value).__name__}"


def import_extra(module: str, extra: str, error: type[Exception] = ImportError) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as missing:
        raise error(
            f"{module} is missing: install dnnact's '{extra}' extra,"
            f" with `pip install '.[{extra}]'` in the checkout"
        ) from missing
