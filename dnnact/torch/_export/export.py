"""`export`."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dnnact._cache.cache import Cache
from dnnact._errors import UnsupportedError, describe
from dnnact._interop.packed import check_precision
from dnnact._model import structure
from dnnact._model.file import Contents
from dnnact._model.model import Model
from dnnact._types import Precision
from dnnact.torch._compile import gate
from dnnact.torch._export.axes import Axis, Freedom, free_axes
from dnnact.torch._export.example import Example, flatten
from dnnact.torch._export.programs import Constants, write_program
from dnnact.torch._export.sizes import find_traces
from dnnact.torch._export.trace import Trace
from dnnact.torch._layers.patch import check_model
from dnnact.torch._lowering.reading import traced
from dnnact.torch._lowering.values import plain
from dnnact.torch._ops.dtypes import dtype_name
from dnnact.torch._ops.frozen import MOST_EXACT_FIRST, Freeze
from dnnact.torch._optimize import plain_copy
from dnnact.torch._roles import spared_modules

# The relative L2 errors that rounding explains, even in a deep model. A wrong program has about 1.
_MOST_ERROR = 1e-3
_MOST_ERROR_IN_HALVES = 0.1
_MOST_ERROR_UNDER_A_PRECISION = 0.5
# Of integers and bools, since rounding may decide a tie.
_MOST_DIFFERING = 0.02


def _freezes(
    module: nn.Module, precision: Precision | None, exact: Iterable[str]
) -> dict[int, Freeze]:
    """By each parameter's address. One that modules share gets the most exact of their settings."""
    spared, found = spared_modules("export", module, precision, exact), dict[int, Freeze]()
    for part in module.modules():
        wanted = spared.get(part, precision) or True
        for address in (own.data_ptr() for own in part.parameters(recurse=False)):
            found[address] = min(found.get(address, wanted), wanted, key=MOST_EXACT_FIRST.index)
    return found


def _specs(names: Sequence[str], each: Sequence[Sequence[Tensor]]) -> list[dict[str, Any]]:
    """`each` has the tensors of each trace. An axis is free if any trace frees it."""
    specs = []
    for name, tensors in zip(names, zip(*each, strict=True), strict=True):
        axes = [set(map(plain, sizes)) for sizes in zip(*(x.shape for x in tensors), strict=True)]
        shape = [own.pop() if len(own) == 1 else None for own in axes]
        shape = [size if isinstance(size, int) else None for size in shape]
        specs.append({"name": name, "dtype": dtype_name(tensors[0].dtype), "shape": shape})
    return specs


def _build(
    traces: Sequence[Trace],
    example: Example,
    free: Mapping[Axis, Freedom],
    precision: Precision | None,
    freeze_of: Callable[[Tensor], Freeze],
) -> Model:
    constants, first = Constants(), traces[0]
    described = {
        "precision": precision,
        "inputs": _specs(example.names, [list(map(traced, own.inputs)) for own in traces]),
        "outputs": _specs(first.result_names, [list(map(traced, own.outputs)) for own in traces]),
        "parameters": example.parameters,
        "result": first.result,
        "programs": [
            write_program(own, example.names, free, freeze_of, constants) for own in traces
        ],
    }
    return Model._of(Contents(json.dumps(described, separators=(",", ":")), constants.all))


def _error(got: Tensor, expected: Tensor) -> float:
    if got.shape != expected.shape or got.dtype != expected.dtype:
        return torch.inf
    differs = (got != expected) & ~(got.isnan() & expected.isnan())
    if not expected.is_floating_point() or not differs.any():
        return float(differs.sum()) / max(differs.numel(), 1)
    # Equal values, such as masked logits, say nothing of the others' size.
    sizes = expected.double().nan_to_num(0, 0, 0)
    sizes = sizes.masked_fill(~differs & (sizes.abs() > 1e30), 0)
    # A result that cancels to nearly nothing has only its rounding error left.
    size = max(float(sizes.norm()), 1e-3 * expected.numel() ** 0.5)
    return float((got.double() - expected)[differs].norm().nan_to_num(torch.inf)) / size


def _check(model: Model, example: Example, expected: Sequence[Tensor], has_halves: bool) -> None:
    arguments = structure.arrange({"dict": example.parameters}, example.tensors)
    results: list[tuple[str, Tensor]] = []
    with Cache():
        flatten(model(**arguments), "", results)
    for spec, (_, got), true in zip(model.outputs, results, expected, strict=True):
        if model.precision and not true.is_floating_point():
            continue
        bound = _MOST_ERROR_IN_HALVES if has_halves else _MOST_ERROR
        bound = bound if true.is_floating_point() else max(bound, _MOST_DIFFERING)
        bound = _MOST_ERROR_UNDER_A_PRECISION if model.precision else bound
        if (error := _error(got, true)) <= bound:
            continue
        advice = "the module may be random, or depend on something that tracing cannot see"
        if model.precision:
            advice = f"{model.precision} harms some layer too much; name that in `exact`"
        raise UnsupportedError(
            f"export: on the example, {spec.name} has a relative error of {error:.2g}: {advice}"
        )


def export(
    model: nn.Module,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    precision: Precision | None = None,
    exact: Iterable[str] = (),
    dynamic_shapes: Any = None,
) -> Model:
    """Trace a module into a standalone model, which runs and loads without PyTorch.

    Args:
        model: It is traced in eval mode without grad, and left as it is.
        args: An example of its positional arguments. Those without tensors become constants.
        kwargs: The same for its keywords.
        precision: Store the weights of products and large tables as "bfloat16" or "int8".
        exact: The names of modules, or fnmatch patterns, that keep their own precision.
        dynamic_shapes: As in `torch.export.export`. Without it, all axes are free that can be.

    Example:
        >>> export(nn.Linear(8, 4), (torch.ones(2, 8),)).inputs[0].shape
        (None, 8)
    """
    check_model("export", model)
    check_precision("export", precision)
    if not isinstance(args, tuple | list):
        raise TypeError(f"export: args must be a tuple, as in (x,); got {describe(args)}")
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"export: kwargs must be a dict, got {describe(kwargs)}")
    with gate.closed(), torch.inference_mode(False), torch.no_grad():
        module = plain_copy(getattr(model, "_orig_mod", model))
        freezes = _freezes(module, precision, exact)
        example = Example(module, args, kwargs or {})
        free = free_axes(example, dynamic_shapes)
        traces = find_traces(module, example, free)

    def freeze_of(weight: Tensor) -> Freeze:
        return freezes.get(weight.data_ptr(), True)

    with torch.no_grad():
        exported = _build(traces, example, free, precision, freeze_of)
        # Tracing has shown by now that this call writes to none of the weights that it shares.
        results: list[tuple[str, Tensor]] = []
        flatten(example.call(module, example.tensors), "", results)
        expected = [tensor for _, tensor in results]
        values = (traced(node) for node in traces[0].graph.nodes)
        has_halves = any(
            isinstance(x, Tensor) and x.is_floating_point() and x.itemsize == 2 for x in values
        )
        # Under a precision the bound is loose, so the program is first checked without one.
        if precision:
            shapes = tuple(tuple(tensor.shape) for tensor in example.tensors)
            own = next(trace for trace in traces if trace.takes(shapes))
            _check(
                _build([own], example, free, None, lambda _: True), example, expected, has_halves
            )
        _check(exported, example, expected, has_halves)
    return exported
