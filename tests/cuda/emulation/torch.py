"""A stand-in for torch 2.9 with two GPUs, on the memory of the stand-in for CuPy."""

from types import SimpleNamespace

from tests.cuda.emulation import cupy

float32 = "float32"
autograd = SimpleNamespace(forward_ad=SimpleNamespace(_current_level=-1))
cuda = SimpleNamespace(device=cupy.Device, current_stream=lambda _: SimpleNamespace(cuda_stream=0))


class Tensor:
    __module__ = "torch"
    is_cuda, requires_grad = True, False

    def __init__(self, array):
        self.array, self.device = array, array.device.id

    def storage_offset(self):
        return 0

    def is_neg(self):
        return False

    def detach(self):
        return self

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, **options):
        if self.device != cupy.state.device:
            raise BufferError("the tensor is not on the current device")
        return self.array.__dlpack__(**options)


def empty_permuted(shape, _order, dtype, device):
    with cupy.Device(device):
        return Tensor(cupy.empty(shape, dtype))
