"""The example's tensors, and how they and the results lie in tuples, lists and dicts."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dnnact._errors import UnsupportedError, describe
from dnnact._model import structure
from dnnact._model.structure import Structure

_CONSTANTS = (bool, int, float, str, type(None))


def _parts(value: Any) -> dict[str, Any] | None:
    """By name, if it is a container."""
    if isinstance(value, Mapping):
        return dict(value) if all(type(key) is str for key in value) else None
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return (
        {str(i): part for i, part in enumerate(value)} if isinstance(value, list | tuple) else None
    )


def _has_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or any(map(_has_tensor, (_parts(value) or {}).values()))


def _refuse_cache(value: Any) -> None:
    if any(kind.__name__ == "Cache" for kind in type(value).__mro__):
        raise UnsupportedError(
            "export: the module keeps a cache of keys and values; pass use_cache=False"
        )


def flatten(value: Any, name: str, tensors: list[tuple[str, Tensor]]) -> Structure:
    """Adds each of its tensors, with a name that leads to it."""
    if isinstance(value, Tensor):
        tensors.append((name, value))
        return {"array": len(tensors) - 1}
    if type(value) in _CONSTANTS:
        return {"constant": value}
    _refuse_cache(value)
    if (parts := _parts(value)) is None or name.count(".") >= structure.DEEPEST - 2:
        raise UnsupportedError(
            f"export: {name or 'the result'} is {describe(value)}, which is no tensor, constant,"
            " tuple, list or dict with keys of text"
        )
    if parts.get("past_key_values") is not None:
        raise UnsupportedError(
            "export: the module keeps a cache of keys and values; pass use_cache=False"
        )
    found = {
        key: flatten(part, f"{name}.{key}" if name else key, tensors) for key, part in parts.items()
    }
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": list(found.values())}
    return {"dict": found}


def _with_tensors(value: Any, tensors: Iterator[Tensor]) -> Any:
    """In the place of its own, in containers of its own kinds."""
    if isinstance(value, Tensor):
        return next(tensors)
    if not _has_tensor(value):
        return value
    parts = {key: _with_tensors(part, tensors) for key, part in (_parts(value) or {}).items()}
    if isinstance(value, Mapping):
        return parts
    kind: Any = type(value)
    if dataclasses.is_dataclass(value):
        return kind(**parts)
    return kind(*parts.values()) if hasattr(value, "_fields") else kind(parts.values())


class Example:
    """The arguments that have tensors are the model's parameters, in the order of `forward`'s."""

    def __init__(self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        signature = inspect.signature(module.forward)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"export: the example does not fit forward: {error}") from None
        kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        named = [name for name, own in signature.parameters.items() if own.kind in kinds]
        self.positional = [named[i] if i < len(named) else f"args_{i}" for i in range(len(args))]
        ranks = {name: i for i, name in enumerate(signature.parameters)}
        keywords = sorted(kwargs, key=lambda name: ranks.get(name, len(ranks)))
        self.keywords = list(kwargs)
        self.arguments = dict(zip(self.positional, args, strict=True))
        self.arguments |= {name: kwargs[name] for name in keywords}
        found: list[tuple[str, Tensor]] = []
        self.parameters: dict[str, Structure] = {}
        for name, value in self.arguments.items():
            _refuse_cache(value)
            if _has_tensor(value):
                self.parameters[name] = flatten(value, name, found)
        if not found:
            raise TypeError("export: the example has no tensor; pass one in `args` or `kwargs`")
        self.names = [name for name, _ in found]
        # A tensor that is given twice must become two inputs.
        self.tensors = [
            tensor.detach().clone(memory_format=torch.contiguous_format) for _, tensor in found
        ]

    def call(self, module: nn.Module, tensors: Sequence[Tensor]) -> Any:
        remaining = iter(tensors)
        given = {name: _with_tensors(value, remaining) for name, value in self.arguments.items()}
        args = [given.pop(name) for name in self.positional]
        return module(*args, **given)
