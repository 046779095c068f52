"""`optimize` for whole models, dnnact's operations with autograd, and drop-in modules.

Every forward operation of `dnnact` is here under the same name and signature, less `out`.
"""

import sys as _sys
from collections.abc import Callable as _Callable
from typing import TYPE_CHECKING as _TYPE_CHECKING

from dnnact._errors import import_extra as _import_extra

_import_extra("torch", "torch")

from dnnact.torch import _pickles
from dnnact.torch._compare.compare import compare as compare
from dnnact.torch._compare.table import Comparison as Comparison
from dnnact.torch._compare.table import Remedy as Remedy
from dnnact.torch._compare.table import SensitiveLayer as SensitiveLayer
from dnnact.torch._compare.table import Way as Way
from dnnact.torch._export.export import export as export
from dnnact.torch._layers.activations import *
from dnnact.torch._layers.patch import PatchHandle as PatchHandle
from dnnact.torch._layers.patch import patch as patch
from dnnact.torch._layers.rows import *
from dnnact.torch._ops import autograd as _autograd  # noqa: F401
from dnnact.torch._ops.functions import FUNCTIONS as _FUNCTIONS
from dnnact.torch._optimize import optimize as optimize
from dnnact.torch._optimize import restore as restore
from dnnact.torch._summary import Kind as Kind
from dnnact.torch._summary import Summary as Summary
from dnnact.torch._summary import summary as summary

globals().update(_FUNCTIONS)
_pickles.install(_sys.modules[__name__])

if _TYPE_CHECKING:
    from torch import Tensor as _Tensor

    def __getattr__(name: str) -> _Callable[..., _Tensor]:
        return _FUNCTIONS[name]
