"""What `freeze=True` derives from parameters. The core's `derived` says when to do so again."""

import contextlib
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from dnnact import _core
from dnnact._interop.packed import PackedWeight
from dnnact._types import Precision
from dnnact.torch._private import weight_norm

# Whether a weight is frozen, or the precision at which it is.
Freeze: TypeAlias = bool | Precision
# Of a module that has parameters of its own. It holds a Freeze.
SETTING = "_dnnact_freeze"
# On the first parameter, to die with it. A weak reference would make `swap_tensors` refuse.
_ATTRIBUTE = "_dnnact_derived"
# For fewer, a plain weight is as fast as an exact packed one, and needs no second copy.
FEWEST_PACKED_ROWS = 96
# A smaller weight gains nothing at a lower precision, since x must be converted for it.
_LEAST_COLUMNS, _LEAST_DEPTH = 16, 64


class Copy(NamedTuple):
    """A packed weight, and the bias that goes with it unless the plain one does."""

    weight: PackedWeight
    bias: Tensor | None
    precision: Precision | None


# None leaves the weight and the bias plain.
Frozen: TypeAlias = Copy | None


def _copy(packed: PackedWeight | None, bias: Tensor | None = None) -> Frozen:
    return Copy(packed, bias, packed.precision) if packed else None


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


def _store(make: Callable[..., Frozen], key: Hashable, stamp: bytes, tensors: Any) -> Frozen:
    weight = tensors[0]
    if type(weight) is not nn.Parameter:
        return None
    drop_if_moved(weight)
    if type(copies := vars(weight).get(_ATTRIBUTE)) is not Notes:
        copies = vars(weight)[_ATTRIBUTE] = Notes()
    # An entry ends with its sources' memory, since other values may come to the same address.
    storages = [t.untyped_storage() for t in tensors if t is not None]
    watches = [weakref.ref(storage, lambda _: copies.pop(key, None)) for storage in storages]
    with torch.autocast("cpu", enabled=False):
        frozen = make(*tensors)
    copies[key], copies.address = (stamp, frozen, watches), weight.data_ptr()
    return frozen


class Derivation(NamedTuple):
    """One way to freeze some tensors. Equal `use`s share their copies."""

    use: str
    fewest_rows: int
    store: Callable[..., Frozen]

    @classmethod
    @lru_cache(256)
    def by(cls, make: Callable[..., Frozen], *settings: Any, fewest_rows: int = 0) -> "Derivation":
        use = f"{make.__name__}{settings}"
        return cls(use, fewest_rows, partial(_store, partial(make, *settings)))

    def of(self, rows: int, *tensors: Tensor | None) -> Frozen:
        """As a program finds it."""
        if rows >= self.fewest_rows and not torch.is_grad_enabled():
            found: Frozen = _core.derived(self.use, tensors, self.store)
            return found
        drop_if_moved(tensors[0])  # type: ignore[arg-type]
        return None


def _packed(weight: Tensor, precision: Precision | None, low: Any) -> PackedWeight | None:
    """`low` is autocast's dtype, or None."""
    weight = weight.to(low or weight.dtype)
    if precision and weight.dim() == 2:
        is_worth_it = len(weight) >= _LEAST_COLUMNS and weight.shape[1] >= _LEAST_DEPTH
        if not is_worth_it:
            return None
    # It may be float64, too deep or not finite.
    with contextlib.suppress(*(TypeError, ValueError) if precision else ()):
        return PackedWeight(weight, precision)
    return None


def _matrix(precision: Precision | None, low: Any, transposes: bool, weight: Tensor) -> Frozen:
    return _copy(_packed(weight.t() if transposes else weight, precision, low))


def _matrices(precision: Precision | None, low: Any, *parameters: Any) -> Frozen:
    weights, biases = parameters[::2], parameters[1::2]
    for weight, bias in zip(weights, biases, strict=True):
        fits = weight.shape[1] == weights[0].shape[1] and weight.dtype is weights[0].dtype
        is_small = precision and len(weight) < _LEAST_COLUMNS
        if not fits or is_small or not (bias is None or bias.shape == weight.shape[:1]):
            return None
    packed = _packed(torch.cat(weights), precision, low)
    if all(bias is None for bias in biases):
        return _copy(packed)
    filled = [w.new_zeros(len(w)) if b is None else b for w, b in zip(weights, biases, strict=True)]
    return _copy(packed, torch.cat(filled).to(low or weights[0].dtype))


def for_product(freeze: Freeze, low: Any, transposes: bool = False, count: int = 1) -> Derivation:
    """Of a weight, or of the weights and biases of `count` products that share their input."""
    precision = None if isinstance(freeze, bool) else freeze
    precision = precision or ("bfloat16" if low is torch.bfloat16 else None)
    rows = 0 if precision else FEWEST_PACKED_ROWS
    if count > 1:
        return Derivation.by(_matrices, precision, low, fewest_rows=rows)
    return Derivation.by(_matrix, precision, low, transposes, fewest_rows=rows)


def _normalized(dim: int, direction: Tensor, scale: Tensor) -> Any:
    """A parameter, so that a packed copy of it can be kept in turn."""
    return nn.Parameter(weight_norm(direction, scale, dim), requires_grad=False)


def for_weight_norm(dim: int) -> Derivation:
    return Derivation.by(_normalized, dim)


def _filters(precision: Precision | None, low: Any, eps: Any, weight: Tensor, *norm: Any) -> Frozen:
    """With a batch norm, they do its work too. It is folded in float32; only they are rounded."""
    offset, dtype = None, low or weight.dtype
    if norm:
        bias, mean, variance, scale, shift = norm
        factor = (variance.double() + eps).rsqrt() * (1 if scale is None else scale)
        offset = ((0 if bias is None else bias) - mean.double()) * factor
        offset = (offset if shift is None else offset + shift).float()
        weight = _core.forward("mul", (weight, factor.float()), (0,), None, "auto")
    if weight.shape[1] == 1:
        precision = None  # rounding a depthwise layer's images takes longer than its products
    packed = _packed(weight, precision, dtype) or _packed(weight, None, dtype)
    return _copy(packed, offset)


def for_convolution(freeze: Freeze, low: Any, eps: float | None = None) -> Derivation:
    """Of a weight, or with `eps` also of its bias and a batch norm's four vectors."""
    # Without bfloat16 products, a rounded weight would cost accuracy and gain nothing.
    rounds = not isinstance(freeze, bool) and "bfloat16" in _core.features()
    return Derivation.by(_filters, "bfloat16" if rounds else None, low, eps)
