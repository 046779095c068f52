"""Drop-in modules. Each subclasses the `torch.nn` module of the same name and keeps its state."""

import contextlib
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from dnnact._ops.binding import bind
from dnnact._ops.traits import name_of
from dnnact._types import Op
from dnnact.torch._layers.replacement import refuse_scripting
from dnnact.torch._ops import composite
from dnnact.torch._ops.equivalents import activate
from dnnact.torch._ops.fallback import Fallback, attempt, check, compute, record_of, require
from dnnact.torch._ops.functions import FUNCTIONS, apply
from dnnact.torch._ops.originals import Place, find_replaced, places_of
from dnnact.torch._ops.strides import restrided, result_strides
from dnnact.torch._private import in_compiled_call, is_autocasting, is_exporting, is_intercepted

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

# Where a swapped module remembers its class and attributes, so that a copy does too.
ORIGINAL = "_dnnact_original"


@cache
def _places(original: type, name: str) -> tuple[Place, ...]:
    return (original, "forward"), *places_of(name)


class DropIn(nn.Module):
    """Runs `_compute`, or else the `forward` of the class that it stands for."""

    _name: str
    _base: Any
    __prepare_scriptable__ = refuse_scripting

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._base = cls.__mro__[cls.__mro__.index(DropIn) + 1]

    def _original(self) -> Any:
        state = self.__dict__
        return state[ORIGINAL][0] if ORIGINAL in state else self._base

    def _places(self) -> tuple[Place, ...]:
        return _places(self._original(), self._name)

    def _compute(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _ours(self, x: Tensor) -> Tensor:
        require(not (reason := find_replaced(self._places())), reason or "")
        return self._compute(x)

    def _plain(self, x: Tensor) -> Any:
        return self._original().forward(self, x)

    def forward(self, input: Tensor) -> Any:
        # A compiler must see PyTorch's operations to fuse them.
        if is_dynamo_compiling() or in_compiled_call():
            return self._plain(input)
        in_place = self.__dict__.get("inplace", False)
        return attempt(self._ours, self._plain, (input,), record_of(self), in_place)


class Elementwise(DropIn):
    """Runs `_name` with the module's attributes `_attributes`, then `_constants`, as parameters."""

    _attributes: tuple[str, ...] = ()
    _constants: tuple[Any, ...] = ()

    def _params(self) -> tuple[Any, ...]:
        return (*[getattr(self, name) for name in self._attributes], *self._constants)

    def _compute(self, x: Tensor) -> Tensor:
        state = self.__dict__
        # The GELU that transformers writes out with erf does not save x itself.
        if getattr(state.get("act"), "args", None) and getattr(x, "requires_grad", False):
            x = x.clone()
        return activate(x, self._name, self._params(), state.get("inplace", False))


class ReLU(Elementwise, nn.ReLU):
    _name = "relu"


class Hardtanh(Elementwise, nn.Hardtanh):
    _name, _attributes = "clip", ("min_val", "max_val")


class ReLU6(Elementwise, nn.ReLU6):
    _name, _attributes = "clip", ("min_val", "max_val")


class LeakyReLU(Elementwise, nn.LeakyReLU):
    _name, _attributes = "leaky_relu", ("negative_slope",)


class ELU(Elementwise, nn.ELU):
    _name, _attributes = "elu", ("alpha",)


class CELU(Elementwise, nn.CELU):
    _name, _attributes = "celu", ("alpha",)


class SELU(Elementwise, nn.SELU):
    _name = "selu"


class GELU(Elementwise, nn.GELU):
    _name, _attributes = "gelu", ("approximate",)


class SiLU(Elementwise, nn.SiLU):
    _name, _constants = "silu", (1.0,)


class Mish(Elementwise, nn.Mish):
    _name = "mish"


class Sigmoid(Elementwise, nn.Sigmoid):
    _name = "sigmoid"


class LogSigmoid(Elementwise, nn.LogSigmoid):
    _name = "log_sigmoid"


class Tanh(Elementwise, nn.Tanh):
    _name = "tanh"


class Hardsigmoid(Elementwise, nn.Hardsigmoid):
    _name, _constants = "hardsigmoid", (1 / 6, 0.5)


class Hardswish(Elementwise, nn.Hardswish):
    _name = "hardswish"


class Softsign(Elementwise, nn.Softsign):
    _name = "softsign"


class Softplus(Elementwise, nn.Softplus):
    _name, _attributes = "softplus", ("beta",)

    def _compute(self, x: Tensor) -> Tensor:
        # dnnact has no threshold, so it runs only where the threshold is below rounding.
        check(x)
        require(self.threshold >= (37 if x.dtype == torch.float64 else 17), "its threshold is low")
        return super()._compute(x)


class RReLU(Elementwise, nn.RReLU):
    """Draws a seed per call from PyTorch's generator, so its slopes differ from `nn.RReLU`'s."""

    _name = "rrelu"

    def _params(self) -> tuple[Any, ...]:
        return self.lower, self.upper, torch.randint(2**62, ()).item() if self.training else None

    def forward(self, input: Tensor) -> Any:
        # A checkpoint must draw the same random numbers under any mode.
        if not (is_dynamo_compiling() or is_exporting()) and is_intercepted():
            with contextlib.suppress(Fallback):
                return self._ours(input)
        return super().forward(input)


class PReLU(DropIn, nn.PReLU):
    _name = "prelu"

    def _compute(self, x: Tensor) -> Tensor:
        check(x)
        check(weight := self.weight, None if is_autocasting() else x)
        require(weight.dim() < 2 and weight.numel() in (1, x.size(1) if x.dim() > 1 else 1))
        y = compute("prelu", (x, weight if x.dim() else weight.view(())), (1,), apply)
        return restrided(y, result_strides("prelu", x))


class GLU(DropIn, nn.GLU):
    _name = "glu"

    def _compute(self, x: Tensor) -> Tensor:
        check(x)
        require(-x.dim() <= self.dim < x.dim() and x.size(self.dim) % 2 == 0)
        up, gate = x.chunk(2, self.dim)
        strides = result_strides("glu", up)
        return restrided(compute("gated_activation:sigmoid", (gate, up), ()), strides)


def _call(function: str, *args: Any, **kwargs: Any) -> Tensor:
    if is_exporting():
        return composite.forward(*bind(function, args, kwargs))
    return FUNCTIONS[function](*args, **kwargs)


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
