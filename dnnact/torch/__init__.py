"""dnnact's operations with autograd, `nn.Module` twins, and `patch`.

Every forward operation of `dnnact` is here under the same name and signature, less `out`.
"""

from collections.abc import Callable as _Callable
from typing import TYPE_CHECKING as _TYPE_CHECKING

from dnnact._errors import import_extra as _import_extra

_import_extra("torch", "torch")

from dnnact.torch._functions import FUNCTIONS as _FUNCTIONS
from dnnact.torch._modules import *
from dnnact.torch._patch import PatchHandle as PatchHandle
from dnnact.torch._patch import patch as patch

globals().update(_FUNCTIONS)

if _TYPE_CHECKING:
    from torch import Tensor as _Tensor

    def __getattr__(name: str) -> _Callable[..., _Tensor]:
        return _FUNCTIONS[name]
