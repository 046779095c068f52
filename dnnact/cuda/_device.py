"""GPUs, their primary contexts, and the modules loaded into them."""

import os
import threading
import weakref
from functools import cache
from typing import Any

import cachetools

from dnnact._errors import UnsupportedError
from dnnact.cuda import _compiler
from dnnact.cuda._bindings import cu, driver

_MODULES_PER_DEVICE = 512


@cache
def _start_driver() -> int:
    """Returns the process that started it."""
    library = driver()
    try:
        (status,) = library.cuInit(0)
    except (RuntimeError, OSError) as error:
        raise UnsupportedError(
            "no NVIDIA driver is installed (libcuda.so.1 was not found)"
        ) from error
    if "NO_DEVICE" in status.name:
        raise UnsupportedError("the NVIDIA driver sees no CUDA device")
    if "NOT_INITIALIZED" in status.name:
        raise UnsupportedError("the NVIDIA driver would not start, as happens after a fork")
    if int(status) != 0:
        raise UnsupportedError(f"the NVIDIA driver would not start: {status.name}")
    return os.getpid()


def check_driver_version() -> None:
    """A driver runs the code of any NVRTC up to its own major version."""
    driver_major, minor = divmod(int(cu("cuDriverGetVersion")), 1000)
    needed = _compiler.version()[0]
    if driver_major < needed:
        other = " or install dnnact's 'cuda12' extra" if driver_major == 12 else ""
        raise UnsupportedError(
            f"the NVIDIA driver supports CUDA {driver_major}.{minor // 10}, which is too old for"
            f" NVRTC {needed}: upgrade the driver{other}"
        )


def count_devices() -> int:
    if _start_driver() != os.getpid():
        raise UnsupportedError("CUDA cannot be used after a fork; start workers with 'spawn'")
    return int(cu("cuDeviceGetCount"))


class Module:
    """Loaded kernels, unloaded once the cache and every running call have let go."""

    def __init__(self, device: "Device", source: str) -> None:
        self._handle = cu("cuModuleLoadData", _compiler.cubin(source, device.arch))
        self._functions: dict[str, Any] = {}
        weakref.finalize(self, device.unload, self._handle).atexit = False

    def function(self, name: str) -> Any:
        if name not in self._functions:
            self._functions[name] = cu("cuModuleGetFunction", self._handle, name.encode())
        return self._functions[name]


class Device:
    """`with device:` makes its primary context current, and then restores the caller's."""

    def __init__(self, ordinal: int) -> None:
        check_driver_version()
        handle = cu("cuDeviceGet", ordinal)
        attribute = driver().CUdevice_attribute
        major = cu(
            "cuDeviceGetAttribute", attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle
        )
        minor = cu(
            "cuDeviceGetAttribute", attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle
        )
        self.arch = f"sm_{major}{minor}"
        # What captured graphs go on using, by identity: their kernels' modules, and scratch.
        self.captured: dict[int, object] = {}
        self._context = cu("cuDevicePrimaryCtxRetain", handle)
        self._modules: cachetools.LRUCache[str, Module] = cachetools.LRUCache(_MODULES_PER_DEVICE)
        self._lock = threading.Lock()

    def __enter__(self) -> "Device":
        cu("cuCtxPushCurrent", self._context)
        return self

    def __exit__(self, *_: object) -> None:
        cu("cuCtxPopCurrent")

    def module(self, source: str) -> Module:
        with self._lock:
            module = self._modules.get(source)
        if module is None:
            module = Module(self, source)
            with self._lock:
                module = self._modules.setdefault(source, module)
        return module

    def unload(self, handle: object) -> None:
        if _start_driver() == os.getpid():
            with self:
                cu("cuCtxSynchronize")  # its kernels may still be running
                cu("cuModuleUnload", handle)


_devices: dict[int, Device] = {}


def device(ordinal: int) -> Device:
    """A negative ordinal means the current context's device, or else the first."""
    count = count_devices()
    if ordinal < 0:
        ordinal = int(cu("cuCtxGetDevice")) if int(cu("cuCtxGetCurrent")) != 0 else 0
    if ordinal >= count:
        raise UnsupportedError(f"there is no CUDA device {ordinal}: the driver sees {count}")
    return _devices.get(ordinal) or _devices.setdefault(ordinal, Device(ordinal))
