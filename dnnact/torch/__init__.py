"""`optimize` for whole models, dnnact's operations with autograd, and `nn.Module` twins.

Every forward operation of `dnnact` is here under the same name and signature, less `out`.
"""

from collections.abc import Callable as _Callable
from typing import TYPE_CHECKING as _TYPE_CHECKING

from dnnact import _aliases
from dnnact._errors import import_extra as _import_extra

_import_extra("torch", "torch")

from dnnact.torch import _autograd as _autograd
from dnnact.torch._functions import FUNCTIONS as _FUNCTIONS
from dnnact.torch._gated_mlp import _rebuild as _rebuild
from dnnact.torch._modules import *
from dnnact.torch._optimize import _Forward as _Forward
from dnnact.torch._optimize import _revive as _revive
from dnnact.torch._optimize import optimize as optimize
from dnnact.torch._optimize import restore as restore
from dnnact.torch._patch import PatchHandle as PatchHandle
from dnnact.torch._patch import _QuickGelu as _QuickGelu
from dnnact.torch._patch import patch as patch
from dnnact.torch._row_modules import *
from dnnact.torch._summary import summary as summary

globals().update(_FUNCTIONS)
# A model's pickle names these.
_aliases.publish(globals(), "_Forward", "_QuickGelu", "_rebuild", "_revive")

if _TYPE_CHECKING:
    from torch import Tensor as _Tensor

    def __getattr__(name: str) -> _Callable[..., _Tensor]:
        return _FUNCTIONS[name]
