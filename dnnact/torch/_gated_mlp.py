"""Recognises Llama-style MLPs, and fuses their gate."""

from functools import cache
from typing import Any

from torch import Tensor, nn

from dnnact._ops.traits import TRAITS
from dnnact.torch._functions import apply
from dnnact.torch._modules import Twin, is_supported
from dnnact.torch._private import has_hooks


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


def _rebuild(original: Any) -> nn.Module:
    return object.__new__(fused_class(original))


@cache
def fused_class(original: Any) -> type[nn.Module]:
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        activation = self.act_fn
        # A hook expects the activation to run on its own.
        if kwargs or len(args) != 1 or not is_fusable(activation) or has_hooks(activation):
            return original.forward(self, *args, **kwargs)
        gate, up = self.gate_proj(*args), self.up_proj(*args)
        if not (activation._takes(gate) and is_supported(up)):
            return self.down_proj(activation(gate) * up)
        return self.down_proj(
            apply(f"gated_activation:{activation._name}", (gate, up), activation._params())
        )

    def reduce(self: Any, _protocol: int) -> tuple[Any, ...]:
        return _rebuild, (original,), self.__getstate__()

    # The name stays, since transformers finds some modules by their class's name.
    return type(original.__name__, (original,), {"forward": forward, "__reduce_ex__": reduce})
