"""What dnnact needs to know of each array library. None is imported before its arrays arrive."""

import numbers
import sys
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from dnnact._errors import UnsupportedError
from dnnact._forks import fork_lock
from dnnact._types import Array

_CPU = 1
_CUDA_DEVICES = (2, 13)
# DLPack forbids stream 0 and calls that stream 1, as the driver's CU_STREAM_LEGACY does.
LEGACY_STREAM = 1


class _Loan:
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
    # Whether the library orders its own work after kernels launched on `stream`.
    follows_stream = True
    # Whether its allocator keeps for a CUDA graph what is freed while that is being captured.
    allocates_for_graphs = False

    def __init__(self, name: str) -> None:
        self.name = name

    def lend(self, array: Array) -> object:
        """A capsule or an object with the exchange table; None if autograd must take over."""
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
            raise TypeError(f"this {self.name} array cannot be exported: {error}") from error
        if capsule is None:
            raise TypeError("__dlpack__ returned None")
        return capsule

    def adopt(self, capsule: object, model: Array) -> Array:
        """A host result as an array like `model`, or NumPy's if the library cannot import one."""
        has_namespace = hasattr(model, "__array_namespace__")
        namespace = model.__array_namespace__() if has_namespace else sys.modules.get(self.name)
        return getattr(namespace, "from_dlpack", np.from_dlpack)(_Loan(capsule))

    def why_not_writable(self, array: Array) -> str | None:
        return None

    def mark_written(self, array: Array) -> None:
        """Tell the library that `array` has changed."""

    def detach(self, array: Array) -> Array:
        return array

    def hold(self, array: Array, result: Array) -> Callable[[], Array]:
        """What gives `array` back for as long as `result` lives."""
        return lambda: array

    def copy(self, array: Array) -> Array:
        return array.copy() if hasattr(array, "copy") else np.from_dlpack(array).copy()

    def stream(self, array: Array) -> int:
        """The library's current stream on the array's GPU."""
        raise UnsupportedError(f"GPU arrays must be torch's, CuPy's or JAX's, not {self.name}'s")

    def empty(self, model: Array, shape: Sequence[int], order: Sequence[int], dtype: str) -> Array:
        """A dense array on `model`'s GPU; `order` lists its axes from slowest to fastest."""
        raise NotImplementedError

    def address(self, array: Array) -> int:
        raise NotImplementedError


class _Unknown(Library):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        # NumPy makes an array read-only unless the capsule is versioned.
        self.adopts_versioned = not hasattr(sys.modules.get(name), "from_dlpack") and (
            np.lib.NumpyVersion(np.__version__) >= "2.1.0"
        )


class _Torch(Library):
    allocates_for_graphs = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._torch = sys.modules["torch"]
        self._forward_ad = self._torch.autograd.forward_ad
        self._exchanges = hasattr(self._torch.Tensor, "__dlpack_c_exchange_api__")

    def lend(self, array: Array) -> object:
        if array.requires_grad and self._torch.is_grad_enabled():
            return None
        dual = self._forward_ad
        if dual._current_level >= 0 and dual.unpack_dual(array).tangent is not None:
            return None
        if array.storage_offset() and not array.untyped_storage().nbytes() and array.numel():
            raise ValueError("the tensor's storage has been freed")  # as sharded training does
        if array.is_neg():
            array = array.resolve_neg()
        if self._exchanges:
            return array
        # Some versions export only from the current GPU.
        with self._torch.cuda.device(array.device) if array.is_cuda else nullcontext():
            return super().lend(array.detach())

    def hold(self, array: Array, result: Array) -> Callable[[], Array]:
        if result.requires_grad:  # the graph must reach the tensor itself
            return super().hold(array, result)
        # An attribute of the tensor may refer to the result, whose record would then never die.
        original, memory = weakref.ref(array), array.detach()
        return lambda: memory if (alive := original()) is None else alive

    def record_forward(self, *call: Any) -> Array:
        with fork_lock:
            from dnnact.torch import _autograd

        return _autograd.record_forward(*call)

    def record_backward(self, *call: Any) -> Array:
        with fork_lock:
            from dnnact.torch import _autograd

        return _autograd.record_backward(*call)

    def why_not_writable(self, array: Array) -> str | None:
        if array.is_neg():
            return "is a negative-bit view; resolve it first"
        if array.is_inference() and not self._torch.is_inference_mode_enabled():
            return "is an inference tensor, which is read-only outside inference_mode"
        return None

    def mark_written(self, array: Array) -> None:
        self._torch.autograd.graph.increment_version(array)

    def detach(self, array: Array) -> Array:
        return array.detach()

    def copy(self, array: Array) -> Array:
        return array.clone()

    def stream(self, array: Array) -> int:
        return self._torch.cuda.current_stream(array.device).cuda_stream or LEGACY_STREAM

    def empty(self, model: Array, shape: Sequence[int], order: Sequence[int], dtype: str) -> Array:
        kind = getattr(self._torch, dtype)
        return self._torch.empty_permuted(shape, order, dtype=kind, device=model.device)

    def address(self, array: Array) -> int:
        return int(array.data_ptr())


