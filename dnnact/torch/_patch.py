"""`patch`: makes an existing model's activations run on dnnact.

A module is swapped by changing its class. It stays the same object, so its parameters, hooks, mode
and every reference to it carry over untouched.
"""

import functools
import importlib
import inspect
import types
import warnings
from typing import Any, NamedTuple

from torch import Tensor, nn

from dnnact._errors import describe
from dnnact.torch import _gated_mlp, _modules, _row_modules
from dnnact.torch._private import fuser_methods


class _QuickGelu(_modules.Twin):
    _name, _constants = "silu", (1.702,)

    def _plain(self, input: Tensor) -> Tensor:
        return input * (1.702 * input).sigmoid()


class _Swap(NamedTuple):
    twin: type[nn.Module]
    attributes: dict[str, Any]


# Where a swapped module remembers its class and attributes, so that a copy does too.
_ORIGINAL = "_dnnact_original"
_TWINS = {
    getattr(source, name): getattr(nn, name)
    for source in (_modules, _row_modules)
    for name in source.__all__
    if hasattr(nn, name)
}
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


def _swap(module: nn.Module, swap: _Swap) -> None:
    state = vars(module)
    # A bound method is kept as its function, which a pickle can name.
    had = {
        key: (getattr(state[key], "__func__", state[key]), inspect.ismethod(state[key]))
        for key in swap.attributes
        if key in state
    }
    state[_ORIGINAL] = type(module), list(swap.attributes), had
    module.__class__ = swap.twin
    state.update(swap.attributes)


def _rebased(kind: type, original: type) -> type:
    """Parametrizing or sharding a module derives a class from the twin."""
    if kind in _TWINS or kind is _QuickGelu or _gated_mlp.unfused(kind) is not kind:
        return original
    if not issubclass(kind, _modules.Unscriptable):
        return kind
    members = {
        key: value for key, value in vars(kind).items() if key not in ("__dict__", "__weakref__")
    }
    metaclass: Any = type(kind)
    rebased: type = metaclass(
        kind.__name__, tuple(_rebased(base, original) for base in kind.__bases__), members
    )
    return rebased


def unswap(module: nn.Module) -> None:
    """A twin that does not remember its past becomes the class that it is the twin of."""
    kind, state = type(module), vars(module)
    if _ORIGINAL in state:
        original, added, had = state.pop(_ORIGINAL)
        module.__class__ = _rebased(kind, original)
        for key in added:
            state.pop(key, None)
        state.update(
            {
                key: types.MethodType(value, module) if binds else value
                for key, (value, binds) in had.items()
            }
        )
    elif kind is _QuickGelu:
        module.__class__ = importlib.import_module("transformers.activations").QuickGELUActivation
    elif (plain := _TWINS.get(kind) or _gated_mlp.unfused(kind)) is not kind:
        module.__class__ = plain


def _fuse_plain(fuser: Any, is_qat: bool, *modules: nn.Module) -> Any:
    unswap(modules[-1])
    return fuser(is_qat, *modules)


for _kinds, _fuser in list(fuser_methods().items()):
    if _kinds[-1] is nn.ReLU:
        fuser_methods()[(*_kinds[:-1], _modules.ReLU)] = functools.partial(_fuse_plain, _fuser)


def bypassed_modules(model: nn.Module) -> set[nn.Module]:
    """Those in a TransformerEncoderLayer that may run as one kernel of PyTorch's."""
    return {
        module
        for layer in model.modules()
        if type(layer).forward is nn.TransformerEncoderLayer.forward
        and isinstance(layer, nn.TransformerEncoderLayer)
        and layer.self_attn.batch_first
        and layer.activation_relu_or_gelu
        for module in layer.modules()
    }


class PatchHandle:
    """What `patch` did. `replaced` lists the modules' names, and `undo` restores them."""

    def __init__(self) -> None:
        self.replaced: list[str] = []
        self._swapped: list[nn.Module] = []

    def undo(self) -> None:
        """Put the original classes back. A second call does nothing."""
        while self._swapped:
            unswap(self._swapped.pop())

    def __repr__(self) -> str:
        return f"<dnnact patch of {len(self._swapped)} modules>"


def check_model(caller: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{caller}: model must be a torch.nn.Module, got {describe(model)}")


def swap_activations(model: nn.Module) -> PatchHandle:
    handle, bypassed = PatchHandle(), bypassed_modules(model)
    for name, module in model.named_modules():
        if module not in bypassed and (swap := _find_swap(module)):
            _swap(module, swap)
            handle._swapped.append(module)
            handle.replaced.append(name)
    return handle


def patch(model: nn.Module) -> PatchHandle:
    """Swap the activation modules that dnnact can match exactly, and fuse Llama-style gates."""
    check_model("patch", model)
    handle = swap_activations(model)
    if not handle.replaced:
        warnings.warn(
            "patch: no module was replaced. Activations that are called as functions, subclassed"
            " or already patched are left as they are.",
            stacklevel=2,
        )
    return handle
