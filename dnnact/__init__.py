"""Fast, accurate products and elementwise operations, with a primitive and memory cache."""

import contextlib as _contextlib
import ctypes as _ctypes
import importlib as _importlib
import os as _os
import pkgutil as _pkgutil
import sys as _sys
from typing import TYPE_CHECKING as _TYPE_CHECKING

# Inside a checkout this folder hides the installed package, which holds the compiled core.
__path__ = _pkgutil.extend_path(__path__, __name__)
# A wheel carries OpenMP for systems that lack it. A process gets one library of that name, and
# other packages may need the system's, which can be newer. So that one goes first.
if any(_os.path.exists(f"{_folder}/libgomp.so.1") for _folder in __path__):
    with _contextlib.suppress(OSError):
        _ctypes.CDLL("libgomp.so.1")
try:
    _importlib.import_module("dnnact._core")
except ModuleNotFoundError as _error:
    if _error.name != "dnnact._core":
        raise
    raise ImportError("dnnact's core is not built: run `pip install .` in the checkout") from None

from dnnact import _aliases, _core, _extensions, _hooks
from dnnact._cache.cache import Cache as Cache
from dnnact._cache.cache import cache_clear as cache_clear
from dnnact._cache.cache import cache_entries as cache_entries
from dnnact._cache.cache import cache_info as cache_info
from dnnact._cache.cache import cache_report as cache_report
from dnnact._cache.cache import cache_snapshot as cache_snapshot
from dnnact._cache.explanation import explain as explain
from dnnact._cache.manifest import save_manifest as save_manifest
from dnnact._cache.manifest import warm_up as warm_up
from dnnact._cache.records import CacheEntry as CacheEntry
from dnnact._cache.records import CacheInfo as CacheInfo
from dnnact._errors import UnsupportedError as UnsupportedError
from dnnact._model.model import ArraySpec as ArraySpec
from dnnact._model.model import Model as Model
from dnnact._model.model import load as load
from dnnact._ops.activations import *
from dnnact._ops.attention import *
from dnnact._ops.products import *
from dnnact._ops.rows import *
from dnnact._ops.saved import backward as backward
from dnnact._ops.saved import forward as forward
from dnnact._ops.two_input import *
from dnnact._settings import available_backends as available_backends
from dnnact._settings import configure as configure

__version__ = "0.1.0"

_core.set_hooks(_hooks)
_aliases.publish(globals())
_aliases.keep_retired_modules(
    _sys.modules[__name__], "_activations _two_input _cache _entry _manifest _saved _settings", {}
)

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _extensions.NAMES:
            return _extensions.load(name)
        raise AttributeError(f"module 'dnnact' has no attribute {name!r}")
