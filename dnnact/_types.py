"""The aliases in the public signatures."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray


class _Tensor(Protocol):
    def __dlpack__(self) -> Any: ...


class _Table(Protocol):
    """Of pandas or xarray. Matching `__array__` would keep a tensor's type from being inferred."""

    def to_numpy(self) -> Any: ...


# A call's arrays and its result. What is no tensor gives a NumPy array.
if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", bound=_Tensor, default=NDArray[Any])
else:
    from typing import TypeVar

    T = TypeVar("T", bound=_Tensor)

Like: TypeAlias = T | float | Sequence[Any] | np.generic | _Table
# Any of those, where the result's type does not follow from it.
Array: TypeAlias = Any
Pair: TypeAlias = tuple[T | None, T | None]
Three: TypeAlias = tuple[T | None, T | None, T | None]
Four: TypeAlias = tuple[T | None, T | None, T | None, T | None]
Needs: TypeAlias = tuple[bool, ...]
Shape: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Shape | Literal["same", "valid"]
Parameter: TypeAlias = float | str | None
Approximation: TypeAlias = Literal["none", "tanh"]
Backend: TypeAlias = Literal["auto", "onednn", "simd", "cuda"]
Precision: TypeAlias = Literal["bfloat16", "int8"]
# What a model's weight may be rounded to. Only an output layer gets float16.
Rounding: TypeAlias = Literal[Precision, "float16"]
Op: TypeAlias = str | Callable[..., Any]
# fmt: off
ActivationName: TypeAlias = Literal[
    "relu", "relu6", "leaky_relu", "elu", "celu", "selu", "gelu", "silu", "mish", "softplus",
    "sigmoid", "log_sigmoid", "tanh", "hardsigmoid", "hardswish", "softsign", "clip", "abs",
    "square", "sqrt", "reciprocal", "exp", "log", "round", "pow", "affine",
]
# fmt: on
Activation: TypeAlias = ActivationName | Callable[..., Any]
