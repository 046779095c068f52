"""The decorator that fills the table."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import torch

from dnnact.torch._lowering.values import Value

# It gets a Builder, and then as many of the schema's arguments as it names, in their order.
Lowering: TypeAlias = Callable[..., Value | Sequence[Value | None] | None]
_Function = TypeVar("_Function", bound=Lowering)

aten = torch.ops.aten
OPERATORS: dict[Any, Lowering] = {}


def lowers(*operators: Any) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        OPERATORS.update(dict.fromkeys(operators, function))
        return function

    return register
