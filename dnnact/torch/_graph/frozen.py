"""What `freeze=True` derives from parameters, found in each call by their identity and version."""

import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from dnnact.torch._private import version_of


class _Entry(NamedTuple):
    stamps: list[tuple[int, int] | None]
    # Holding the memory keeps `.to()` from bringing other values to the same address.
    sources: list[Tensor]
    value: Any


# By the first parameter's identity, and then by use.
_entries: dict[int, dict[Hashable, _Entry]] = {}


def derived(use: Hashable, tensors: Sequence[Tensor | None], make: Callable[..., Any]) -> Any:
    """make(*tensors), or None if they are no parameters whose changes can be seen."""
    owner = tensors[0]
    if type(owner) is not nn.Parameter:
        return None
    try:
        stamps = [t if t is None else (version_of(t), t.data_ptr()) for t in tensors]
    except RuntimeError:  # an inference tensor has no version
        return None
    uses = _entries.get(id(owner))
    if uses is None:
        uses = _entries[id(owner)] = {}
        weakref.finalize(owner, _entries.pop, id(owner), None).atexit = False
    entry = uses.get(use)
    if entry is None or entry.stamps != stamps:
        sources = [t.detach() for t in tensors if t is not None]
        entry = uses[use] = _Entry(stamps, sources, make(*tensors))
    return entry.value


def forget(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        _entries.get(id(parameter), {}).clear()
