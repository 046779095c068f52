"""The aliases in the public signatures."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

# A NumPy, torch, JAX or CuPy array, any other DLPack producer, a list or a number. The result's
# library and dtype follow rules that no static type can state.
Array: TypeAlias = Any
Pair: TypeAlias = tuple[Array | None, Array | None]
Three: TypeAlias = tuple[Array | None, Array | None, Array | None]
Four: TypeAlias = tuple[Array | None, Array | None, Array | None, Array | None]
Needs: TypeAlias = tuple[bool, ...]
Shape: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Shape | Literal["same", "valid"]
Parameter: TypeAlias = float | str | None
Approximation: TypeAlias = Literal["none", "tanh"]
Backend: TypeAlias = Literal["auto", "onednn", "simd", "cuda"]
Op: TypeAlias = str | Callable[..., Any]
Activation: TypeAlias = Op
