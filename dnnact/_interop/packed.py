"""Weights that dnnact holds a copy of."""

import zlib
from collections.abc import Sequence
from typing import Any, NoReturn, cast, get_args

import numpy as np

from dnnact import _core
from dnnact._dtypes import numpy_dtype
from dnnact._errors import UnsupportedError, describe, suggestion
from dnnact._types import Array, Precision

PRECISIONS = get_args(Precision)
# How keys name what a packed weight holds.
EXACT = "packed"
PACKINGS = (EXACT, *PRECISIONS)
# Of the bytes in a pickle. docs/api.md describes them.
_STORED_VERSION = 1


def check_precision(caller: str, precision: object) -> None:
    if precision is not None and not (isinstance(precision, str) and precision in PRECISIONS):
        error = ValueError if isinstance(precision, str) else TypeError
        raise error(
            f"{caller}: precision must be 'bfloat16', 'int8' or None, got {describe(precision)}"
            + suggestion(precision, PRECISIONS)
        )


def _checksum(header: tuple[Any, ...], stored: bytes) -> int:
    return zlib.crc32(stored, zlib.crc32(ascii(header).encode()))


class PackedWeight:
    """An immutable copy of a weight, which takes a kernel's layout. See `pack`."""

    __slots__ = ("__weakref__", "_packed")
    _packed: _core.Packed

    def __init__(self, weight: Array, precision: Precision | None = None) -> None:
        check_precision("pack", precision)
        try:
            if not isinstance(weight, PackedWeight):
                packed = _core.pack(weight, precision or EXACT)
            elif precision and precision != weight.precision:
                packed = _core.pack(weight.unpack(), precision)
            else:
                packed = weight._packed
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
        """The original's."""
        return numpy_dtype(self._packed.describe()[0])

    @property
    def precision(self) -> Precision | None:
        packing = self._packed.describe()[2]
        return None if packing == EXACT else cast(Precision, packing)

    @property
    def nbytes(self) -> int:
        """What its values and any scales take."""
        return self._packed.stored_bytes()

    def unpack(self) -> Array:
        """The values that it stands for, as a new NumPy array."""
        return self._packed.unpack()

    def __reduce__(self) -> tuple[Any, ...]:
        """A kernel's layout depends on the machine, so a pickle holds the values in C order."""
        if self.precision is None:
            return PackedWeight, (self.unpack(),)
        header, stored = self._packed.describe(), self._store()
        return PackedWeight._load, (_STORED_VERSION, header, stored, _checksum(header, stored))

    @classmethod
    def _load(cls, version: object, *fields: Any) -> "PackedWeight":
        """Pickles name this method."""
        if version != _STORED_VERSION:
            raise ValueError(
                f"a pickled PackedWeight has format version {describe(version)}:"
                " it is damaged, or needs a newer release of dnnact"
            )
        try:
            header, stored, checksum = fields
            if checksum != _checksum(header, stored):
                raise ValueError("its checksum is wrong")
            dtype, shape, packing = header
            return cls._restore(dtype, shape, packing, stored)
        except (TypeError, ValueError) as error:
            raise ValueError(f"a pickled PackedWeight is damaged: {error!s:.200}") from None

    def _store(self) -> bytes:
        return self._packed.store()

    @classmethod
    def _restore(
        cls, dtype: str, shape: Sequence[int], packing: str, stored: bytes
    ) -> "PackedWeight":
        """From what `_store` gave, on any machine. The core checks all of it."""
        weight = object.__new__(cls)
        object.__setattr__(weight, "_packed", _core.restore_packed(dtype, shape, packing, stored))
        return weight

    def __copy__(self) -> "PackedWeight":
        return self

    def __deepcopy__(self, _memo: object) -> "PackedWeight":
        return self

    def __repr__(self) -> str:
        precision = f" as {self.precision}" if self.precision else ""
        return f"<dnnact.PackedWeight {self.dtype} {self.shape}{precision}>"
