"""One call's use of a GPU. The core plans the launches and calls these methods."""

import ctypes
from contextlib import ExitStack
from typing import Any

from dnnact._errors import UnsupportedError
from dnnact._interop.library import LEGACY_STREAM, Library
from dnnact._types import Array
from dnnact.cuda import _compiler
from dnnact.cuda._bindings import cu, driver
from dnnact.cuda._device import check_driver_version, count_devices, device


def check_available() -> str:
    """Describe the GPUs, without making a context, or say what is missing."""
    count = count_devices()
    if count == 0:
        raise UnsupportedError("the NVIDIA driver sees no CUDA device")
    check_driver_version()
    return f"{count} device(s), NVRTC {'.'.join(map(str, _compiler.version()))}"


def prepare(ordinal: int, source: str) -> str:
    """Load a plan's forward kernels, and name their implementation."""
    with device(ordinal) as gpu:
        gpu.module(source)
    return f"nvrtc:{gpu.arch}"


class _Session:
    def __init__(self, ordinal: int, stream: int) -> None:
        gpu = device(ordinal)
        self._stream = driver().CUstream(stream)
        self._cleanup = ExitStack()
        self._device = self._cleanup.enter_context(gpu)

    def launch(
        self, source: str, kernel: str, blocks: int, parts: int, threads: int, arguments: bytes
    ) -> None:
        module = self._device.module(source)
        self._keep_if_captured(module)
        # The driver takes an array of pointers to the arguments, and copies them before it returns.
        pointers = (ctypes.c_char_p * 1)(arguments)
        geometry = (blocks, parts, 1, threads, 1, 1, 0)
        cu(
            "cuLaunchKernel",
            module.function(kernel),
            *geometry,
            self._stream,
            ctypes.addressof(pointers),
            0,
        )

    def download(self, to: int, source: int, size: int) -> None:
        cu("cuMemcpyDtoH", to, driver().CUdeviceptr(source), size)

    def is_capturing(self) -> bool:
        return int(cu("cuStreamIsCapturing", self._stream)) != 0

    def _keep_if_captured(self, resource: object) -> None:
        if self.is_capturing():
            self._device.captured[id(resource)] = resource

    def close(self) -> None:
        self._cleanup.close()


class DeviceSession(_Session):
    """For device arrays: the caller's stream and allocator, and only `download` waits."""

    def __init__(self, library: Library, prototype: Array, ordinal: int) -> None:
        super().__init__(ordinal, library.stream(prototype))
        self._library, self._prototype = library, prototype
        # Freed when the session dies, which is safe since the allocators are ordered by stream.
        self._scratch: list[Array] = []
        if not library.follows_stream:
            self._cleanup.callback(cu, "cuStreamSynchronize", self._stream)

    def allocate(self, size: int) -> int:
        scratch = self._library.empty(self._prototype, (-(-size // 4),), (0,), "float32")
        self.borrow(scratch)
        return self._library.address(scratch)

    def download(self, to: int, source: int, size: int) -> None:
        cu("cuStreamSynchronize", self._stream)  # the copy would not wait for a non-blocking one
        super().download(to, source, size)

    def borrow(self, temporary: Array) -> None:
        """Keep an array that the caller never sees for as long as the kernels may use it."""
        self._scratch.append(temporary)
        if not self._library.allocates_for_graphs:
            self._keep_if_captured(temporary)


class HostSession(_Session):
    """For host arrays: memory from the driver, and copies that wait."""

    def __init__(self) -> None:
        super().__init__(-1, LEGACY_STREAM)

    def allocate(self, size: int) -> int:
        memory = cu("cuMemAlloc", size)
        self._cleanup.callback(cu, "cuMemFree", memory)
        return int(memory)

    def upload(self, to: int, source: int, size: int) -> None:
        cu("cuMemcpyHtoD", driver().CUdeviceptr(to), source, size)


def open_session(*place: Any) -> _Session:
    """On a library, one of its arrays and their device; or, without those, for host arrays."""
    return DeviceSession(*place) if place else HostSession()
