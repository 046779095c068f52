"""Array libraries. None is imported before its arrays arrive."""

import numbers
import sys

import numpy as np

from dnnact._interop.cupy import Cupy
from dnnact._interop.jax import Jax
from dnnact._interop.library import Library, Unknown
from dnnact._interop.packed import PackedWeight
from dnnact._interop.torch import Torch
from dnnact._types import Array

_KNOWN = {"torch": Torch, "jax": Jax, "cupy": Cupy}
_by_name: dict[str, Library] = {}
libraries_by_type: dict[type, Library] = {}
_MOST_TYPES = 256
_NEVER_RECORDED = {np.ndarray, float, int, type(None), PackedWeight}


def library_of(value: object) -> Library | None:
    """None for NumPy's arrays and for whatever is no array."""
    kind = type(value)
    library = libraries_by_type.get(kind)
    if library is not None or isinstance(value, np.ndarray | np.generic):
        return library
    packages = [
        str(base.__module__).partition(".")[0].replace("jaxlib", "jax") for base in kind.__mro__
    ]
    name = next((package for package in packages if package in _KNOWN), packages[0])
    is_tracer = name == "jax" and isinstance(value, sys.modules["jax"].core.Tracer)
    if not (is_tracer or hasattr(kind, "__dlpack__")):
        return None
    library = _by_name.get(name) or _by_name.setdefault(name, _KNOWN.get(name, Unknown)(name))
    if len(libraries_by_type) >= _MOST_TYPES:
        libraries_by_type.clear()
    libraries_by_type[kind] = library
    return library


def as_numpy(value: object) -> Array:
    """Anything that is not another library's array, as NumPy's."""
    if isinstance(value, PackedWeight):
        raise TypeError("a PackedWeight can only be a product's weight; pass its .unpack()")
    masked = sys.modules.get("numpy.ma")
    items = value if isinstance(value, list | tuple) else [value]
    if masked is not None and any(isinstance(item, masked.MaskedArray) for item in items):
        raise TypeError("a masked array would lose its mask; pass its .filled(value)")
    if isinstance(value, np.ndarray | np.generic):
        return np.asanyarray(value)
    if type(value).__module__.partition(".")[0] in ("dask", "dask_expr"):
        raise TypeError(
            "a Dask array would be computed whole; map the operation over its blocks,"
            " as in x.map_blocks(dnnact.gelu, dtype=x.dtype)"
        )
    if not isinstance(value, list | tuple | numbers.Number):
        if hasattr(type(value), "__array__"):
            return as_numpy(np.asanyarray(value))
        raise TypeError(f"expected an array, a list or a number, got {type(value).__name__}")
    array = np.asarray(value)
    numeric = array.dtype.kind in "iuf" or array.dtype.name == "bfloat16"
    if array.dtype.kind == "O":  # ints beyond 64 bits
        numeric = all(isinstance(item, int | float) and abs(item) < 1e308 for item in array.flat)
    return array.astype(np.float64) if numeric else array


def any_recorded(values: tuple[object, ...]) -> bool:
    """Whether autograd must see a call on them."""
    for value in values:
        library = libraries_by_type.get(type(value))
        if library is None and type(value) not in _NEVER_RECORDED:
            library = library_of(value)
        if library is not None and library.is_recorded(value):
            return True
    return False
