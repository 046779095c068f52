"""The activation that a fused operation is given, and its parameters."""

import inspect
from collections.abc import Mapping
from typing import Any

from dnnact._errors import suggestion
from dnnact._ops import activations
from dnnact._ops.traits import TRAITS, name_of
from dnnact._types import Op


def _defaults(name: str) -> dict[str, Any]:
    parameters = inspect.signature(getattr(activations, name)).parameters
    return {key: parameters[key].default for key in TRAITS[name]["parameters"]}


_FUSABLE = {name: _defaults(name) for name in {n.partition(":")[2] for n in TRAITS} if name}


def _keywords(name: str) -> list[str]:
    shared = ["activation", "out", "backend", "accumulate", "needs"]
    return [*TRAITS[name]["inputs"], *TRAITS[name]["parameters"], *shared]


def fuse(
    fusion: str, activation: Op | None, params: Mapping[str, Any], suffix: str = ""
) -> tuple[str, tuple[Any, ...]]:
    """The core's name for a fused operation, and the activation's parameters in order."""
    if activation is None and fusion in TRAITS:
        if params:
            hint = suggestion(min(params), _keywords(fusion))
            raise TypeError(
                f"{fusion}{suffix}: without an activation there is no {min(params)!r}{hint}"
            )
        return fusion, ()
    known = isinstance(activation, str) and activation in _FUSABLE
    name = str(activation) if known else name_of(activation, fusion + suffix, "activation")
    if name not in _FUSABLE:
        raise ValueError(f"{fusion}{suffix}: activation {name!r} cannot be fused")
    values = {**_FUSABLE[name], **params}
    for key, value in values.items():
        if key not in _FUSABLE[name]:
            hint = suggestion(key, _keywords(f"{fusion}:{name}"))
            raise TypeError(f"{fusion}{suffix}: {name} has no parameter {key!r}{hint}")
        if value is inspect.Parameter.empty:
            raise TypeError(f"{fusion}{suffix}: {name} needs the parameter {key!r}")
    return f"{fusion}:{name}", tuple(values.values())
