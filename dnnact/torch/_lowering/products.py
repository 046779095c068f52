"""The steps for matrix products and convolutions."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from dnnact import _core
from dnnact.torch._lowering import frozen
from dnnact.torch._lowering.nodes import name_of
from dnnact.torch._lowering.steps import Step
from dnnact.torch._ops.fallback import STRIDED, UNFIT, Fallback, check, compute, require
from dnnact.torch._ops.strides import dense, is_channels_last, is_dense, restrided


class _Product(Step):
    """The operands begin with x, the weight and the bias. The last node is the product."""

    def __init__(self, nodes: Sequence[Node], operands: Sequence[Any]) -> None:
        super().__init__(nodes, operands, self._exact)
        if len(nodes) > 1:  # a container's padding does not make it a layer
            self.owners = self.owners[bool(nodes[0].meta.get("in_container")) :] or self.owners
        self.spelling, self.freeze = str(name_of(nodes[-1])), frozen.freeze_of(operands[1])
        self._derivations: dict[Any, frozen.Derivation] = {}

    def _frozen(self, weight: Tensor, low: Any, rows: int = 0) -> Any:
        """The packed weight, or None."""
        if not self.freeze:
            return frozen.drop_if_moved(weight)
        if low not in self._derivations:
            self._derivations[low] = self.derivation(low)
        found = self._derivations[low].of(rows, weight)
        return found and found[0]

    def derivation(self, low: Any) -> frozen.Derivation:
        raise NotImplementedError

    def _multiply(self, low: Any, x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Tensor:
        """`low` is autocast's dtype, or None."""
        raise NotImplementedError

    def _exact(self, *operands: Any) -> Tensor:
        check(*operands[:3])
        return self._multiply(None, *operands)

    def under_autocast(self, *operands: Any) -> Tensor:
        given = [tensor for tensor in operands[:3] if tensor is not None]
        for tensor in given:
            check(tensor)
        if not torch.is_autocast_enabled("cpu") or any(t.dtype is torch.float64 for t in given):
            return self._exact(*operands)
        (x, weight, bias, *options), low = operands, torch.get_autocast_dtype("cpu")
        bias = None if bias is None else bias.to(low)
        return self._multiply(low, x.to(low), weight, bias, *options).to(low)


class FrozenWeightNorm(Step):
    """The operands are the direction and the scale. Only products read the result."""

    runs_anywhere = True

    def __init__(self, node: Node, direction: Node, scale: Node, dim: int) -> None:
        super().__init__([node], [direction, scale], self._look_up)
        self.owners, self._derivation = [], frozen.for_weight_norm(dim)

    def _look_up(self, direction: Tensor, scale: Tensor) -> Any:
        check(direction, scale)
        weight = self._derivation.of(0, direction, scale) if direction.is_cpu else None
        require(weight is not None)
        return weight


class Linear(_Product):
    def derivation(self, low: Any) -> frozen.Derivation:
        return frozen.for_product(self.freeze, low, self.spelling != "linear")

    def _multiply(self, low: Any, x: Tensor, weight: Tensor, bias: Any, *_: Any) -> Tensor:
        shape = x.shape
        if weight.ndim != 2 or not shape or (len(shape) != 2 and self.spelling == "addmm"):
            raise Fallback(UNFIT)
        if len(shape) > 2 and torch.is_grad_enabled():
            x = x.contiguous()  # PyTorch saves such a copy, and so lets x be edited
        rows = shape.numel() // max(shape[-1], 1)
        if not (packed := self._frozen(weight, low, rows)):
            # A few rows take less time than a cast of the weight would.
            casts = low and (torch.is_grad_enabled() or rows >= frozen.FEWEST_PACKED_ROWS)
            packed = weight.to(low) if casts else weight
            packed = packed if self.spelling == "linear" else packed.t()
        return compute("linear", (x, packed, bias, None), ())


class Conv(_Product):
    """The stride, the padding, the dilation and the groups follow."""

    @staticmethod
    def why_slower(shape: Sequence[int], dtype: Any, groups: Any, is_alone: bool) -> str | None:
        """From the weight. One that `is_alone` takes and gives images in C order."""
        if type(groups) is not int or groups < 2 or max(shape[2:], default=1) == 1:
            return None
        # Elsewhere PyTorch's kernels for halves are the slow ones.
        if dtype.itemsize == 2 and "bfloat16" not in _core.features():
            return None
        is_depthwise = shape[:2] == (groups, 1) and len(shape) < 5
        # oneDNN has channels-last kernels for whole registers of channels. A weight with groups is
        # not cut into blocks, so one with many taps does not stay in the cache.
        is_usual = shape[0] // groups % 8 == shape[1] % 8 == 0 and math.prod(shape[2:]) <= 49
        if not (is_depthwise or is_usual):
            return "PyTorch runs this kind of grouped convolution faster"
        if is_alone and len(shape) == 4:
            return "PyTorch is faster on a grouped convolution that nothing is fused with"
        return None

    def derivation(self, low: Any) -> frozen.Derivation:
        return frozen.for_convolution(self.freeze, low)

    def _multiply(self, low: Any, x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Tensor:
        rank = int(self.spelling[4]) + 2
        require(x.dim() == weight.dim() == rank and weight.numel())
        require(_core.onednn_version(), "convolutions need oneDNN")
        if rank == 3 and min(x.shape[1:]) > 1:
            x = x.contiguous()  # as PyTorch does, which also saves that copy
            require(is_dense(weight), STRIDED)
        elif rank != 4:
            require(is_dense(weight) and is_dense(x), STRIDED)
        last = rank == 4 and (is_channels_last(weight) or is_channels_last(x))
        is_alone = not (last or torch.is_grad_enabled())
        if reason := self.why_slower(weight.shape, low or weight.dtype, options[3], is_alone):
            raise Fallback(reason)
        if last:  # in these cases, PyTorch's layout depends on which kernel it chooses
            require(x.numel() > len(x) and weight.numel() > len(weight), STRIDED)
            is_grouped_pointwise = options[3] > 1 and weight.shape[2:] == (1, 1)
            require(not is_grouped_pointwise or torch.get_num_threads() > 1, STRIDED)
        if torch.is_grad_enabled() and options[1] == "same":
            x = x.clone()  # PyTorch may save a padded copy, and so let x be edited
        filters = self._frozen(weight, low) or (weight.to(low) if low else weight)
        y = compute("conv", (x, filters, bias, None), options)
        require(not last or options[3] == 1 or y.shape[2:] != (1, 1), STRIDED)
        return restrided(y, dense(y.shape, last))
