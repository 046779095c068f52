"""A stand-in for CuPy: arrays that claim to be on a GPU, with devices and current streams."""

import types

import numpy as np

from tests.cuda.emulation.driver import Allocation
from tests.support.producers import Producer

state = types.SimpleNamespace(device=0, streams={}, made=[], exports=[])
cuda = types.SimpleNamespace(
    get_current_stream=lambda: types.SimpleNamespace(ptr=state.streams.get(state.device, 0))
)


class Device:
    def __init__(self, ordinal):
        self.id, self._outer = ordinal, []

    def __enter__(self):
        self._outer.append(state.device)
        state.device = self.id

    def __exit__(self, *_):
        state.device = self._outer.pop()


class ndarray:
    __module__ = "cupy"

    def __init__(self, values, device, memory):
        self.values, self.device, self._memory = values, device, memory
        self.data = types.SimpleNamespace(ptr=values.ctypes.data)

    def __getitem__(self, index):
        return ndarray(self.values[index], self.device, self._memory)

    def transpose(self, axes):
        return ndarray(self.values.transpose(axes), self.device, self._memory)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, **options):
        # CuPy divides its strides by the item's size as unsigned numbers.
        strides = [stride % 2**64 // self.values.itemsize for stride in self.values.strides]
        state.exports.append(
            Producer(self.values, device_type=2, device_id=self.device.id, strides=strides)
        )
        return state.exports[-1].__dlpack__(**options)


class _Memory:
    """Returns to the pool when its last view dies, even while a graph is being captured."""

    def __init__(self, size):
        self.allocation = Allocation(size)
        state.made.append(self.allocation)

    def __del__(self):
        self.allocation.free()


def empty(shape, dtype):
    memory = _Memory(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return ndarray(memory.allocation.bytes.view(dtype).reshape(shape), Device(state.device), memory)


def asarray(values):
    array = empty(values.shape, values.dtype)
    array.values[...] = values
    return array
