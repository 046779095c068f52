"""PyTorch's tensors."""

import sys
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from dnnact._interop.library import LEGACY_STREAM, Library
from dnnact._types import Array


class Torch(Library):
    allocates_for_graphs = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._torch = sys.modules["torch"]
        self._forward_ad = self._torch.autograd.forward_ad
        if hasattr(self._torch.Tensor, "__dlpack_c_exchange_api__"):
            self.exchanged_types = self._torch.Tensor, self._torch.nn.Parameter

    def is_recorded(self, array: Array) -> bool:
        if array.requires_grad and self._torch.is_grad_enabled():
            return True
        dual = self._forward_ad
        return dual._current_level >= 0 and dual.unpack_dual(array).tangent is not None

    def lend(self, array: Array) -> object:
        if array.storage_offset() and not array.untyped_storage().nbytes() and array.numel():
            raise ValueError("the tensor's storage has been freed")  # as sharded training does
        if array.is_neg():
            array = array.resolve_neg()
        if self.exchanged_types:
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

    def why_not_writable(self, array: Array) -> str | None:
        if self.is_recorded(array):
            return "requires grad, and autograd cannot record a write to it"
        if array.is_neg():
            return "is a negative-bit view; resolve it first"
        if array.is_inference() and not self._torch.is_inference_mode_enabled():
            return "is an inference tensor, which is read-only outside inference_mode"
        return None

    def mark_written(self, array: Array) -> None:
        self._torch.autograd.graph.increment_version(array)

    def copy(self, array: Array) -> Array:
        return array.clone()

    def stream(self, array: Array) -> int:
        return self._torch.cuda.current_stream(array.device).cuda_stream or LEGACY_STREAM

    def empty(
        self, prototype: Array, shape: Sequence[int], order: Sequence[int], dtype: str
    ) -> Array:
        kind = getattr(self._torch, dtype)
        return self._torch.empty_permuted(shape, order, dtype=kind, device=prototype.device)

    def address(self, array: Array) -> int:
        return int(array.data_ptr())
