"""JAX's arrays."""

import sys
from collections.abc import Sequence

from dnnact._interop.library import LEGACY_STREAM, Library, Loan
from dnnact._types import Array


class Jax(Library):
    follows_stream = False  # JAX does not expose its compute stream

    def lend(self, array: Array) -> object:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise TypeError("a JAX tracer has no values; call dnnact outside jit, grad and vmap")
        return super().lend(array)

    def adopt(self, capsule: object, prototype: Array) -> Array:
        (device,) = prototype.devices()
        return sys.modules["jax"].dlpack.from_dlpack(Loan(capsule), device=device)

    def why_not_writable(self, array: Array) -> str | None:
        return "is a JAX array, and those are immutable"

    def stream(self, array: Array) -> int:
        return LEGACY_STREAM

    def empty(
        self, prototype: Array, shape: Sequence[int], order: Sequence[int], dtype: str
    ) -> Array:
        (device,) = prototype.devices()
        jax = sys.modules["jax"]
        # Otherwise JAX makes the array on its default device, and then moves it.
        with jax.default_device(device):
            array = jax.numpy.empty(shape, dtype, device=device)
            return array if shape else array.copy()  # a 0-d constant may be shared

    def address(self, array: Array) -> int:
        array.block_until_ready()  # its zero fill must end first
        return int(array.unsafe_buffer_pointer())
