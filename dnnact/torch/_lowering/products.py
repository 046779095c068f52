"""The steps for matrix products, with what follows them."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from dnnact._interop.packed import PackedWeight
from dnnact.torch._lowering.frozen import derived, drop_if_moved, is_frozen
from dnnact.torch._lowering.nodes import Activation, name_of
from dnnact.torch._lowering.steps import Step
from dnnact.torch._ops.fallback import STRIDED, UNFIT, Fallback, Record, check, compute, require
from dnnact.torch._private import is_autocasting, is_intercepted

# For fewer, a plain weight is as fast, and needs no second copy.
_FEWEST_PACKED_ROWS = 96


def _is_worth_packing(shape: torch.Size) -> bool:
    return shape.numel() >= _FEWEST_PACKED_ROWS * shape[-1] > 0


def _pack_transposed(weight: Tensor) -> PackedWeight:
    return PackedWeight(weight.t())


class Linear(Step):
    """The operands are x, the weight, the bias and up to two addends."""

    def __init__(
        self, nodes: Sequence[Node], operands: Sequence[Any], activation: Activation | None
    ) -> None:
        super().__init__(nodes, operands, self._multiply)
        self._name = f"linear:{activation.name}" if activation else "linear"
        self._params = activation.params if activation else ()
        self._spelling, self.freezes = name_of(nodes[0]), is_frozen(operands[1])

    def _multiply(self, x: Tensor, weight: Any, bias: Any, *addends: Any) -> Tensor:
        check(x, weight, bias)
        shape, is_linear = x.shape, self._spelling == "linear"
        if weight.ndim != 2 or not shape or (len(shape) != 2 and self._spelling == "addmm"):
            raise Fallback(UNFIT)
        if len(shape) > 2 and torch.is_grad_enabled():
            x = x.contiguous()  # PyTorch saves such a copy, and so lets x be edited
        make = PackedWeight if is_linear else _pack_transposed
        if self.freezes and _is_worth_packing(shape) and (packed := derived(make, (weight,), make)):
            weight = packed
        else:
            drop_if_moved(weight)
            weight = weight if is_linear else weight.t()
        try:
            vector, residual = bias, None
            for addend in addends:
                check(addend, x)
                if vector is None and addend.dim() == 1:
                    vector = addend
                else:
                    require(residual is None and addend.is_contiguous(), STRIDED)
                    residual = addend
            return compute(self._name, (x, weight, vector, residual), self._params)
        except Fallback as unfused:
            raise Fallback(*unfused.args, compute("linear", (x, weight, bias, None), ())) from None


def _pack_together(*parameters: Any) -> tuple[PackedWeight, Tensor, list[int]]:
    weights, biases = parameters[::2], [*parameters[1::2]]
    for i, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        require(weight.dim() == 2 and weight.shape[1:] == weights[0].shape[1:])
        require(bias is None or bias.shape == weight.shape[:1])
        biases[i] = weight.new_zeros(len(weight)) if bias is None else bias
    return PackedWeight(torch.cat(weights)), torch.cat(biases), [*map(len, weights)]


class SharedInput:
    """Frozen products of one x, whose users can read slices of one result."""

    freezes = True

    def __init__(self, steps: Sequence[Linear]) -> None:
        self._steps, self.owners = steps, [owner for step in steps for owner in step.owners]

    def run(self, record_of: Callable[[Any], Record], x: Any, *parameters: Any) -> Any:
        with contextlib.suppress(Fallback):  # each step then counts its own reason
            check(x, *parameters)
            is_usual = x.is_cpu and x.dim() and not (is_intercepted() or is_autocasting())
            packs = is_usual and _is_worth_packing(x.shape)
            if packs and (together := derived(len(parameters), parameters, _pack_together)):
                weight, bias, sizes = together
                y = compute("linear", (x, weight, bias, None), ())
                for owner in self.owners:
                    record_of(owner).calls += 1
                return y.split_with_sizes(sizes, -1)
        pairs = zip(self._steps, parameters[::2], parameters[1::2], strict=True)
        return [step.run(record_of, x, weight, bias) for step, weight, bias in pairs]
