"""Weights that dnnact holds a copy of."""

import math
from typing import Any, NoReturn

import numpy as np

from dnnact import _core
from dnnact._errors import UnsupportedError
from dnnact._types import Array


class PackedWeight:
    """An immutable copy of a weight, which takes oneDNN's layout at its first use. See `pack`."""

    __slots__ = ("__weakref__", "_packed")
    _packed: _core.Packed

    def __init__(self, weight: Array) -> None:
        try:
            packed = weight._packed if isinstance(weight, PackedWeight) else _core.pack(weight)
        except (TypeError, ValueError, MemoryError, UnsupportedError) as error:
            raise type(error)(f"pack: {error}") from None
        object.__setattr__(self, "_packed", packed)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a PackedWeight never changes; pack the new values instead")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._packed.describe()[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._packed.describe()[0])

    @property
    def nbytes(self) -> int:
        """Those of the values, as for an array."""
        return math.prod(self.shape) * self.dtype.itemsize

    def unpack(self) -> Array:
        """The values, as a new NumPy array."""
        return self._packed.unpack()

    def __reduce__(self) -> tuple[type["PackedWeight"], tuple[Array]]:
        """oneDNN's layout depends on the machine, so a pickle holds the plain values."""
        return PackedWeight, (self.unpack(),)

    def __copy__(self) -> "PackedWeight":
        return self

    def __deepcopy__(self, _memo: object) -> "PackedWeight":
        return self

    def __repr__(self) -> str:
        return f"<dnnact.PackedWeight {self.dtype} {self.shape}>"
