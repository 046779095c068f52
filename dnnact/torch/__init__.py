"""`optimize` for whole models, dnnact's operations with autograd, and drop-in modules.

Every forward operation of `dnnact` is here under the same name and signature, less `out`.
"""

import sys as _sys
from collections.abc import Callable as _Callable
from typing import TYPE_CHECKING as _TYPE_CHECKING

from dnnact import _aliases
from dnnact._errors import import_extra as _import_extra

_import_extra("torch", "torch")

from dnnact.torch._capture import attention as _attention
from dnnact.torch._capture import backend as _backend
from dnnact.torch._capture import method as _method
from dnnact.torch._compare import Comparison as Comparison
from dnnact.torch._compare import Way as Way
from dnnact.torch._compare import compare as compare
from dnnact.torch._nn.activations import *
from dnnact.torch._nn.patch import PatchHandle as PatchHandle
from dnnact.torch._nn.patch import _QuickGelu as _QuickGelu
from dnnact.torch._nn.patch import _rebuild as _rebuild
from dnnact.torch._nn.patch import patch as patch
from dnnact.torch._nn.rows import *
from dnnact.torch._ops import autograd as _autograd  # noqa: F401
from dnnact.torch._ops.functions import FUNCTIONS as _FUNCTIONS
from dnnact.torch._optimize import optimize as optimize
from dnnact.torch._optimize import restore as restore
from dnnact.torch._summary import Kind as Kind
from dnnact.torch._summary import Summary as Summary
from dnnact.torch._summary import summary as summary

globals().update(_FUNCTIONS)
# Pickles name these.
_Forward, _revive, _compile_graph = _method.Forward, _method.revive, _backend.compile_graph
_AttentionMark = _attention.Mark
_aliases.publish(
    globals(), "_AttentionMark", "_Forward", "_QuickGelu", "_compile_graph", "_rebuild", "_revive"
)
_aliases.keep_retired_modules(
    _sys.modules[__name__],
    "_modules _gated_mlp _patch _graph _graph.rewrite",
    {"_QuickGelu": _QuickGelu, "_rebuild": _rebuild, "compile_graph": _compile_graph},
)

if _TYPE_CHECKING:
    from torch import Tensor as _Tensor

    def __getattr__(name: str) -> _Callable[..., _Tensor]:
        return _FUNCTIONS[name]
