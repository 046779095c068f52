"""A trace as a program, with the constants that it computes from the module's weights."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy
import torch
from torch import Tensor

from dnnact import _core
from dnnact._cache.cache import Cache
from dnnact._dtypes import numpy_dtype
from dnnact._errors import UnsupportedError
from dnnact._model.file import Constant
from dnnact.torch._export.axes import Axis, Freedom
from dnnact.torch._export.requirements import Requirements
from dnnact.torch._export.trace import Trace
from dnnact.torch._lowering import passes
from dnnact.torch._lowering.assembly import Assembly, recipe_of
from dnnact.torch._lowering.passes import weights
from dnnact.torch._lowering.reading import traced
from dnnact.torch._lowering.values import Unsupported, Value, in_order
from dnnact.torch._ops import frozen
from dnnact.torch._ops.dtypes import dtype_name
from dnnact.torch._ops.frozen import Freeze

_VIEWS = ("reshape", "permute", "expand", "slice", "select")


def as_numpy(tensor: Tensor) -> np.ndarray[Any, Any]:
    """Over the same memory, if that is in C order."""
    bits = tensor.detach().resolve_neg().contiguous().view(-1).view(torch.uint8).numpy()
    return bits.view(numpy_dtype(dtype_name(tensor.dtype))).reshape(tensor.shape)


class Constants:
    """Each is made once, for all of a model's programs."""

    def __init__(self) -> None:
        self.all: list[Constant] = []
        self._positions: dict[object, int] = {}

    def position_of(self, value: Value) -> int:
        computed, precision = value.operands if value.kind == "packed" else (value, False)
        recipe = recipe_of([computed])
        tensors = [source.operands[0].key.tensor for source in recipe.sources]
        key = (
            json.dumps([precision, recipe.instructions]),
            *(own.operands[0].key for own in recipe.sources),
        )
        if key not in self._positions:
            self._positions[key] = len(self.all)
            arrays = tuple(map(as_numpy, tensors))
            with Cache(0):
                ((array,), _) = _core.Program(recipe.instructions, is_trusted=True).run(arrays)
            # A copy has just its size, and leaves the pool's buffer to the next one.
            self.all.append(
                array.copy() if precision is False else frozen.packed(array, precision).weight
            )
        return self._positions[key]


def _find_constants(outputs: list[Value]) -> set[Value]:
    """The last of the values that follow from the weights alone. A view of one stays a view."""
    values = in_order(outputs)
    lasting, made = weights.find_lasting(values), set[Value]()
    for value in values:
        is_weight = value.kind == "source" and value in lasting
        if is_weight or (value in lasting and any(read in made for read in value.reads())):
            made.add(value)
    return {value for value in made if value.kind not in _VIEWS}


def write_program(
    trace: Trace,
    names: list[str],
    free: Mapping[Axis, Freedom],
    freeze_of: Callable[[Tensor], Freeze],
    constants: Constants,
) -> list[list[Any]]:
    reader = trace.read(freeze_of)
    outputs = [reader.values[node] for node in trace.outputs]
    passes.fuse(outputs)
    weights.round_tables(outputs)
    # A file must not depend on the processor that wrote it.
    weights.pack_weights(outputs, weights.Policy(has_many_rows=False, rounds_filters=True))
    leaves, needs = _find_constants(outputs), Requirements(trace, names, free)
    inputs: list[str] = []

    def find_leaf(assembly: Assembly, value: Value) -> str | None:
        if value in leaves:
            return assembly.add("constant", constants.position_of(value))
        return inputs[value.operands[0].key] if value.kind == "source" else None

    def find_symbol(assembly: Assembly, symbol: sympy.Symbol) -> str:
        if symbol not in needs.axes:
            raise Unsupported("with a size that no input has")
        position, axis = needs.axes[symbol]
        return assembly.add("size", inputs[position], axis)

    assembly = Assembly(find_leaf, find_symbol)
    try:
        for i, node in enumerate(trace.inputs):
            given = assembly.add("argument", i)
            inputs.append(
                assembly.add("input", given, traced(node).dtype, names[i], traced(node).dim())
            )
        for i, shape in enumerate(trace.sizes):
            for axis, size in enumerate(shape):
                own, name = assembly.add("size", inputs[i], axis), needs.name_of((i, axis))
                if needs.axes.get(size) == (i, axis):
                    holds, rule = assembly.add("compute", "le", [1, own], "int64"), "at least 1"
                else:
                    holds = assembly.add("compute", "eq", [own, size], "int64")
                    rule = needs.spelt(size)
                assembly.require(holds, f"{name} must be {rule}")
        for condition, message in needs.conditions():
            assembly.require(condition, message)
        assembly.add_results(outputs, [None] * len(outputs), leaves)
    except Unsupported as lack:
        raise UnsupportedError(f"export: a standalone model cannot run {lack}") from None
    return assembly.instructions
