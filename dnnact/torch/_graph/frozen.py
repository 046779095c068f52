"""What `freeze=True` derives from parameters, found in each call by their identity and version."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from dnnact.torch._private import version_of

# On the first parameter, to die with it. A weak reference would make `swap_tensors` refuse.
_ATTRIBUTE = "_dnnact_derived"


class _Entry(NamedTuple):
    stamps: list[tuple[int, int] | None]
    # Holding the memory keeps `.to()` from bringing other values to the same address.
    sources: list[Tensor]
    watched: list[Tensor]
    value: Any


class _Uses(dict[Hashable, _Entry]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A saved parameter holds nothing of dnnact's."""
        return OrderedDict, ()


def derived(
    use: Hashable,
    tensors: Sequence[Tensor | None],
    make: Callable[..., Any],
    watched: Sequence[Tensor] = (),
) -> Any:
    """make(*tensors), or None if they are no parameters whose changes can be seen.

    The values of `watched` are compared too, since a batch norm leaves its statistics' version.
    """
    owner = tensors[0]
    if type(owner) is not nn.Parameter:
        return None
    try:
        stamps = [t if t is None else (version_of(t), t.data_ptr()) for t in tensors]
    except RuntimeError:  # an inference tensor has no version
        return None
    uses = vars(owner).get(_ATTRIBUTE)
    if type(uses) is not _Uses:
        uses = vars(owner)[_ATTRIBUTE] = _Uses()
    entry = uses.get(use)
    if (
        entry is None
        or entry.stamps != stamps
        or not all(map(Tensor.equal, watched, entry.watched))
    ):
        sources = [t.detach() for t in tensors if t is not None]
        entry = uses[use] = _Entry(stamps, sources, [t.clone() for t in watched], make(*tensors))
    return entry.value


def forget(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        vars(parameter).pop(_ATTRIBUTE, None)
