"""Fast, accurate activation and elementwise operations, with a primitive and memory cache."""

import importlib as _importlib
import pkgutil as _pkgutil
from typing import TYPE_CHECKING as _TYPE_CHECKING

# Inside a checkout this folder hides the installed package, which holds the compiled core.
__path__ = _pkgutil.extend_path(__path__, __name__)
try:
    _importlib.import_module("dnnact._core")
except ModuleNotFoundError as _error:
    if _error.name != "dnnact._core":
        raise
    raise ImportError("dnnact's core is not built: run `pip install .` in the checkout") from None

# The core would import this during a call, and a fork at that moment would leave it locked.
from dnnact import _hooks as _hooks
from dnnact._activations import *
from dnnact._cache import Cache as Cache
from dnnact._cache import CacheInfo as CacheInfo
from dnnact._cache import cache_clear as cache_clear
from dnnact._cache import cache_entries as cache_entries
from dnnact._cache import cache_info as cache_info
from dnnact._cache import cache_report as cache_report
from dnnact._cache import explain as explain
from dnnact._entry import CacheEntry as CacheEntry
from dnnact._errors import UnsupportedError as UnsupportedError
from dnnact._manifest import save_manifest as save_manifest
from dnnact._manifest import warm_up as warm_up
from dnnact._saved import backward as backward
from dnnact._saved import forward as forward
from dnnact._settings import available_backends as available_backends
from dnnact._settings import configure as configure
from dnnact._two_input import *

__version__ = "0.1.0"

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("torch", "cuda", "prometheus"):
            return _importlib.import_module(f"dnnact.{name}")
        raise AttributeError(f"module 'dnnact' has no attribute {name!r}")
