"""Runs a call on dnnact if that gives PyTorch's answer, and otherwise on PyTorch. Both are counted.

A checkpoint may be recomputed under other modes than it first ran under, so no mode changes what
autograd is given to save.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, is_grad_enabled, strided
from torch.autograd.graph import disable_saved_tensors_hooks, saved_tensors_hooks

from dnnact import _core
from dnnact._errors import UnsupportedError
from dnnact._types import Rounding
from dnnact.torch import _private
from dnnact.torch._ops.functions import apply, call_core
from dnnact.torch._private import PLAIN_TYPES, is_intercepted, is_profiling

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_REFUSALS = (TypeError, ValueError, UnsupportedError)
# The modes of these modules count or cache calls, and can do so with dnnact's operators.
_OBSERVERS = ("torch.utils.flop_counter", "torch.utils.checkpoint")
UNFIT = "dnnact does not take these shapes or arguments"
STRIDED = "the tensors have unusual strides"


class Fallback(Exception):
    """The argument is the reason."""


class _Shadowed(Fallback):
    """dnnact has run as well, to give a checkpoint the tensors that it expects."""


class Outcome(NamedTuple):
    """Of a product. Without a `precision`, it ran in the result's dtype."""

    result: Tensor
    precision: Rounding | None


@dataclass
class Record:
    """What became of a module's calls."""

    # Those on dnnact, by the precision or the dtype in which they ran.
    calls: defaultdict[str | torch.dtype, int] = field(default_factory=lambda: defaultdict(int))
    fallbacks: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))

    def clear(self) -> None:
        self.calls.clear()
        self.fallbacks.clear()


_records: WeakKeyDictionary[Any, Record] = WeakKeyDictionary()


def record_of(module: Any) -> Record:
    return _records.get(module) or _records.setdefault(module, Record())


def require(holds: object, reason: str = UNFIT) -> None:
    if not holds:
        raise Fallback(reason)


def check(x: Any, *others: Any) -> None:
    """Requires plain, dense tensors of one floating-point dtype. The others may be None."""
    dtype = None
    for tensor in (x, *others):
        if tensor is None and dtype:
            continue
        if type(tensor) not in PLAIN_TYPES or tensor.layout is not strided or tensor.is_nested:
            raise Fallback("an operand is sparse, nested, of a subclass or not a tensor")
        if not (tensor.is_cpu or tensor.is_cuda):
            raise Fallback("it is not on the CPU")
        if tensor.dtype is not dtype and (dtype or (dtype := tensor.dtype) not in _FLOATS):
            raise Fallback("the dtypes differ, or are not floating-point")


def compute(name: str, inputs: tuple[Any, ...], params: Sequence[Any], call: Any = None) -> Tensor:
    """Falls back where the core refuses to plan the call. Any other error surfaces."""
    try:
        call = call or (apply if is_grad_enabled() else call_core if is_profiling() else None)
        y: Tensor = (
            call(name, inputs, params) if call else _core.forward(name, inputs, params, None, None)
        )
        return y
    except _REFUSALS:
        try:
            _core.plan(name, inputs, params, None)
        except _REFUSALS as refusal:
            raise Fallback(str(refusal) if type(refusal) is UnsupportedError else UNFIT) from None
        raise


def _has_saving_hooks() -> bool:
    """A checkpoint has them."""
    try:
        with disable_saved_tensors_hooks(""):
            return False
    except RuntimeError:
        return True


def _despite_modes(ours: Callable[..., Any], values: Sequence[Any], in_place: bool) -> Any:
    require(not _private.is_traced(), "a tracer or a function transform is at work")
    grad = torch.is_grad_enabled()
    modes = [m for m in _private.active_modes() if not (grad and type(m).__module__ in _OBSERVERS)]
    with _private.without_function_modes():
        if not modes:
            return ours(*values)
        reason = f"{type(modes[0]).__name__} must see PyTorch's calls"
        require(grad and _has_saving_hooks(), reason)
        with _private.without_dispatch_modes():
            ours(values[0].clone() if in_place else values[0], *values[1:])
    raise _Shadowed(reason)


def attempt(
    ours: Any, plain: Any, values: Sequence[Any], record: Record, in_place: bool = False
) -> Any:
    try:
        result = _despite_modes(ours, values, in_place) if is_intercepted() else ours(*values)
    except Fallback as fallback:
        why, is_shadowed = str(fallback), type(fallback) is _Shadowed
    else:
        result, precision = result if type(result) is Outcome else (result, None)
        record.calls[precision or result.dtype] += 1
        return result
    if not is_shadowed:
        return fall_back(why, plain, values, record)
    # Copies, since autograd does not notice an edit of what a hook has saved.
    with saved_tensors_hooks(Tensor.clone, lambda saved: saved):
        return fall_back(why, plain, values, record)


def fall_back(reason: str, plain: Any, values: Sequence[Any], record: Record) -> Any:
    record.fallbacks[reason] += 1
    return plain(*values)
