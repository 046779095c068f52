"""What the C++ core calls back, by name."""

import logging
import numbers
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from dnnact import _extensions
from dnnact._cache.records import CacheEntry
from dnnact._dtypes import numpy_dtype
from dnnact._errors import UnsupportedError, describe, suggestion
from dnnact._interop import as_numpy, libraries_by_type, library_of
from dnnact._interop.packed import PackedWeight
from dnnact._types import Backend

if TYPE_CHECKING:
    from dnnact._core import Description

__all__ = [
    "PackedWeight",
    "UnsupportedError",
    "as_numpy",
    "describe",
    "libraries_by_type",
    "library_of",
    "numpy_dtype",
]

_logger = logging.getLogger("dnnact")


def is_real(value: object) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.ndim == 0 and (value.dtype.kind in "iuf" or value.dtype.name == "bfloat16")
    return isinstance(value, numbers.Real)


def is_bool(value: object) -> bool:
    return isinstance(value, np.bool_)


def suggest_backend(typed: object) -> str:
    return suggestion(typed, get_args(Backend))


def logs_misses() -> bool:
    return _logger.isEnabledFor(logging.DEBUG)


def log_miss(description: "Description", cause: str) -> None:
    _logger.debug("cache miss (%s): %s", cause, CacheEntry._of(description))


def cuda_prepare(device: int, source: str) -> str:
    return _extensions.gpu().prepare(device, source)


def cuda_session(*place: Any) -> object:
    return _extensions.gpu().open_session(*place)
