"""CuPy's arrays."""

import sys
from collections.abc import Sequence

from dnnact._dtypes import numpy_dtype
from dnnact._interop.library import LEGACY_STREAM, Library
from dnnact._types import Array


class Cupy(Library):
    def lend(self, array: Array) -> object:
        with array.device:
            return super().lend(array)

    def stream(self, array: Array) -> int:
        with array.device:
            return sys.modules["cupy"].cuda.get_current_stream().ptr or LEGACY_STREAM

    def empty(
        self, prototype: Array, shape: Sequence[int], order: Sequence[int], dtype: str
    ) -> Array:
        with prototype.device:
            dense = sys.modules["cupy"].empty([shape[axis] for axis in order], numpy_dtype(dtype))
        return dense.transpose([order.index(axis) for axis in range(len(shape))])

    def address(self, array: Array) -> int:
        return int(array.data.ptr)
