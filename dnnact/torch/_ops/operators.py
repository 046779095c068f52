"""A `torch.library` operator for each pass of each operation, which `torch.compile` can trace.

    dnnact::gelu(x, approximate, backend) -> Tensor
    dnnact::gelu_backward(incoming, x, approximate, backend, from_output, needs) -> Tensor[]

Backward returns only the gradients that are needed. Where forward can keep something for it:

    dnnact::linear_gelu(x, weight, bias, residual, approximate, backend, keep) -> Tensor[]
    dnnact::linear_gelu_backward(incoming, ..., from_output, needs, kept) -> Tensor[]
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from dnnact import _core
from dnnact._ops.traits import TRAITS
from dnnact.torch._ops import layouts

LIBRARY = torch.library.Library("dnnact", "DEF")
_SCHEMA_TYPES = {
    "real": "float",
    "bound": "float?",
    "optional real": "float?",
    "flag": "bool",
    "choice": "str",
    "seed": "SymInt?",
    "axis": "int?",
    "shape": "SymInt[]",
    "integer": "int",
    "sizes": "int[]",
    "padding": "int[]?",
}


def for_schema(name: str, params: Sequence[Any]) -> tuple[Any, ...]:
    """The core's parameters as an operator takes them. Dynamo 2.6 cannot trace `int | float`."""

    def converted(kind: str, value: Any) -> Any:
        if kind == "padding" and isinstance(value, str) and value in ("same", "valid"):
            return None if value == "same" else [0]
        if kind in ("shape", "sizes", "padding") and not isinstance(value, (list, tuple)):
            return [value]
        if kind == "seed" and isinstance(value, (int, np.integer)) and 2**63 <= value < 2**64:
            return int(value) - 2**64
        return value

    kinds = TRAITS[name]["parameters"].values()
    return tuple([converted(kind, value) for kind, value in zip(kinds, params, strict=True)])


def for_core(name: str, arguments: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    inputs, params = split(name, arguments)
    pairs = zip(TRAITS[name]["parameters"].values(), params, strict=True)
    return inputs, tuple(["same" if kind == "padding" and p is None else p for kind, p in pairs])


def split(name: str, arguments: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """An operator's inputs and parameters, from its arguments after any incoming gradient."""
    inputs = len(TRAITS[name]["inputs"])
    return tuple(arguments[:inputs]), tuple(arguments[inputs:][: len(TRAITS[name]["parameters"])])


def options(name: str, arguments: Sequence[Any]) -> Sequence[Any]:
    """What follows those: the backend, and so on."""
    return arguments[len(TRAITS[name]["inputs"]) + len(TRAITS[name]["parameters"]) :]


def _forward(name: str, *arguments: Any) -> Any:
    backend, *keep = options(name, arguments)
    found = _core.forward(name, *for_core(name, arguments), None, backend, *keep)
    return found if not keep else list(found) if keep[0] else [found]


def _backward(name: str, incoming: Tensor, *arguments: Any) -> list[Tensor]:
    backend, from_output, needs, *kept = options(name, arguments)
    inputs, params = for_core(name, arguments)
    given = kept if kept and kept[0] is not None else None
    result = _core.backward(
        name, incoming, inputs, params, None, backend, False, from_output, needs, None, given
    )
    return [g for g in result if g is not None] if len(inputs) > 1 else [result]


def _fake_forward(name: str, *arguments: Any) -> Any:
    _, *keep = options(name, arguments)
    found = layouts.empty_results(name, *for_core(name, arguments))
    return found[0] if not keep else found if keep[0] else found[:1]


def _fake_backward(name: str, _incoming: Tensor, *arguments: Any) -> list[Tensor]:
    gradients = layouts.empty_gradients(name, *for_core(name, arguments))
    pairs = zip(gradients, options(name, arguments)[2], strict=True)
    return [gradient for gradient, needed in pairs if needed and gradient is not None]


def _flops(name: str, backward: bool, *shapes: Any, out_shape: Any, **_: Any) -> int:
    """Each element of a product's result takes a row of the weight, and so does each gradient."""
    result, weight = (shapes[0], shapes[2]) if backward else (out_shape, shapes[1])
    passes = sum(options(name, shapes[1:])[2][:2]) if backward else 1
    elements = math.prod(result[0] if type(result) is list else result)
    return int(2 * passes * elements * math.prod(weight[1:]))


def _attention_flops(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return int(2 * math.prod(query[:-1]) * key[-2] * (key[-1] + value[-1]))


def _define(name: str, backward: bool) -> Any:
    traits = TRAITS[name]
    inputs = zip(traits["inputs"], traits["optional"], strict=True)
    arguments = [f"Tensor{'?' * optional} {argument}" for argument, optional in inputs]
    arguments += [f"{_SCHEMA_TYPES[kind]} {key}" for key, kind in traits["parameters"].items()]
    listed = ", ".join([*arguments, "str? backend"])
    operator = name.replace(":", "_") + ("_backward" if backward else "")
    if backward:
        kept = ", Tensor? kept" if traits["kept"] else ""
        schema = f"(Tensor incoming, {listed}, bool from_output, bool[] needs{kept}) -> Tensor[]"
    else:
        schema = f"({listed}, bool keep) -> Tensor[]" if traits["kept"] else f"({listed}) -> Tensor"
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
    packet = getattr(torch.ops.dnnact, operator)
    if name.partition(":")[0] in ("linear", "conv"):
        register_flop_formula(packet)(partial(_flops, name, backward))
    elif name == "attention":
        register_flop_formula(packet)(_attention_flops)
    return packet.default


FORWARD = {name: _define(name, backward=False) for name in TRAITS}
BACKWARD = {name: _define(name, backward=True) for name in TRAITS if TRAITS[name]["has_backward"]}
