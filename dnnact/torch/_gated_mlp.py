"""Recognises Llama-style MLPs, and fuses their gate."""

from functools import cache
from typing import Any

from torch import Tensor, nn

from dnnact._ops.traits import TRAITS
from dnnact.torch._modules import Twin, Unscriptable, is_supported, try_apply
from dnnact.torch._private import has_global_hooks, has_hooks


def _returned_directly(self: Any, x: Tensor) -> Any:
    return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


def _returned_by_name(self: Any, x: Tensor) -> Any:
    result = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
    return result  # noqa: RET504


def is_gated_mlp(kind: type[nn.Module]) -> bool:
    """Compares bytecode, since equal attribute names do not promise an equal computation."""
    code = getattr(kind.forward, "__code__", None)
    return code is not None and any(
        (code.co_code, code.co_names, code.co_argcount) == (known.co_code, known.co_names, 2)
        for known in (_returned_directly.__code__, _returned_by_name.__code__)
    )


def is_fusable(activation: object) -> bool:
    return isinstance(activation, Twin) and f"gated_activation:{activation._name}" in TRAITS


def _is_bare(activation: nn.Module) -> bool:
    """A hook or a wrapper expects the activation to run on its own."""
    wrapped = "forward" in vars(activation) or type(activation).forward is not Twin.forward
    return not (wrapped or has_hooks(activation) or has_global_hooks())


def _rebuild(original: Any) -> nn.Module:
    return object.__new__(fused_class(original))


@cache
def fused_class(original: Any) -> type[nn.Module]:
    def forward(self: Any, x: Tensor) -> Any:
        activation = self.act_fn
        if not (is_fusable(activation) and _is_bare(activation)):
            return original.forward(self, x)
        gate, up = self.gate_proj(x), self.up_proj(x)
        hidden = None
        if activation._takes(gate) and is_supported(up):
            hidden = try_apply(
                f"gated_activation:{activation._name}", (gate, up), activation._params()
            )
        return self.down_proj(activation(gate) * up if hidden is None else hidden)

    def reduce(self: Any, _protocol: int) -> tuple[Any, ...]:
        return _rebuild, (original,), self.__getstate__()

    # Callers and exporters know the argument by the original's name for it.
    code = forward.__code__
    forward.__code__ = code.replace(
        co_varnames=original.forward.__code__.co_varnames[:2] + code.co_varnames[2:]
    )
    # The name stays, since transformers finds some modules by their class's name.
    members = {"forward": forward, "__reduce_ex__": reduce, "_dnnact_unfused": original}
    return type(original.__name__, (original, Unscriptable), members)


def unfused(kind: type[nn.Module]) -> type[nn.Module]:
    original: type[nn.Module] = vars(kind).get("_dnnact_unfused", kind)
    return original
