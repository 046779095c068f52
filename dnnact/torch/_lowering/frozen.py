"""What `freeze=True` derives from parameters, and when it must do so again."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.fx import Node

from dnnact import _core
from dnnact._types import Precision
from dnnact.torch._private import version_of

# Whether a weight is frozen, or the precision at which it is.
Freeze: TypeAlias = bool | Precision
# On the first parameter, to die with it. A weak reference would make `swap_tensors` refuse.
_ATTRIBUTE = "_dnnact_derived"


class Notes(dict[Any, Any]):
    """An attribute of a parameter. A saved parameter holds nothing of dnnact's."""

    address = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return OrderedDict, ()


def notes_on(parameter: Tensor, attribute: str) -> Notes:
    notes = vars(parameter).get(attribute)
    if type(notes) is not Notes:
        notes = vars(parameter)[attribute] = Notes()
    return notes


def freeze_of(weight: Any, *others: Any) -> Freeze:
    """Of nodes. Whoever made the graph marks the weights that are frozen."""
    are_inputs = all(other.op == "placeholder" for other in others if isinstance(other, Node))
    return isinstance(weight, Node) and are_inputs and weight.meta.get("frozen", False)


def drop_if_moved(weight: Tensor) -> None:
    """Frees the copies of its former memory, even if something else still holds that."""
    copies = weight.__dict__.get(_ATTRIBUTE)
    if copies and copies.address != weight.data_ptr():
        copies.clear()


def derived(use: Hashable, tensors: tuple[Any, ...], make: Callable[..., Any], *first: Any) -> Any:
    """make(*first, *tensors), which is kept until one of them changes. None while grad is on."""
    weight = tensors[0]
    drop_if_moved(weight)
    if type(weight) is not nn.Parameter or torch.is_grad_enabled():
        return None
    # Versions miss a write through `.data`, shared memory or an inference tensor. The fingerprint
    # has the whole of a vector, and enough of a weight to show a write to all of its rows.
    versions = [version_of(t) for t in tensors if t is not None and not t.is_inference()]
    stamp, copies = (_core.fingerprint(tensors), versions), notes_on(weight, _ATTRIBUTE)
    entry = copies.get(use)
    if entry is None or entry[0] != stamp:
        # An entry ends with its sources' memory, since other values may come to the same address.
        storages = [t.untyped_storage() for t in tensors if t is not None]
        watches = [weakref.ref(storage, lambda _: copies.pop(use, None)) for storage in storages]
        entry = copies[use] = stamp, make(*first, *tensors), watches
        copies.address = weight.data_ptr()
    return entry[1]


def forget(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        vars(parameter).pop(_ATTRIBUTE, {}).clear()
