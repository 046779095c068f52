"""`forward` and `backward`: a record of each call's inputs, found again through its result."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnact import _core
from dnnact._errors import describe
from dnnact._interop import any_recorded, as_numpy, library_of
from dnnact._interop.packed import PackedWeight
from dnnact._ops import dispatch
from dnnact._ops.binding import Call, bind, unmasked
from dnnact._ops.masks import is_mask, without_masks
from dnnact._ops.traits import TRAITS, WITH_BACKWARD, name_of
from dnnact._types import Array, Backend, Needs, Op


class _Record(NamedTuple):
    result: "weakref.ref[Any]"
    call: Call
    plan: _core.PlanHandle
    kept: tuple[Array, ...] | None  # the core's further results
    masks: list[bool]
    # From `_start_checksum`: of each input, and of the result if `from_output` can read that.
    checksums: list[Any]
    result_checksum: Any


class _Release(threading.local):
    pending: list[_Record | None] | None = None


_IMMUTABLE = (int, float, PackedWeight)
_records: dict[int, _Record] = {}
_release = _Release()


def _forget(
    identity: int, records: dict[int, _Record] = _records, release: _Release = _release
) -> None:
    # The defaults outlive the module's globals at exit. A record may hold the last reference to an
    # earlier result, so a long chain is released in a loop, not by recursion.
    if release.pending is not None:
        release.pending.append(records.pop(identity, None))
        return
    release.pending = pending = [records.pop(identity, None)]
    try:
        while pending:
            pending.pop()
    finally:
        release.pending = None


def _held(value: Array, result: Array, copy: bool) -> Callable[[], Array]:
    library = library_of(value)
    if library is not None:
        return library.hold(library.copy(value) if copy else value, result)
    if value is not None and type(value) not in _IMMUTABLE:
        # As a plain array, since an attribute of a subclass may refer to the result.
        value = np.asarray(as_numpy(value))
        value = value.copy(order="K") if copy else value
    return lambda: value


def _start_checksum(value: Array, name: str) -> Any:
    """None if there is nothing to compare."""
    if value is None or type(value) in _IMMUTABLE:
        return None
    return _core.start_checksum(value, name)


def _has_changed(value: Array, name: str, before: Any) -> bool:
    now = None if before is None else _start_checksum(value, name)
    return now is not None and _core.finish_checksum(now) != _core.finish_checksum(before)


def _is_wanted(gradients: Sequence[int], needs: Any, count: int) -> bool:
    try:
        return len(needs) != count or any(needs[i] for i in gradients)
    except (TypeError, ValueError, LookupError, RuntimeError):  # the call itself says why
        return True


def _check_inputs(record: _Record, inputs: tuple[Array, ...], dy: Array, needs: Any) -> None:
    """Refuse an input that has changed, if a gradient that is needed depends on it."""
    name = record.call.name
    traits = TRAITS[name]
    # Without the kept results it runs forward again, and autograd saves every input once more.
    reads_all = needs is None or (traits["kept"] and record.kept is None)
    reads_all = reads_all or any_recorded((dy, *inputs))
    for i, argument in enumerate(traits["inputs"]):
        is_read = reads_all or _is_wanted(traits["readers"][i], needs, len(inputs))
        if is_read and _has_changed(inputs[i], argument, record.checksums[i]):
            raise RuntimeError(
                f"backward: {name.partition(':')[0]}'s input {argument} has changed since forward,"
                " so the gradient would be wrong; change it later, or pass copy=True to forward"
            )


def count_saved(cache: _core.PlanCache) -> int:
    return sum(record.plan.cache is cache for record in _records.copy().values())


def forward(op: Op, *inputs: Any, copy: bool = False, **params: Any) -> Array:
    """Run `op` into a new array, and remember what `backward` needs for as long as that lives.

    Inputs are held by reference, and `backward` raises a RuntimeError if one has changed.

    Args:
        op: A function of dnnact, or its name.
        *inputs: Its positional arguments.
        copy: Whether to hold copies of the inputs, so that the originals may change.
        **params: Its keywords.

    Example:
        >>> y = dnnact.forward("square", [1, 2, 3])
        >>> dnnact.backward(y, [1, 1, 1])
        array([2., 4., 6.])
    """
    name = name_of(op, "forward")
    if name not in WITH_BACKWARD:
        raise ValueError(f"forward: {name} has no backward; call it directly")
    if params.get("out") is not None:
        raise TypeError("forward: out is not allowed, since the record belongs to a new array")
    given = bind(name, inputs, params)
    call = unmasked(given)
    masks = [] if call.inputs is given.inputs else [*map(is_mask, given.inputs)]
    backend = params.get("backend")
    kept = None
    traits = TRAITS[call.name]
    if traits["kept"] and not any_recorded(call.inputs):
        found = _core.forward(*call, None, backend, True)
        result, kept = found[0], found[1:]
    else:
        result = dispatch.forward(*call, None, backend)
    plan = _core.plan(*call, backend)
    reads = traits["read_by_backward"]
    held = tuple(
        _held(x if read else None, result, copy) for x, read in zip(call.inputs, reads, strict=True)
    )
    checksums = [
        None if copy else _start_checksum(get(), argument)
        for get, argument in zip(held, traits["inputs"], strict=True)
    ]
    result_checksum = _start_checksum(result, "y") if traits["has_from_output"] else None
    identity = id(result)
    forget = _forget
    watch = weakref.ref(result, lambda _: forget(identity))
    _records[identity] = _Record(
        watch, Call(call.name, held, call.params), plan, kept, masks, checksums, result_checksum
    )
    return result


def backward(
    y: Array,
    dy: Array,
    *,
    out: Any = None,
    backend: Backend | None = None,
    accumulate: bool = False,
    needs: Needs | None = None,
    from_output: bool = False,
) -> Any:
    """The gradient, or tuple of gradients, of the `forward` call that returned `y`.

    `dy` is the gradient of `y`, and the keywords are those of the operation's backward function.
    It raises a RuntimeError if an array that it reads has changed since. See `forward` for an
    example.
    """
    record = _records.get(id(y))
    if record is None or record.result() is not y:
        raise LookupError(
            "backward: y has no saved inputs; call dnnact.forward and pass the very array that it"
            " returns, not a view or a copy"
        )
    name, held, params = record.call
    inputs = tuple([get() for get in held])
    if len(inputs) > 1:
        needs = without_masks((True,) * len(inputs) if needs is None else needs, record.masks)
    elif needs is not None:
        raise TypeError(f"backward: needs is for two-input operations, and y came from {name}")
    if all(x is None for x in inputs) and library_of(dy) is not library_of(y):
        raise TypeError(f"backward: dy must be of y's library, got {describe(dy)}")
    if from_output and TRAITS[name]["has_from_output"]:
        inputs = (y,)
        if _has_changed(y, "y", record.result_checksum):
            raise RuntimeError(
                f"backward: {name}'s result y has changed since forward, so the gradient would be"
                " wrong; change it later, or leave out from_output=True"
            )
    else:
        _check_inputs(record, inputs, dy, needs)
    return dispatch.backward(
        name,
        dy,
        inputs,
        params,
        out,
        backend,
        accumulate,
        from_output,
        needs,
        record.plan,
        record.kept,
    )
