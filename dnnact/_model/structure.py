"""How a model's arrays lie in tuples, lists and dicts, as plain data for its file.

A structure is {"array": position}, {"constant": value}, {"tuple": [structure, ...]},
{"list": [structure, ...]} or {"dict": {key: structure}}.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from dnnact._errors import describe
from dnnact._types import Array

Structure: TypeAlias = dict[str, Any]
DEEPEST = 32


def positions_in(structure: Any, depth: int = 0) -> Iterator[int]:
    """Of its arrays. Raises a ValueError if it is no structure."""
    if type(structure) is not dict or len(structure) != 1 or depth > DEEPEST:
        raise ValueError("an arrangement of arrays is malformed")
    ((kind, content),) = structure.items()
    if kind == "array" and type(content) is int:
        yield content
    elif (kind, type(content)) in (("tuple", list), ("list", list), ("dict", dict)):
        for part in content.values() if kind == "dict" else content:
            yield from positions_in(part, depth + 1)
    elif kind != "constant" or isinstance(content, list | dict):
        raise ValueError("an arrangement of arrays is malformed")


def arrange(structure: Structure, arrays: Sequence[Array]) -> Any:
    ((kind, content),) = structure.items()
    if kind == "array":
        return arrays[content]
    if kind == "dict":
        return {key: arrange(part, arrays) for key, part in content.items()}
    if kind == "constant":
        return content
    parts = [arrange(part, arrays) for part in content]
    return tuple(parts) if kind == "tuple" else parts


def collect(structure: Structure, given: Any, name: str, arrays: list[Array]) -> None:
    """Puts each array of an argument at its position. A constant must be the example's."""
    ((kind, content),) = structure.items()
    if kind == "array":
        arrays[content] = given
    elif kind == "constant":
        if type(given) is not type(content) or given != content:
            raise TypeError(
                f"{name} was exported as the constant {content!r}, got {describe(given)}"
            )
    elif kind == "dict":
        if not isinstance(given, Mapping) or given.keys() != content.keys():
            raise TypeError(f"{name} must be a dict of {', '.join(content)}, got {describe(given)}")
        for key, part in content.items():
            collect(part, given[key], f"{name}.{key}", arrays)
    else:
        if not isinstance(given, list | tuple) or len(given) != len(content):
            raise TypeError(f"{name} must be a {kind} of {len(content)}, got {describe(given)}")
        for i, part in enumerate(content):
            collect(part, given[i], f"{name}.{i}", arrays)
