"""The CUDA backend's one public call. Select the backend with `backend="cuda"` or a CUDA array."""

import re as _re

import numpy as _np

from dnnact import _core, _types
from dnnact._errors import describe as _describe
from dnnact._ops import traits as _traits
from dnnact.cuda import _compiler
from dnnact.cuda import _session as _session

__all__ = ["precompile"]


def precompile(
    op: _types.Op,
    dtype: object = "float32",
    arch: str = "sm_90",
    *,
    activation: _types.Op | None = None,
) -> list[bytes]:
    """Compile an operation's kernels, both passes, into the disk cache, and return the cubins.

    This needs no GPU, so an image build can call it. A fused operation is compiled for
    `activation`: by default gelu after a bias, and silu as a gate.
    """
    name = _traits.name_of(op, "precompile").removesuffix("_backward")
    if name in _traits.FUSIONS and name not in _traits.TRAITS:
        usual = "gelu" if name == "bias_activation" else "silu"
        name += ":" + _traits.name_of(activation or usual, "precompile", "activation")
    elif activation is not None:
        raise TypeError(f"precompile: {name} takes no activation")
    if not isinstance(arch, str) or not _re.fullmatch("sm_[0-9]{2,3}", arch):
        raise ValueError(f"precompile: arch must look like 'sm_90', got {_describe(arch)}")
    label = _np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    try:
        sources = _core.cuda_sources(name, ascii(label)[1:-1])
    except ValueError as error:
        raise ValueError(f"precompile: {error}") from None
    return [_compiler.cubin(source, arch) for source in sources]
