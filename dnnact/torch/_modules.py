"""`nn.Module` twins. Each subclasses the `torch.nn` module of the same name and keeps its state."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from dnnact._errors import UnsupportedError
from dnnact._ops.binding import bind
from dnnact._ops.traits import name_of
from dnnact._types import Op
from dnnact.torch import _composite
from dnnact.torch._functions import FUNCTIONS, apply
from dnnact.torch._in_place import apply_in_place
from dnnact.torch._private import PLAIN_TYPES, has_no_memory, is_exporting

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Activation",
    "BiasActivation",
    "GatedActivation",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "Mish",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softplus",
    "Softsign",
    "Tanh",
]

_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def is_supported(x: Tensor) -> bool:
    """PyTorch keeps exports, and what dnnact cannot read: integers, sparse tensors, subclasses."""
    return (
        type(x) in PLAIN_TYPES
        and x.dtype in _DTYPES
        and (x.is_cpu or x.is_cuda)
        and x.layout == torch.strided
        and not (x.is_nested or has_no_memory(x) or is_exporting())
    )


def try_apply(
    name: str, inputs: tuple[Any, ...], params: Sequence[Any], in_place: bool = False
) -> Tensor | None:
    """None where the selected backend lacks the call."""
    try:
        return (
            apply_in_place(name, inputs[0], tuple(params))
            if in_place
            else apply(name, inputs, params)
        )
    except UnsupportedError:
        return None


def refuse_scripting() -> NoReturn:
    raise RuntimeError(
        "torch.jit.script cannot compile a module that runs on dnnact;"
        " call dnnact.torch.restore(model) first"
    )


class Unscriptable(nn.Module):
    def __prepare_scriptable__(self) -> NoReturn:
        refuse_scripting()


class Twin(Unscriptable):
    """Runs `_name` with the module's attributes `_attributes`, then `_constants`, as parameters."""

    _name: str
    _attributes: tuple[str, ...] = ()
    _constants: tuple[Any, ...] = ()

    def _params(self) -> tuple[Any, ...]:
        return (*[getattr(self, name) for name in self._attributes], *self._constants)

    def _takes(self, x: Tensor) -> bool:
        return is_supported(x)

    def forward(self, input: Tensor) -> Tensor:
        result = None
        if self._takes(input):
            if not self.__dict__.get("inplace"):
                result = try_apply(self._name, (input,), self._params())
            # A compiler would see two copies around the operator.
            elif not (torch.compiler.is_compiling() or input.is_neg()):
                result = try_apply(self._name, (input,), self._params(), True)
        return self._plain(input) if result is None else result

    def _plain(self, input: Tensor) -> Tensor:
        result: Tensor = super().forward(input)
        return result


class ReLU(Twin, nn.ReLU):
    _name = "relu"


class Hardtanh(Twin, nn.Hardtanh):
    _name, _attributes = "clip", ("min_val", "max_val")


class ReLU6(Twin, nn.ReLU6):
    _name, _attributes = "clip", ("min_val", "max_val")


class LeakyReLU(Twin, nn.LeakyReLU):
    _name, _attributes = "leaky_relu", ("negative_slope",)


class ELU(Twin, nn.ELU):
    _name, _attributes = "elu", ("alpha",)


class CELU(Twin, nn.CELU):
    _name, _attributes = "celu", ("alpha",)


class SELU(Twin, nn.SELU):
    _name = "selu"


class GELU(Twin, nn.GELU):
    _name, _attributes = "gelu", ("approximate",)


class SiLU(Twin, nn.SiLU):
    _name, _constants = "silu", (1.0,)


class Mish(Twin, nn.Mish):
    _name = "mish"


class Sigmoid(Twin, nn.Sigmoid):
    _name = "sigmoid"


class LogSigmoid(Twin, nn.LogSigmoid):
    _name = "log_sigmoid"


class Tanh(Twin, nn.Tanh):
    _name = "tanh"


class Hardsigmoid(Twin, nn.Hardsigmoid):
    _name, _constants = "hardsigmoid", (1 / 6, 0.5)


class Hardswish(Twin, nn.Hardswish):
    _name = "hardswish"


class Softsign(Twin, nn.Softsign):
    _name = "softsign"


class Softplus(Twin, nn.Softplus):
    _name, _attributes = "softplus", ("beta",)

    def _takes(self, x: Tensor) -> bool:
        # dnnact has no threshold, so it runs only where the threshold is below rounding.
        return is_supported(x) and self.threshold >= (37 if x.dtype == torch.float64 else 17)


class RReLU(Twin, nn.RReLU):
    """Draws a seed per call from PyTorch's generator, so its slopes differ from `nn.RReLU`'s."""

    _name = "rrelu"

    def _params(self) -> tuple[Any, ...]:
        return self.lower, self.upper, torch.randint(2**62, ()).item() if self.training else None


class PReLU(Unscriptable, nn.PReLU):
    def forward(self, input: Tensor) -> Tensor:
        takes = is_supported(input) and is_supported(weight := self.weight)
        result = try_apply("prelu", (input, weight), (1,)) if takes else None
        return super().forward(input) if result is None else result


class GLU(Unscriptable, nn.GLU):
    def forward(self, input: Tensor) -> Tensor:
        result = None
        if is_supported(input) and input.dim() > 0 and input.size(self.dim) % 2 == 0:
            result = try_apply("gated_activation:sigmoid", input.chunk(2, self.dim)[::-1], ())
        return super().forward(input) if result is None else result


def _call(function: str, *args: Any, **kwargs: Any) -> Tensor:
    return (
        _composite.forward(*bind(function, args, kwargs))
        if is_exporting()
        else FUNCTIONS[function](*args, **kwargs)
    )


class Activation(nn.Module):
    """Any activation by name, such as `Activation("silu", beta=1.702)`."""

    def __init__(self, activation: Op, **params: Any) -> None:
        super().__init__()
        self.activation = name_of(activation, type(self).__name__, "activation")
        self.params = params
        bind(self.activation, (None,), params)

    def extra_repr(self) -> str:
        return ", ".join([self.activation, *(f"{k}={v!r}" for k, v in self.params.items())])

    def forward(self, input: Tensor) -> Tensor:
        return _call(self.activation, input, **self.params)


class GatedActivation(Activation):
    """activation(gate) * up."""

    def __init__(self, activation: Op = "silu", **params: Any) -> None:
        super().__init__(activation, **params)

    def forward(self, gate: Tensor, up: Tensor) -> Tensor:  # type: ignore[override]
        return _call("gated_activation", gate, up, self.activation, **self.params)


class BiasActivation(Activation):
    """activation(input + bias), with a learned bias of `features` values along `axis`."""

    def __init__(self, features: int, activation: Op, *, axis: int = -1, **params: Any) -> None:
        super().__init__(activation, **params)
        self.axis = axis
        self.bias = nn.Parameter(torch.zeros(features))

    def forward(self, input: Tensor) -> Tensor:
        return _call(
            "bias_activation", input, self.bias, self.activation, axis=self.axis, **self.params
        )
