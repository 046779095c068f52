"""The steps for matrix products, with what follows them."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from dnnact._interop.packed import PackedWeight
from dnnact._types import Precision
from dnnact.torch._lowering.frozen import derived, drop_if_moved, freeze_of
from dnnact.torch._lowering.nodes import Activation, name_of
from dnnact.torch._lowering.steps import AUTOCAST, Step
from dnnact.torch._ops.fallback import STRIDED, UNFIT, Fallback, Record, check, compute, require
from dnnact.torch._private import is_autocasting, is_intercepted

# For fewer, a plain weight is as fast as an exact packed one, and needs no second copy.
_FEWEST_PACKED_ROWS = 96
# A smaller weight gains nothing at a lower precision, since x must be converted for it.
_LEAST_COLUMNS, _LEAST_DEPTH = 16, 64


def _has_many_rows(shape: torch.Size) -> bool:
    return shape.numel() >= _FEWEST_PACKED_ROWS * shape[-1] > 0


def _pack(precision: Precision | None, weight: Tensor) -> PackedWeight | None:
    """None for a weight that stays exact, and plain."""
    if precision and (len(weight) < _LEAST_COLUMNS or weight.shape[1] < _LEAST_DEPTH):
        return None
    # It may be float64, too deep or not finite.
    with contextlib.suppress(*(TypeError, ValueError) if precision else ()):
        return PackedWeight(weight, precision)
    return None


class Linear(Step):
    """The operands are x, the weight, the bias and up to two addends."""

    def __init__(
        self, nodes: Sequence[Node], operands: Sequence[Any], activation: Activation | None
    ) -> None:
        super().__init__(nodes, operands, self._multiply)
        self._name = f"linear:{activation.name}" if activation else "linear"
        self._params = activation.params if activation else ()
        self._spelling, freeze = name_of(nodes[0]), freeze_of(operands[1])
        self.freezes, self.precision = bool(freeze), None if isinstance(freeze, bool) else freeze

    def _checked_shape(self, x: Tensor, weight: Tensor) -> torch.Size:
        shape = x.shape
        if weight.ndim != 2 or not shape or (len(shape) != 2 and self._spelling == "addmm"):
            raise Fallback(UNFIT)
        return shape

    def _oriented(self, weight: Tensor) -> Tensor:
        return weight if self._spelling == "linear" else weight.t()

    def _packed(self, weight: Tensor, precision: Precision | None) -> Any:
        return derived((self._spelling == "linear", precision), (weight,), self._pack, precision)

    def _pack(self, precision: Precision | None, weight: Tensor) -> PackedWeight | None:
        return _pack(precision, self._oriented(weight))

    def _multiply(self, x: Tensor, weight: Any, bias: Any, *addends: Any) -> Tensor:
        check(x, weight, bias)
        shape = self._checked_shape(x, weight)
        if len(shape) > 2 and torch.is_grad_enabled():
            x = x.contiguous()  # PyTorch saves such a copy, and so lets x be edited
        packs = self.precision or (self.freezes and _has_many_rows(shape))
        if packs and (packed := self._packed(weight, self.precision)):
            weight = packed
        else:
            drop_if_moved(weight)
            weight = self._oriented(weight)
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

    def under_autocast(self, *operands: Any) -> Tensor:
        """The product has autocast's dtype, and what follows it is left to PyTorch."""
        x, weight, bias = operands[:3]
        given = [x, weight] if bias is None else [x, weight, bias]
        for tensor in given:
            check(tensor)
        if not torch.is_autocast_enabled("cpu") or any(t.dtype is torch.float64 for t in given):
            return self._multiply(*operands)
        shape, low = self._checked_shape(x, weight), torch.get_autocast_dtype("cpu")
        precision = self.precision or ("bfloat16" if low is torch.bfloat16 else None)
        if not (self.freezes and precision and (packed := self._packed(weight, precision))):
            drop_if_moved(weight)
            # A few rows take less time than a cast of the weight would.
            casts = torch.is_grad_enabled() or _has_many_rows(shape)
            packed = self._oriented(weight.to(low) if casts else weight)
        x = x.to(low).contiguous() if len(shape) > 2 else x.to(low)
        y = compute("linear", (x, packed, None if bias is None else bias.to(low), None), ()).to(low)
        if len(self.nodes) > 1:
            raise Fallback(AUTOCAST, y)
        return y


def _pack_together(precision: Precision | None, *parameters: Any) -> Any:
    """The weight, the bias and the parts' sizes, or None."""
    weights, biases = parameters[::2], [*parameters[1::2]]
    has_bias = any(bias is not None for bias in biases)
    for i, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        require(weight.dim() == 2 and weight.shape[1:] == weights[0].shape[1:])
        require(bias is None or bias.shape == weight.shape[:1])
        require(not precision or len(weight) >= _LEAST_COLUMNS)
        biases[i] = weight.new_zeros(len(weight)) if bias is None else bias
    packed = _pack(precision, torch.cat(weights))
    return packed and (packed, torch.cat(biases) if has_bias else None, [*map(len, weights)])


class SharedInput:
    """Frozen products of one x at one precision, as one product. So x is converted only once.

    With `slices`, their users can read slices of one result. Otherwise they get copies.
    """

    freezes = True

    def __init__(self, steps: Sequence[Linear], slices: bool) -> None:
        self._steps, self.owners = steps, [owner for step in steps for owner in step.owners]
        self._precision = steps[0].precision
        self._split = torch.split_with_sizes if slices else torch.split_with_sizes_copy

    def run(self, record_of: Callable[[Any], Record], x: Any, *parameters: Any) -> Any:
        precision = self._precision
        try:
            check(x, *parameters)
            is_usual = x.is_cpu and x.dim() and not (is_intercepted() or is_autocasting())
            packs = is_usual and (precision or _has_many_rows(x.shape))
            use = len(parameters), precision
            if packs and (together := derived(use, parameters, _pack_together, precision)):
                weight, bias, sizes = together
                y = compute("linear", (x, weight, bias, None), ())
                for owner in self.owners:
                    record_of(owner).calls += 1
                return self._split(y, sizes, -1)
        except Fallback:
            pass  # each step counts its own reason
        pairs = zip(self._steps, parameters[::2], parameters[1::2], strict=True)
        return [step.run(record_of, x, weight, bias) for step, weight, bias in pairs]