class _Jax(Library):
    follows_stream = False  # JAX does not expose its compute stream

    def lend(self, array: Array) -> object:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise TypeError("a JAX tracer has no values; call dnnact outside jit, grad and vmap")
        return super().lend(array)

    def adopt(self, capsule: object, model: Array) -> Array:
        (device,) = model.devices()
        return sys.modules["jax"].dlpack.from_dlpack(_Loan(capsule), device=device)

    def why_not_writable(self, array: Array) -> str | None:
        return "is a JAX array, and those are immutable"

    def stream(self, array: Array) -> int:
        return LEGACY_STREAM

    def empty(self, model: Array, shape: Sequence[int], order: Sequence[int], dtype: str) -> Array:
        (device,) = model.devices()
        jax = sys.modules["jax"]
        # Otherwise JAX makes the array on its default device, and then moves it.
        with jax.default_device(device):
            array = jax.numpy.empty(shape, dtype, device=device)
            return array if shape else array.copy()  # a 0-d constant may be shared

    def address(self, array: Array) -> int:
        return int(
            array.block_until_ready().unsafe_buffer_pointer()
        )  # its zero fill must end first


class _Cupy(Library):
    def lend(self, array: Array) -> object:
        with array.device:
            return super().lend(array)

    def stream(self, array: Array) -> int:
        with array.device:
            return sys.modules["cupy"].cuda.get_current_stream().ptr or LEGACY_STREAM

    def empty(self, model: Array, shape: Sequence[int], order: Sequence[int], dtype: str) -> Array:
        with model.device:
            dense = sys.modules["cupy"].empty([shape[axis] for axis in order], np.dtype(dtype))
        return dense.transpose([order.index(axis) for axis in range(len(shape))])

    def address(self, array: Array) -> int:
        return int(array.data.ptr)


_KNOWN = {"torch": _Torch, "jax": _Jax, "cupy": _Cupy}
_by_name: dict[str, Library] = {}
_by_type: dict[type, Library] = {}
_MOST_TYPES = 256


def library_of(value: object) -> Library | None:
    """None for NumPy's arrays and for whatever is no array."""
    kind = type(value)
    library = _by_type.get(kind)
    if library is not None or isinstance(value, np.ndarray | np.generic):
        return library
    packages = [
        str(base.__module__).partition(".")[0].replace("jaxlib", "jax") for base in kind.__mro__
    ]
    name = next((package for package in packages if package in _KNOWN), packages[0])
    is_tracer = name == "jax" and isinstance(value, sys.modules["jax"].core.Tracer)
    if not (is_tracer or hasattr(kind, "__dlpack__")):
        return None
    library = _by_name.get(name) or _by_name.setdefault(name, _KNOWN.get(name, _Unknown)(name))
    if len(_by_type) >= _MOST_TYPES:
        _by_type.clear()
    _by_type[kind] = library
    return library


def as_numpy(value: object) -> Array:
    """Anything that is not another library's array, as NumPy's."""
    masked = sys.modules.get("numpy.ma")
    items = value if isinstance(value, list | tuple) else [value]
    if masked is not None and any(isinstance(item, masked.MaskedArray) for item in items):
        raise TypeError("a masked array would lose its mask; pass its .filled(value)")
    if isinstance(value, np.ndarray | np.generic):
        return np.asanyarray(value)
    if not isinstance(value, list | tuple | numbers.Number):
        raise TypeError(
            f"expected an array, a list or a number, got {type(value).__name__};"
            " convert it with numpy.asarray"
        )
    array = np.asarray(value)
    numeric = array.dtype.kind in "iuf" or array.dtype.name == "bfloat16"
    if array.dtype.kind == "O":  # ints beyond 64 bits
        numeric = all(isinstance(item, int | float) and abs(item) < 1e308 for item in array.flat)
    return array.astype(np.float64) if numeric else array


def lend(value: object) -> tuple[Library | None, object]:
    """The value's library, and what the core should read."""
    library = library_of(value)
    return (None, as_numpy(value)) if library is None else (library, library.lend(value))


def detached(values: Sequence[Array]) -> tuple[Array, ...]:
    """The same arrays, outside any autograd graph."""
    libraries = map(library_of, values)
    return tuple(
        v if lib is None else lib.detach(v) for v, lib in zip(values, libraries, strict=True)
    )
