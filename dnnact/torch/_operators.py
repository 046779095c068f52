"""A `torch.library` operator for each pass of each operation, which `torch.compile` can trace.

    dnnact::gelu(x, approximate, backend) -> Tensor
    dnnact::gelu_backward(incoming, x, approximate, backend, from_output, needs) -> Tensor[]

Backward returns only the gradients that are needed.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dnnact import _core
from dnnact._ops.traits import TRAITS
from dnnact.torch import _layouts

LIBRARY = torch.library.Library("dnnact", "DEF")
_SCHEMA_TYPES = {
    "real": "float",
    "bound": "float?",
    "choice": "str",
    "seed": "SymInt?",
    "axis": "int?",
    "shape": "SymInt[]",
}


def split(name: str, arguments: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """An operator's inputs and parameters, from its arguments after any incoming gradient."""
    inputs = len(TRAITS[name]["inputs"])
    return tuple(arguments[:inputs]), tuple(arguments[inputs:][: len(TRAITS[name]["parameters"])])


def _forward(name: str, *arguments: Any) -> Tensor:
    result: Tensor = _core.forward(name, *split(name, arguments), None, arguments[-1])
    return result


def _backward(name: str, incoming: Tensor, *arguments: Any) -> list[Tensor]:
    *_, backend, from_output, needs = arguments
    inputs, params = split(name, arguments)
    result = _core.backward(
        name, incoming, inputs, params, None, backend, False, from_output, needs
    )
    return [g for g in result if g is not None] if len(inputs) > 1 else [result]


def _fake_forward(name: str, *arguments: Any) -> Tensor:
    return _layouts.empty_results(name, *split(name, arguments))[0]


def _fake_backward(name: str, _incoming: Tensor, *arguments: Any) -> list[Tensor]:
    pairs = zip(_layouts.empty_gradients(name, *split(name, arguments)), arguments[-1], strict=True)
    return [gradient for gradient, needed in pairs if needed]


def _define(name: str, backward: bool) -> Any:
    traits = TRAITS[name]
    arguments = [f"Tensor {argument}" for argument in traits["inputs"]]
    arguments += [f"{_SCHEMA_TYPES[kind]} {key}" for key, kind in traits["parameters"].items()]
    listed = ", ".join([*arguments, "str? backend"])
    operator = name.replace(":", "_") + ("_backward" if backward else "")
    schema = (
        f"(Tensor incoming, {listed}, bool from_output, bool[] needs) -> Tensor[]"
        if backward
        else f"({listed}) -> Tensor"
    )
    # The result's strides follow the inputs', so the compiler must not change those.
    strides = getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order)
    qualified = f"dnnact::{operator}"
    torch.library.define(
        qualified, schema, lib=LIBRARY, tags=(torch.Tag.pt2_compliant_tag, strides)
    )
    torch.library.impl(
        qualified, ("cpu", "cuda"), partial(_backward if backward else _forward, name), lib=LIBRARY
    )
    torch.library.register_fake(
        qualified, partial(_fake_backward if backward else _fake_forward, name), lib=LIBRARY
    )
    return getattr(torch.ops.dnnact, operator).default


FORWARD = {name: _define(name, backward=False) for name in TRAITS}
BACKWARD = {name: _define(name, backward=True) for name in TRAITS if TRAITS[name]["has_backward"]}
