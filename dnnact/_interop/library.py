"""What dnnact needs to know of an array library."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnnact._errors import UnsupportedError
from dnnact._types import Array

_CPU = 1
_CUDA_DEVICES = (2, 13)
# DLPack forbids stream 0 and calls that stream 1, as the driver's CU_STREAM_LEGACY does.
LEGACY_STREAM = 1


class Loan:
    """A filled host buffer, offered through the DLPack protocol."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0


class Library:
    """Any DLPack producer. Subclasses say what a known library does differently."""

    adopts_versioned = False
    # The core does `lend`'s usual work itself for these types of PyTorch's.
    exchanged_types: tuple[type, ...] = ()
    # Whether the library orders its own work after kernels launched on `stream`.
    follows_stream = True
    # Whether its allocator keeps for a CUDA graph what is freed while that is being captured.
    allocates_for_graphs = False

    def __init__(self, name: str) -> None:
        self.name = name

    def lend(self, array: Array) -> object:
        """A capsule or an object with the exchange table."""
        try:
            on_gpu = array.__dlpack_device__()[0] in _CUDA_DEVICES
            stream = self.stream(array) if on_gpu else None
            try:
                capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
            except TypeError:  # a producer from before DLPack 1.0
                capsule = array.__dlpack__(stream=stream)
        except (UnsupportedError, MemoryError):
            raise
        except Exception as error:
            raise BufferError(error) from error
        if capsule is None:
            raise TypeError("__dlpack__ returned None")
        return capsule

    def adopt(self, capsule: object, prototype: Array) -> Array:
        """A host result like `prototype`, or NumPy's if the library cannot import one."""
        has_namespace = hasattr(prototype, "__array_namespace__")
        namespace = prototype.__array_namespace__() if has_namespace else sys.modules.get(self.name)
        return getattr(namespace, "from_dlpack", np.from_dlpack)(Loan(capsule))

    def why_not_writable(self, array: Array) -> str | None:
        return None

    def mark_written(self, array: Array) -> None:
        """Tell the library that `array` has changed."""

    def is_recorded(self, array: Array) -> bool:
        """Whether autograd must see a call on `array`."""
        return False

    def hold(self, array: Array, result: Array) -> Callable[[], Array]:
        """What gives `array` back for as long as `result` lives."""
        return lambda: array

    def copy(self, array: Array) -> Array:
        return array.copy() if hasattr(array, "copy") else np.from_dlpack(array).copy()

    def stream(self, array: Array) -> int:
        """The library's current stream on the array's GPU."""
        raise UnsupportedError(f"GPU arrays must be torch's, CuPy's or JAX's, not {self.name}'s")

    def empty(
        self, prototype: Array, shape: Sequence[int], order: Sequence[int], dtype: str
    ) -> Array:
        """A dense array on `prototype`'s GPU; `order` lists its axes from slowest to fastest."""
        raise NotImplementedError

    def address(self, array: Array) -> int:
        raise NotImplementedError


class Unknown(Library):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        # NumPy makes an array read-only unless the capsule is versioned.
        self.adopts_versioned = not hasattr(sys.modules.get(name), "from_dlpack") and (
            np.lib.NumpyVersion(np.__version__) >= "2.1.0"
        )
