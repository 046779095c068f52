"""Errors, and the words for them."""

import difflib
import importlib
import reprlib
from collections.abc import Iterable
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


def first_line(error: BaseException | str) -> str:
    """Of another library's message."""
    return str(error).strip().partition("\n")[0][:300]


def suggestion(typed: object, known: Iterable[str]) -> str:
    """The end of a message about a name that may be misspelt."""
    word = typed[:100].strip().lower() if isinstance(typed, str) else ""
    names = list(known)
    swapped = [name for name in names if sorted(name) == sorted(word)]
    close = difflib.get_close_matches(word, swapped, 1, 0.5) or difflib.get_close_matches(
        word, names, 1
    )
    return f"; did you mean {close[0]!r}?" if close else ""


def import_extra(module: str, extra: str, error: type[Exception] = ImportError) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as missing:
        raise error(
            f"{module} is missing: install dnnact's '{extra}' extra,"
            f" with `pip install '.[{extra}]'` in the checkout"
        ) from missing
