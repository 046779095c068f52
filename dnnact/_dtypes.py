"""NumPy's dtypes by name."""

import importlib
from typing import Any

import numpy as np

from dnnact._forks import fork_lock


def numpy_dtype(name: str) -> np.dtype[Any]:
    """ml_dtypes can take a second to import, so it waits until bfloat16 is needed."""
    if name == "bfloat16":
        with fork_lock:
            importlib.import_module("ml_dtypes")
    return np.dtype(name)
