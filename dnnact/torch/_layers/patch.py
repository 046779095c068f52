"""`patch`: makes an existing model's activations run on dnnact.

A module is swapped by changing its class. It stays the same object, so its parameters, hooks, mode
and every reference to it carry over untouched.
"""

import functools
import inspect
import types
import warnings
from typing import Any, cast

from torch import Tensor, nn

from dnnact._errors import describe
from dnnact.torch._layers import activations, rows
from dnnact.torch._layers.activations import ORIGINAL
from dnnact.torch._ops.originals import package_of
from dnnact.torch._private import fuser_methods


class _PlainQuickGelu(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        return input * (1.702 * input).sigmoid()


class _QuickGelu(activations.Elementwise, _PlainQuickGelu):
    _name, _constants = "silu", (1.702,)


# A drop-in's class, and the attributes that it needs.
_Swap = tuple[type[nn.Module], dict[str, Any]]
_EXPORTED = [getattr(source, name) for source in (activations, rows) for name in source.__all__]
_DROP_INS = {kind: kind._base for kind in _EXPORTED if issubclass(kind, activations.DropIn)}
# The random stream of RReLU cannot be matched.
_FROM_TORCH: dict[type, _Swap] = {
    plain: (kind, {})
    for kind, plain in _DROP_INS.items()
    if kind.__name__ in activations.__all__ and plain is not nn.RReLU
}
_TANH_GELUS = "NewGELUActivation FastGELUActivation AccurateGELUActivation GELUTanh PytorchGELUTanh"
_FROM_TRANSFORMERS: dict[str, _Swap] = {
    **{name: (activations.GELU, {"approximate": "tanh"}) for name in _TANH_GELUS.split()},
    "GELUActivation": (activations.GELU, {"approximate": "none"}),
    "QuickGELUActivation": (_QuickGelu, {}),
    "SiLUActivation": (activations.SiLU, {"inplace": False}),
    "MishActivation": (activations.Mish, {"inplace": False}),
}


def find_swap(module: nn.Module) -> _Swap | None:
    kind, act = type(module), vars(module).get("act", Tensor.relu)
    if "forward" in vars(module) or (isinstance(module, nn.Softplus) and module.threshold < 17):
        return None
    if kind.__module__ != "transformers.activations":
        return _FROM_TORCH.get(kind)
    function = getattr(act, "func", None) or getattr(act, "__func__", act)
    swap = _FROM_TRANSFORMERS.get(kind.__name__)
    if not swap or package_of(function) not in ("torch", "transformers"):
        return None
    # A pickle could not find a method of the old class again.
    unbound = {"act": functools.partial(function, None)} if inspect.ismethod(act) else {}
    return swap[0], swap[1] | unbound


def _swap(module: nn.Module, drop_in: type[nn.Module], attributes: dict[str, Any]) -> None:
    state = vars(module)
    old = {key: state[key] for key in attributes if key in state}
    # A bound method is kept as its function, which a pickle can name.
    had = {key: (getattr(v, "__func__", v), inspect.ismethod(v)) for key, v in old.items()}
    state[ORIGINAL] = type(module), list(attributes), had
    module.__class__ = drop_in
    state.update(attributes)


def _rebased(kind: type, original: type) -> type:
    """Parametrizing or sharding a module derives a class from the drop-in."""
    if kind in _DROP_INS or kind is _QuickGelu:
        return original
    if not issubclass(kind, activations.DropIn):
        return kind
    members = {k: v for k, v in vars(kind).items() if k not in ("__dict__", "__weakref__")}
    bases = tuple(_rebased(base, original) for base in kind.__bases__)
    return cast(type, cast(Any, type(kind))(kind.__name__, bases, members))


def unswap(module: nn.Module) -> None:
    """A drop-in that does not remember its past becomes the class that it is a drop-in for."""
    kind, state = type(module), vars(module)
    if ORIGINAL in state:
        original, added, had = state.pop(ORIGINAL)
        module.__class__ = _rebased(kind, original)
        for key in added:
            state.pop(key, None)
        for key, (value, binds) in had.items():
            state[key] = types.MethodType(value, module) if binds else value
    elif plain := _DROP_INS.get(kind):
        module.__class__ = plain


def _fuse_plain(fuser: Any, is_qat: bool, *modules: nn.Module) -> Any:
    unswap(modules[-1])
    return fuser(is_qat, *modules)


for _kinds, _fuser in list(fuser_methods().items()):
    if _kinds[-1] is nn.ReLU:
        fuser_methods()[(*_kinds[:-1], activations.ReLU)] = functools.partial(_fuse_plain, _fuser)


def bypassed_modules(model: nn.Module) -> set[nn.Module]:
    """Those in a TransformerEncoderLayer that may run as one kernel of PyTorch's."""
    return {
        module
        for layer in model.modules()
        if isinstance(layer, nn.TransformerEncoderLayer)
        and type(layer).forward is nn.TransformerEncoderLayer.forward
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
        has_model = isinstance(getattr(model, "model", None), nn.Module)
        hint = "; for a pipeline, pass pipeline.model" if has_model else ""
        got = f"a {type(model).__name__}" if has_model else describe(model)
        raise TypeError(f"{caller}: model must be a torch.nn.Module, got {got}{hint}")


def swap_activations(model: nn.Module) -> list[nn.Module]:
    bypassed = bypassed_modules(model)
    swaps = {m: swap for m in model.modules() if m not in bypassed and (swap := find_swap(m))}
    for module, swap in swaps.items():
        _swap(module, *swap)
    return [*swaps]


def patch(model: nn.Module) -> PatchHandle:
    """Swap the activation modules that dnnact can match exactly."""
    check_model("patch", model)
    handle, changed = PatchHandle(), {*swap_activations(model)}
    for name, module in model.named_modules():
        if module in changed:
            handle._swapped.append(module)
            handle.replaced.append(name)
    if not handle.replaced:
        warnings.warn(
            "patch: no module was replaced. Activations that are called as functions, subclassed"
            " or already patched are left as they are.",
            stacklevel=2,
        )
    return handle
