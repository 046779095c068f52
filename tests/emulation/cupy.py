"""A stand-in for CuPy: arrays that claim to be on a GPU, with devices and current streams."""

import types

import numpy as np

from tests.emulation.driver import Allocation
from tests.producers import Producer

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

    def __init__(self, values, device):
        self.values, self.device = values, device
        self.data = types.SimpleNamespace(ptr=values.ctypes.data)

    def __getitem__(self, index):
        return ndarray(self.values[index], self.device)

    def transpose(self, axes):
        return ndarray(self.values.transpose(axes), self.device)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, **options):
        state.exports.append(Producer(self.values, device_type=2, device_id=self.device.id))
        return state.exports[-1].__dlpack__(**options)


def empty(shape, dtype):
    state.made.append(Allocation(int(np.prod(shape)) * np.dtype(dtype).itemsize))
    return ndarray(state.made[-1].bytes.view(dtype).reshape(shape), Device(state.device))


def asarray(values):
    array = empty(values.shape, values.dtype)
    array.values[...] = values
    return array
