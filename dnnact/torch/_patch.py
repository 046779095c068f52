"""`patch`: makes an existing model's activations run on dnnact.

A module is swapped by changing its class. It stays the same object, so its parameters, hooks, mode
and every reference to it carry over untouched.
"""

import warnings
from typing import Any, NamedTuple

from torch import Tensor, nn

from dnnact._errors import describe
from dnnact.torch import _gated_mlp, _modules


class _QuickGelu(_modules.Twin):
    _name, _constants = "silu", (1.702,)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) if self._takes(input) else input * (1.702 * input).sigmoid()


class _Swap(NamedTuple):
    twin: type[nn.Module]
    attributes: dict[str, Any]


_ABSENT = object()
_FROM_TORCH = {
    getattr(nn, name): _Swap(getattr(_modules, name), {})
    for name in _modules.__all__
    if hasattr(nn, name) and name != "RReLU"  # its random stream cannot be matched
}
_TANH_GELU = _Swap(_modules.GELU, {"approximate": "tanh"})
_FROM_TRANSFORMERS = {
    "GELUActivation": _Swap(_modules.GELU, {"approximate": "none"}),
    "NewGELUActivation": _TANH_GELU,
    "FastGELUActivation": _TANH_GELU,
    "AccurateGELUActivation": _TANH_GELU,
    "GELUTanh": _TANH_GELU,
    "PytorchGELUTanh": _TANH_GELU,
    "QuickGELUActivation": _Swap(_QuickGelu, {}),
    "SiLUActivation": _Swap(_modules.SiLU, {"inplace": False}),
    "MishActivation": _Swap(_modules.Mish, {"inplace": False}),
}


def _find_swap(module: nn.Module) -> _Swap | None:
    kind: Any = type(module)
    if "forward" in vars(module):  # something else has already wrapped it
        return None
    if kind.__module__ == "transformers.activations":
        swap = _FROM_TRANSFORMERS.get(kind.__name__)
        # `act` may be a method of the old class, which a pickle could not find again.
        return swap and _Swap(swap.twin, {**swap.attributes, "act": None})
    if isinstance(module, nn.Softplus) and module.threshold < 17:
        return None
    if _gated_mlp.is_gated_mlp(kind):
        activation = getattr(module, "act_fn", None)
        swap = _find_swap(activation) if isinstance(activation, nn.Module) else None
        if (swap and issubclass(swap.twin, _modules.Twin)) or _gated_mlp.is_fusable(activation):
            return _Swap(_gated_mlp.fused_class(kind), {})
    return _FROM_TORCH.get(kind)


class PatchHandle:
    """What `patch` did. `replaced` lists the modules' names, and `undo` restores them."""

    def __init__(self) -> None:
        self.replaced: list[str] = []
        self._originals: list[tuple[nn.Module, type[nn.Module], dict[str, Any]]] = []

    def undo(self) -> None:
        """Put the original classes back. A second call does nothing."""
        while self._originals:
            module, original, displaced = self._originals.pop()
            module.__class__ = original
            for name, value in displaced.items():
                vars(module)[name] = value
                if value is _ABSENT:
                    del vars(module)[name]

    def __repr__(self) -> str:
        return f"<dnnact patch of {len(self._originals)} modules>"


def patch(model: nn.Module) -> PatchHandle:
    """Swap the activation modules that dnnact can match exactly, and fuse Llama-style gates."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"patch: model must be a torch.nn.Module, got {describe(model)}")
    handle = PatchHandle()
    for name, module in model.named_modules():
        swap = _find_swap(module)
        if swap is None:
            continue
        displaced = {key: vars(module).get(key, _ABSENT) for key in swap.attributes}
        handle._originals.append((module, type(module), displaced))
        handle.replaced.append(name)
        module.__class__ = swap.twin
        vars(module).update(swap.attributes)
    if not handle.replaced:
        warnings.warn(
            "patch: no module was replaced. Activations that are called as functions, subclassed"
            " or already patched are left as they are.",
            stacklevel=2,
        )
    return handle
