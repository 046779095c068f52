"""A stand-in for the CUDA driver that runs the real kernel source on the host.

It checks what a real driver would punish: a missing context, a wild copy, a write past an
allocation, a leak, a misaligned access, a deadlock. It says nothing about speed.
"""

import contextlib
import ctypes
import hashlib
import os
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cuda.bindings import driver as real

from dnnact.cuda import _bindings, _compiler, _device

HERE = Path(__file__).parent
OK = real.CUresult.CUDA_SUCCESS
_GUARD = 256


class Launch(NamedTuple):
    kernel: str
    grid: tuple
    stream: int
    device: int


class Allocation:
    """Aligned like cudaMalloc's, full of NaN, between two guard bands."""

    def __init__(self, size):
        self._block = np.full(size + 3 * _GUARD, 0xFF, np.uint8)
        self._start = _GUARD + -self._block.ctypes.data % _GUARD
        self.bytes = self._block[self._start : self._start + size]
        self.address = self._block.ctypes.data + self._start
        self._when_freed = None

    def free(self):
        self._when_freed = self.bytes.tobytes()

    def check_guards(self):
        assert self._when_freed in (None, self.bytes.tobytes()), "write after free"
        assert (self._block[: self._start] == 0xFF).all(), "write before an allocation"
        assert (self._block[self._start + self.bytes.size :] == 0xFF).all(), (
            "write past an allocation"
        )


def _compile(output, *arguments):
    # Without sanitizers that the test process may have been started with.
    environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-shared", "-fPIC", "-ffp-contract=off"]
    includes = [f"-I{HERE}", f"-I{_compiler.HEADERS}"]
    subprocess.run(
        [*command, *includes, *map(str, arguments), "-o", output], check=True, env=environment
    )


class _Contexts(threading.local):
    def __init__(self):
        self.stack = []


class Machine:
    """Two emulated GPUs. The `cu` methods are the driver's functions."""

    CUstream, CUdeviceptr, CUdevice_attribute = (
        real.CUstream,
        real.CUdeviceptr,
        real.CUdevice_attribute,
    )

    def __init__(self, folder):
        self._folder = folder
        self._runtime_path = folder / "threads.so"
        _compile(self._runtime_path, "-O2", HERE / "threads.cpp")
        self._runtime = ctypes.CDLL(str(self._runtime_path))
        self._runtime.run_grid.restype = ctypes.c_bool
        self._running = threading.Lock()
        self.contexts = _Contexts()
        self._reset()

    def _reset(self):
        self.calls, self.launches, self.compiled = [], [], []
        self.borrowed = []  # the allocations of array libraries
        self.allocations, self.failures, self.capturing = {}, {}, set()
        self.device_count, self.version, self.graph = 2, 13000, []

    @contextlib.contextmanager
    def installed(self, monkeypatch):
        self._reset()
        machine = self

        class Driver:
            def __getattr__(self, name):
                if name.startswith("cu"):
                    machine.calls.append(name)
                if name in machine.failures:
                    return lambda *_: (machine.failures[name], None)[: 1 if name == "cuInit" else 2]
                return getattr(machine, name)

        nvrtc = _bindings.nvrtc()
        monkeypatch.setattr(_bindings, "_module", {"driver": Driver(), "nvrtc": nvrtc}.get)
        monkeypatch.setattr(_compiler, "cubin", self._build)
        monkeypatch.setattr(_device, "_devices", {})
        _device._start_driver.cache_clear()
        try:
            yield
            assert not self.allocations, "device memory leaked"
            assert not self.contexts.stack, "a context stayed current"
        finally:
            self.failures.clear()
            for device in _device._devices.values():
                device.captured.clear()
                device._modules.clear()
            _device._start_driver.cache_clear()

    def _build(self, source, _arch):
        self.compiled.append(source)
        library = self._folder / f"{hashlib.sha256(source.encode()).hexdigest()}.so"
        with self._running:
            if not library.exists():
                text = library.with_suffix(".cpp")
                text.write_text(f'#include "device.h"\n{source}')
                traps = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
                _compile(library, "-O0", *traps, "-fno-gnu-unique", text, self._runtime_path)
        return str(library).encode()

    def _current(self):
        assert self.contexts.stack, "no context is current"
        return self.contexts.stack[-1] - 1

    def _check_span(self, address, size):
        self._current()
        assert any(
            a.address <= address and address + size <= a.address + a.bytes.size
            for a in [*self.allocations.values(), *self.borrowed]
        ), "copy outside any allocation"

    def cuInit(self, _flags):
        return (OK,)

    def cuDriverGetVersion(self):
        return OK, self.version

    def cuDeviceGetCount(self):
        return OK, self.device_count

    def cuDeviceGet(self, ordinal):
        return OK, real.CUdevice(ordinal)

    def cuDeviceGetAttribute(self, attribute, _device):
        return OK, 9 if attribute.name.endswith("MAJOR") else 0

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, real.CUcontext(int(device) + 1)

    def cuCtxPushCurrent(self, context):
        self.contexts.stack.append(int(context))
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, real.CUcontext(self.contexts.stack.pop())

    def cuCtxGetCurrent(self):
        return OK, real.CUcontext(self.contexts.stack[-1] if self.contexts.stack else 0)

    def cuCtxGetDevice(self):
        return OK, real.CUdevice(self._current())

    def cuCtxSynchronize(self):
        self._current()
        return (OK,)

    def cuStreamSynchronize(self, _stream):
        return self.cuCtxSynchronize()

    def cuStreamIsCapturing(self, stream):
        return OK, real.CUstreamCaptureStatus(int(int(stream) in self.capturing))

    def cuModuleLoadData(self, image):
        return OK, (ctypes.CDLL(image.decode()), self._current())

    def cuModuleUnload(self, module):
        assert module[1] == self._current()
        return (OK,)

    def cuModuleGetFunction(self, module, name):
        return OK, (getattr(module[0], name.decode()), name.decode(), module[1])

    def cuMemAlloc(self, size):
        self._current()
        assert size > 0
        allocation = Allocation(size)
        self.allocations[allocation.address] = allocation
        return OK, real.CUdeviceptr(allocation.address)

    def cuMemFree(self, address):
        self._current()
        self.allocations.pop(int(address)).check_guards()
        return (OK,)

    def cuMemcpyHtoD(self, to, source, size):
        self._check_span(int(to), size)
        ctypes.memmove(int(to), source, size)
        return (OK,)

    def cuMemcpyDtoH(self, to, source, size):
        self._check_span(int(source), size)
        ctypes.memmove(to, int(source), size)
        return (OK,)

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra):
        code, name, device = function
        assert device == self._current(), "the module belongs to another context"
        assert 0 < gx < 2**31 and 0 < gy < 2**16 and 0 < bx <= 1024
        assert (gz, by, bz, shared, extra) == (1, 1, 1, 0, 0)
        self.launches.append(Launch(name, (gx, gy), int(stream), device))
        arguments = ctypes.c_void_p.from_address(parameters).value
        size = ctypes.c_int.in_dll(self._runtime, "argument_bytes").value
        copied = ctypes.create_string_buffer(ctypes.string_at(arguments, size))

        def run():
            with self._running:
                waits = name.startswith(("sum", "combine"))
                assert self._runtime.run_grid(code, copied, gx, gy, bx, waits), "deadlock"

        self.graph.append(run) if int(stream) in self.capturing else run()
        return (OK,)

    def replay(self):
        """Run what capturing streams were given."""
        for run in self.graph:
            run()
