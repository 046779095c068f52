"""Process-wide settings, from `configure` and from the environment at import."""

import operator
import os
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any, get_args

from dnnact import _core, _extensions
from dnnact._cpus import cache_sizes, usable_cpus
from dnnact._environment import variable
from dnnact._errors import UnsupportedError, describe, suggestion
from dnnact._forks import fork_lock
from dnnact._types import Backend

DEFAULT_CACHE_SIZE = 1024
_LARGEST = 2**62
_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024))
}


def checked_count(value: Any, what: str, least: int = 0, most: int = _LARGEST) -> int:
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise TypeError(f"{what} must be an integer, got {describe(value)}")
    count = operator.index(value)
    if not least <= count <= most:
        limit = f"at least {least}" if count < least else f"at most {most}"
        raise ValueError(f"{what} must be {limit}, got {describe(count)}")
    return count


def _bytes(value: Any, what: str) -> int:
    if not isinstance(value, str):
        return checked_count(value, what)
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*([a-z]*)", value.strip().lower())
    if match is None or match[2] not in _UNITS:
        raise ValueError(f"{what} must be a size such as 512MiB or 2GB, got {describe(value)}")
    return checked_count(int(Fraction(match[1]) * _UNITS[match[2]]), what)


def _threads(value: Any, what: str) -> int:
    return checked_count(value, what, 1, max(256, os.cpu_count() or 1))


def _backend(value: Any, what: str) -> str:
    names = get_args(Backend)
    if not isinstance(value, str) or value not in names:
        error = ValueError if isinstance(value, str) else TypeError
        hint = suggestion(value, names)
        raise error(f"{what} must be one of {', '.join(names)}, got {describe(value)}{hint}")
    return value


_SETTINGS: dict[str, tuple[Callable[[Any, str], Any], Callable[[Any], None]]] = {
    "cache_size": (checked_count, _core.process_cache.resize),
    "pool_bytes": (_bytes, _core.set_pool_limit),
    "num_threads": (_threads, _core.set_thread_limit),
    "backend": (_backend, _core.set_default_backend),
    "cache_bytes": (_bytes, _core.set_cache_byte_limit),
}
_current: dict[str, Any] = {}


def configure(
    *,
    cache_size: int | None = None,
    pool_bytes: int | str | None = None,
    num_threads: int | None = None,
    backend: Backend | None = None,
    cache_bytes: int | str | None = None,
) -> dict[str, Any]:
    """Change any of the process's settings, and return all the previous values.

    `configure(**previous)` restores them. A size of 0 turns the cache or the pool off.

    Args:
        cache_size: How many entries the process's cache holds.
        pool_bytes: How much idle memory the pool keeps, such as 2**29 or "512MiB".
        num_threads: The most threads that a call takes.
        backend: The one for calls that name none.
        cache_bytes: How much memory each cache's plans may take.

    Example:
        >>> previous = dnnact.configure(num_threads=1)
    """
    given = zip(_SETTINGS, (cache_size, pool_bytes, num_threads, backend, cache_bytes), strict=True)
    checked = {
        name: _SETTINGS[name][0](value, f"configure: {name}")
        for name, value in given
        if value is not None
    }
    with fork_lock:
        previous = dict(_current)
        for name, value in checked.items():
            _SETTINGS[name][1](value)
            _current[name] = value
    return previous


def available_backends() -> list[str]:
    """The backend names that work on this machine. Looking for a GPU starts the CUDA driver."""
    names = ["auto", "onednn", "simd"] if _core.onednn_version() else ["auto", "simd"]
    try:
        _extensions.gpu().check_available()
    except UnsupportedError:
        return names
    return [*names, "cuda"]


def _from_environment(name: str, default: object) -> Any:
    key = f"DNNACT_{name.upper()}"
    text = variable(key)
    if not text:
        return default
    value = int(text) if re.fullmatch(r"[+-]?[0-9]{1,30}", text) else text.lower()
    try:
        return _SETTINGS[name][0](value, key)
    except TypeError as error:
        raise ValueError(str(error)) from None


def _start() -> None:
    cap = variable("DNNACT_MAX_ISA")
    try:
        _core.choose_isa(ascii(re.sub(r"[-_\s]", "", cap.lower()))[1:-1])
    except ValueError as error:
        raise ValueError(f"DNNACT_MAX_ISA: {error}, got {describe(cap)}") from None
    _core.set_cache_sizes(*cache_sizes())
    defaults = (DEFAULT_CACHE_SIZE, 512 * 2**20, usable_cpus(), "auto", 512 * 2**20)
    configure(**{n: _from_environment(n, d) for n, d in zip(_SETTINGS, defaults, strict=True)})


_start()
