"""What the core says of its operations, and their names."""

from dnnact import _core
from dnnact._errors import describe, suggestion
from dnnact._types import Op

# By the core's name, such as "gelu" or "bias_activation:gelu".
OPERATIONS = _core.operations()
_FOR_PROGRAMS = ("max_pool", "average_pool", "rotary", "rounded_attention")
TRAITS = {name: traits for name, traits in OPERATIONS.items() if name not in _FOR_PROGRAMS}
PUBLIC_NAMES = tuple(dict.fromkeys(name.partition(":")[0] for name in TRAITS))
# The functions that take an activation, which is part of the core's name.
FUSIONS = tuple(dict.fromkeys(name.partition(":")[0] for name in TRAITS if ":" in name))
WITH_BACKWARD = {name.partition(":")[0] for name in TRAITS if TRAITS[name]["has_backward"]}
_FUNCTION_NAMES = {*PUBLIC_NAMES, *(f"{name}_backward" for name in WITH_BACKWARD)}
# What other libraries' names stand for, in lower case and without underscores.
_MEANINGS = {
    name: meant
    for meant, names in {
        "'silu'": "swish",
        "'silu' with beta=1.702": "quickgelu",
        "'gelu'": "gelupython geluerf",
        "'gelu' with approximate='tanh'": "gelunew gelufast gelutanh gelupytorchtanh geluaccurate",
        "'clip'": "clamp hardtanh",
        "'sigmoid'": "logistic expit",
        "'hardswish'": "hardsilu",
        "'linear'": "dense matmul",
        "'attention'": "sdpa scaleddotproductattention dotproductattention",
        "'conv'": "conv1d conv2d conv3d convolution",
    }.items()
    for name in names.split()
}


def name_of(op: Op | None, caller: str, argument: str = "op") -> str:
    """The public name of an operation, given as that name or as its function."""
    ours = callable(op) and str(getattr(op, "__module__", "")).partition(".")[0] == "dnnact"
    name = getattr(op, "__name__", None) if ours else op
    if not isinstance(name, str):
        raise TypeError(
            f"{caller}: {argument} must be a dnnact function or its name, got {describe(op)}"
        )
    if name not in _FUNCTION_NAMES:
        meant = _MEANINGS.get(name.strip().lower().replace("_", ""))
        hint = f"; did you mean {meant}?" if meant else suggestion(name, _FUNCTION_NAMES)
        raise ValueError(f"{caller}: {argument} {describe(name)} is no operation of dnnact{hint}")
    return name
