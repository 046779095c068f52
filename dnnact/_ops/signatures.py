"""What the operations' functions share: the words for their arguments."""

import inspect
from collections.abc import Mapping
from typing import Any

_INCOMING = "The gradient of the result, in its shape."
_MEANINGS = {
    "x": "A float array of NumPy, PyTorch, JAX or another DLPack library; or a list or a number.",
    "y": "The other operand. Beside a float one, either may be a bool mask.",
    "dy": _INCOMING,
    "dz": _INCOMING,
    "gate": "The activation's argument.",
    "up": "What its result is multiplied by.",
    "weight": "What x is multiplied by.",
    "bias": "What is added, before any activation.",
    "residual": "An array of the result's shape, which is added before the activation.",
    "activation": 'The name of one, such as "gelu", or its function.',
    "params": "The activation's own parameters.",
    "axis": "The axis along which rows or the smaller operand lie; from the end if negative.",
    "shape": "The result's.",
    "negative_slope": "The slope below 0.",
    "lower": "The least slope below 0.",
    "upper": "The greatest slope below 0.",
    "seed": "A 64-bit integer that decides the slopes.",
    "approximate": '"none" or "tanh".',
    "min": "The lower bound, or None.",
    "max": "The upper bound, or None.",
    **dict.fromkeys(("alpha", "beta", "exponent", "scale", "shift"), "A number in the formula."),
    "eps": "What is added under the root.",
    "stride": "The step between windows, for all axes or for each.",
    "padding": 'Zeros on both sides, for all axes or for each; or "same" or "valid".',
    "dilation": "The step between a kernel's taps, for all axes or for each.",
    "groups": "How many separate groups the channels form.",
    "query": "Of shape (..., H, L, E): L queries for each of H heads. Two axes are one head.",
    "key": "Of shape (..., G, S, E), where G divides H.",
    "value": "Of shape (..., G, S, Ev).",
    "mask": "Broadcasts to (..., H, L, S). True takes part, and a float mask is added.",
    "causal": "Whether query i sees only the keys 0 to i.",
    "precision": '"bfloat16" or "int8" permits products at that precision. None is exact.',
    "out": "Where to write, which may be an input. For several gradients, a tuple.",
    "backend": '"auto", "onednn", "simd" or "cuda". None is the process\'s setting.',
    "accumulate": "Whether to add into `out`.",
    "from_output": "Whether `x` is forward's result.",
    "needs": "A flag for each gradient. One that is not needed is None.",
}
_EXAMPLE = "\n\nExample:"


def complete(namespace: Mapping[str, Any], **own: str) -> None:
    """Gives each public function of a module its docstring's Args. `own` has other meanings."""
    meanings = _MEANINGS | own
    for name, function in namespace.items():
        if inspect.isfunction(function) and not name.startswith("_"):
            arguments = inspect.signature(function).parameters
            lines = "".join(f"\n    {argument}: {meanings[argument]}" for argument in arguments)
            text = inspect.getdoc(function) or ""
            function.__doc__ = text.replace(_EXAMPLE, f"\n\nArgs:{lines}{_EXAMPLE}")
