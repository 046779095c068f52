"""Which axes of the inputs may be free, from `dynamic_shapes`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dnnact._errors import describe
from dnnact._model.structure import Structure
from dnnact.torch._export.example import Example

# An input's position, and one of its axes.
Axis = tuple[int, int]


class Freedom(NamedTuple):
    least: int = 1
    most: int | None = None
    # Whether it is an error if the module fixes the axis.
    is_required: bool = False
    # Axes with one name have one size.
    name: str | None = None


def _freedom(given: Any) -> Freedom | None:
    """From one of torch.export's `Dim`s, whose classes differ between its versions."""
    hint = getattr(getattr(given, "type", given), "name", None)
    if given is None or isinstance(given, int) or hint == "STATIC":
        return None
    if hint is None and not hasattr(given, "min"):
        raise TypeError(f"export: dynamic_shapes has {describe(given)} in the place of a Dim")
    least, most = getattr(given, "min", None), getattr(given, "max", None)
    most = most if isinstance(most, int) and most < 2**62 else None
    name = None if hint else given.__name__
    return Freedom(max(int(least or 1), 1), most, hint != "AUTO", name)


def _read(structure: Structure, given: Any, example: Example, found: dict[Axis, Freedom]) -> None:
    ((kind, content),) = structure.items()
    if given is None or kind == "constant":
        return
    if not isinstance(given, Mapping | list | tuple):
        raise TypeError(f"export: dynamic_shapes has {describe(given)} in the place of a dict")
    by_key = given if isinstance(given, Mapping) else dict(enumerate(given))
    if kind == "array":
        rank = example.tensors[content].dim()
        for axis, own in by_key.items():
            if not isinstance(axis, int) or not -rank <= axis < rank:
                raise ValueError(f"export: {example.names[content]} has no axis {describe(axis)}")
            if freedom := _freedom(own):
                found[content, axis % rank] = freedom
        return
    parts = content if kind == "dict" else dict(enumerate(content))
    if unknown := by_key.keys() - parts.keys():
        raise ValueError(
            f"export: dynamic_shapes names {describe(unknown.pop())}, which is no input"
        )
    for key, own in by_key.items():
        _read(parts[key], own, example, found)


def free_axes(example: Example, dynamic_shapes: Any) -> dict[Axis, Freedom]:
    if dynamic_shapes is None:
        shapes = enumerate(tensor.shape for tensor in example.tensors)
        return {(i, axis): Freedom() for i, own in shapes for axis, size in enumerate(own) if size}
    if isinstance(dynamic_shapes, list | tuple):
        names = [*example.positional, *example.keywords]
        if len(dynamic_shapes) != len(names):
            raise ValueError(
                f"export: dynamic_shapes must have {len(names)} items, like the example"
            )
        dynamic_shapes = dict(zip(names, dynamic_shapes, strict=True))
    if not isinstance(dynamic_shapes, Mapping):
        raise TypeError(
            f"export: dynamic_shapes must be a dict or a tuple, got {describe(dynamic_shapes)}"
        )
    parts = {name: {"constant": None} for name in example.arguments} | example.parameters
    found: dict[Axis, Freedom] = {}
    _read({"dict": parts}, dynamic_shapes, example, found)
    for (position, axis), freedom in found.items():
        size = example.tensors[position].shape[axis]
        if size < freedom.least or size > (freedom.most or size):
            name = example.names[position]
            raise ValueError(f"export: axis {axis} of {name} is {size}, which its Dim excludes")
    return found
