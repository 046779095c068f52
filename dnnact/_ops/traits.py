"""What the core says of its operations, and their names."""

from dnnact import _core
from dnnact._errors import describe, suggestion
from dnnact._types import Op

# By the core's name, such as "gelu" or "bias_activation:gelu".
TRAITS = _core.operations()
PUBLIC_NAMES = tuple(dict.fromkeys(name.partition(":")[0] for name in TRAITS))
# The functions that take an activation, which is part of the core's name.
FUSIONS = tuple(dict.fromkeys(name.partition(":")[0] for name in TRAITS if ":" in name))
WITH_BACKWARD = {name.partition(":")[0] for name in TRAITS if TRAITS[name]["has_backward"]}
_FUNCTION_NAMES = {*PUBLIC_NAMES, *(f"{name}_backward" for name in WITH_BACKWARD)}


def name_of(op: Op | None, caller: str, argument: str = "op") -> str:
    """The public name of an operation, given as that name or as its function."""
    ours = callable(op) and str(getattr(op, "__module__", "")).partition(".")[0] == "dnnact"
    name = getattr(op, "__name__", None) if ours else op
    if not isinstance(name, str):
        raise TypeError(
            f"{caller}: {argument} must be a dnnact function or its name, got {describe(op)}"
        )
    if name not in _FUNCTION_NAMES:
        hint = suggestion(name, _FUNCTION_NAMES)
        raise ValueError(f"{caller}: {argument} {describe(name)} is no operation of dnnact{hint}")
    return name
