"""The steps for matrix products, with what follows them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from dnnact._interop.packed import PackedWeight
from dnnact.torch._direct import call_core
from dnnact.torch._graph.frozen import derived
from dnnact.torch._graph.nodes import Activation
from dnnact.torch._graph.steps import REFUSALS, Step, compute, keeps_too_much, takes

# For fewer, a plain weight is as fast, and needs no second copy.
_FEWEST_PACKED_ROWS = 96


def _is_worth_packing(x: Tensor) -> bool:
    return not torch.is_grad_enabled() and x.numel() >= _FEWEST_PACKED_ROWS * x.size(-1)


def _pack_transposed(weight: Tensor) -> PackedWeight:
    return PackedWeight(weight.t())


class Linear(Step):
    """The operands are x, the weight, the bias and up to two addends."""

    def __init__(
        self,
        nodes: Sequence[Node],
        operands: Sequence[Any],
        activation: Activation | None,
        *,
        transposed: bool,
        freezes: bool,
    ) -> None:
        super().__init__(nodes, operands)
        self._name = f"linear:{activation.name}" if activation else "linear"
        self._params = activation.params if activation else ()
        self._end = len(operands)
        self.transposed, self.freezes = transposed, freezes

    def _weight(self, x: Tensor, weight: Tensor) -> Any:
        if self.freezes and _is_worth_packing(x):
            make = _pack_transposed if self.transposed else PackedWeight
            if packed := derived(make, (weight,), make):
                return packed
        return weight.t() if self.transposed else weight

    def _fused(
        self, x: Tensor, weight: Any, bias: Tensor | None, addends: Sequence[Any]
    ) -> Tensor | None:
        residual = None
        for addend in addends:
            if addend is None or not takes(x, addend):
                return None
            if bias is None and addend.dim() == 1:
                bias = addend
            elif residual is None and addend.is_contiguous():
                residual = addend
            else:
                return None
        # Beside an activation, autograd would keep the residual, which PyTorch lets change later.
        trains = self._name != "linear" and torch.is_grad_enabled()
        if trains and (residual is not None or keeps_too_much(x, weight)):
            return None
        try:
            return compute(self._name, (x, weight, bias, residual), self._params)
        except REFUSALS:
            return None

    def run(self, *values: Any) -> Any:
        x, weight, bias = values[:3]
        product = None
        try:
            if takes(x, weight, bias) and weight.dim() == 2:
                weight = self._weight(x, weight)
                if (y := self._fused(x, weight, bias, values[3 : self._end])) is not None:
                    return y
                product = compute("linear", (x, weight, bias, None), ())
        except (*REFUSALS, IndexError):
            pass
        return self.plain(values, product)


def _pack_together(*parameters: Tensor | None) -> tuple[PackedWeight, Tensor, list[int]]:
    weights = [weight for weight in parameters[::2] if weight is not None]
    pairs = zip(weights, parameters[1::2], strict=True)
    biases = [weight.new_zeros(len(weight)) if bias is None else bias for weight, bias in pairs]
    return PackedWeight(torch.cat(weights)), torch.cat(biases), [*map(len, weights)]


class SharedInput:
    """Frozen products of one x, whose users can read slices of one result."""

    def __init__(self, steps: Sequence[Linear]) -> None:
        self._steps = steps

    def run(self, x: Any, *parameters: Any) -> Any:
        try:
            packs = takes(x, *parameters) and _is_worth_packing(x)
            if packs and (together := derived(len(parameters), parameters, _pack_together)):
                weight, bias, sizes = together
                return call_core("linear", (x, weight, bias, None), ()).split_with_sizes(sizes, -1)
        except (*REFUSALS, IndexError):
            pass
        return [step.run(x, *parameters[2 * i : 2 * i + 2]) for i, step in enumerate(self._steps)]
