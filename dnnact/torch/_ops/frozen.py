"""What `freeze=True` derives from parameters. The core's `derived` says when to do so again."""

import contextlib
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from dnnact import _core
from dnnact._interop.packed import PackedWeight
from dnnact._types import Array, Rounding

# Whether a weight is frozen, or the precision at which it is.
Freeze: TypeAlias = bool | Rounding
MOST_EXACT_FIRST: list[Freeze] = [False, True, "float16", "bfloat16", "int8"]
# Of a module that has parameters of its own. It holds a Freeze.
SETTING = "_dnnact_freeze"
# On the first parameter, to die with it. A weak reference would make `swap_tensors` refuse.
_ATTRIBUTE = "_dnnact_derived"
# For fewer, a plain weight is as fast as an exact packed one, and needs no second copy.
FEWEST_PACKED_ROWS = 96
_LEAST_COLUMNS, _LEAST_DEPTH = 16, 64


class Copy(NamedTuple):
    """A packed weight, and the bias that goes with it unless the plain one does."""

    # In float16 it is an array, which the kernels read where it lies.
    weight: PackedWeight | Array
    bias: Tensor | None
    precision: Rounding | None


class Notes(dict[Any, Any]):
    """An attribute of a parameter. A saved parameter holds nothing of dnnact's."""

    address = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return OrderedDict, ()


def set_freeze(module: nn.Module, freeze: Freeze) -> None:
    if freeze and next(module.parameters(recurse=False), None) is not None:
        vars(module)[SETTING] = freeze


def freeze_of(module: nn.Module) -> Freeze:
    return not module.training and module.__dict__.get(SETTING, False)


def drop_if_moved(weight: Tensor) -> None:
    """Frees the copies of its former memory, even if something else still holds that."""
    copies = weight.__dict__.get(_ATTRIBUTE)
    if copies and copies.address != weight.data_ptr():
        copies.clear()


def forget(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        vars(parameter).pop(_ATTRIBUTE, {}).clear()


def _store(
    make: Callable[..., Copy], key: Hashable, stamp: bytes, tensors: Sequence[Tensor]
) -> Copy:
    weight = tensors[0]
    drop_if_moved(weight)
    if type(copies := vars(weight).get(_ATTRIBUTE)) is not Notes:
        copies = vars(weight)[_ATTRIBUTE] = Notes()
    # An entry ends with its sources' memory, since other values may come to the same address.
    storages = [tensor.untyped_storage() for tensor in tensors]
    watches = [weakref.ref(storage, lambda _: copies.pop(key, None)) for storage in storages]
    copy = make(*tensors)
    copies[key], copies.address = (stamp, copy, watches), weight.data_ptr()
    return copy


class Derivation(NamedTuple):
    """One way to freeze some tensors. The copy lies on the first, and equal `use`s share it."""

    use: str
    store: Callable[..., Copy]

    @classmethod
    def by(cls, use: str, make: Callable[..., Copy]) -> "Derivation":
        return cls(use, partial(_store, make))

    def of(self, weight: Tensor) -> Copy:
        """As a program finds it."""
        found: Copy = _core.derived(self.use, (weight,), self.store)
        return found


def _suits_float16(weight: Array) -> bool:
    """Whether it is float32, and would neither overflow nor lose its digits as subnormals."""
    is_wider = str(weight.dtype).endswith("float32")
    return bool(is_wider and 1e-3 < max(weight.max(), -weight.min()) < 6e4)


def packed(weight: Array, precision: Rounding | None, bias: Tensor | None = None) -> Copy:
    """A weight that the precision cannot take stays exact. It may be too deep, or not finite."""
    if precision == "float16":
        if _suits_float16(weight):
            is_tensor = isinstance(weight, Tensor)
            return Copy(weight.half() if is_tensor else weight.astype("float16"), bias, precision)
    elif precision:
        with contextlib.suppress(TypeError, ValueError):
            return Copy(PackedWeight(weight, precision), bias, precision)
    return Copy(PackedWeight(weight), bias, None)


@cache
def packing(
    precision: Rounding | None, dtype: torch.dtype | None = None, transposes: bool = False
) -> Derivation:
    """Of one weight. `dtype` is autocast's."""

    def make(weight: Tensor) -> Copy:
        weight = weight.to(dtype or weight.dtype)
        return packed(weight.t() if transposes else weight, precision)

    return Derivation.by(f"{precision} {dtype} {transposes}", make)


def precision_for(
    freeze: Freeze, shape: Sequence[int], dtype: torch.dtype | None, rounds_filters: bool
) -> Rounding | None:
    """Of a product's weight, or of a convolution's. `dtype` is autocast's."""
    if len(shape) > 2:
        # Rounding a depthwise layer's images takes longer than its products.
        return "bfloat16" if isinstance(freeze, str) and rounds_filters and shape[1] > 1 else None
    # A smaller weight gains nothing, since x must be converted for it.
    if shape[0] < _LEAST_COLUMNS or shape[1] < _LEAST_DEPTH:
        return None
    if isinstance(freeze, str):
        return freeze
    return "bfloat16" if dtype is torch.bfloat16 else None


def rounds_filters() -> bool:
    """Without bfloat16 products, a rounded filter would cost accuracy and gain nothing."""
    return "bfloat16" in _core.features()
