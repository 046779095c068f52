"""The steps for convolutions and pooling, which hand each other channels-last images."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from dnnact import _core
from dnnact._interop.packed import PackedWeight
from dnnact.torch._lowering.frozen import derived, drop_if_moved, freeze_of
from dnnact.torch._lowering.nodes import Activation, name_of
from dnnact.torch._lowering.steps import Step
from dnnact.torch._ops.fallback import STRIDED, Fallback, check, compute, require
from dnnact.torch._ops.strides import dense, is_channels_last, is_dense, relaid, restrided


class _Relaid(NamedTuple):
    """Channels-last images that PyTorch would have in C order. Only an `ImageStep` sees one."""

    images: Tensor


def _bare(value: Any) -> Any:
    return value.images if type(value) is _Relaid else value


def _in_c_order(images: Tensor) -> Tensor:
    return restrided(images, dense(images.shape))


class ImageStep(Step):
    # Whether every user is another such step, which reads the result at a place in `images`.
    stays_channels_last = False
    images: tuple[int, ...] = (0,)

    def _hand_on(self, y: Tensor) -> Any:
        return _Relaid(y) if self.stays_channels_last else _in_c_order(y)

    def plain(self, *values: Any, first: Tensor | None = None) -> Any:
        given = [_in_c_order(v.images) if type(v) is _Relaid else v for v in values]
        return super().plain(*given, first=first)


class MaxPool(ImageStep):
    """PyTorch's own, which is several times as fast on channels-last images."""

    def __init__(self, node: Node) -> None:
        super().__init__([node], node.args, self._pool)
        self.owners, self._count = [], len(self.operands)

    def _pool(self, given: Any, *others: Any) -> Any:
        check(x := _bare(given))
        require(x.dim() == 4 and (x is not given or is_dense(x)))
        images = x if x is not given else relaid(x, dense(x.shape, True))
        return self._hand_on(Step.plain(self, images, *others))


def _fold(eps: float, finish: Any, weight: Tensor, *vectors: Any) -> tuple[Any, Tensor]:
    """The weight and the bias that do a batch norm's work too."""
    bias, mean, variance, scale, shift = vectors
    require(mean is not None and variance is not None)
    require(all(vector is None or vector.shape == weight.shape[:1] for vector in vectors))
    factor = (variance.double() + eps).rsqrt() * (1 if scale is None else scale)
    offset = (-mean if bias is None else bias.double() - mean) * factor
    offset += 0 if shift is None else shift
    return finish(compute("mul", (weight, factor.float()), (0,))), offset.float()


class Conv(ImageStep):
    """The operands are x, the weight, the bias, the residual, and any batch norm's five."""

    images = (0, 3)

    def __init__(
        self,
        nodes: Sequence[Node],
        operands: Sequence[Any],
        activation: Activation | None,
        options: Sequence[Any],
    ) -> None:
        super().__init__(nodes, operands, self._convolve)
        self._name = f"conv:{activation.name}" if activation else "conv"
        self._options = tuple(options)
        self._params = (*(activation.params if activation else ()), *options)
        self._rank, self._adds = int(str(name_of(nodes[0]))[4]) + 2, operands[3] is not None
        self.freezes = bool(freeze_of(*operands[1:3], *operands[4:8]))

    def _folded(self, weight: Tensor, bias: Any, *norm: Any) -> Any:
        if not norm:
            return (self.freezes and derived("conv", (weight,), PackedWeight)) or weight, bias
        require(weight.dtype is torch.float32, "a half would round the folded weight")
        tensors, eps = (weight, bias, *norm[:4]), norm[4]
        check(*tensors)
        folded = self.freezes and derived((id(norm[0]), eps), tensors, _fold, eps, PackedWeight)
        # Folding in each call still costs less than a pass over the images.
        return folded or _fold(eps, lambda w: w, *tensors)

    def _convolve(self, given: Any, weight: Tensor, bias: Any, addend: Any, *norm: Any) -> Any:
        x, residual = _bare(given), _bare(addend)
        check(x, weight, bias)
        require(x.dim() == weight.dim() == self._rank and weight.numel())
        require(_core.onednn_version(), "convolutions need oneDNN")
        drop_if_moved(weight)
        if self._rank != 4:
            require(is_dense(weight) and (x is not given or is_dense(x)), STRIDED)
        last = self._rank == 4 and (
            is_channels_last(weight) or (x is given and is_channels_last(x))
        )
        if last:  # in these cases, PyTorch's layout depends on which kernel it chooses
            require(x.numel() > len(x) and weight.numel() > len(weight), STRIDED)
            is_grouped_pointwise = self._options[3] > 1 and weight.shape[2:] == (1, 1)
            require(not is_grouped_pointwise or torch.get_num_threads() > 1, STRIDED)
        if torch.is_grad_enabled() and self._options[1] == "same":
            x = x.clone()  # PyTorch may save a padded copy, and so let x be edited
        elif x is given and self.stays_channels_last and not last:
            x = relaid(x, dense(x.shape, True))
        try:
            if self._adds:
                check(residual, x)
                require(residual.dim() == self._rank)
                is_usual = is_dense(addend, last) if residual is addend else not last
                require(is_usual, STRIDED)
            y = compute(self._name, (x, *self._folded(weight, bias, *norm), residual), self._params)
            # Later operations take images that are in both layouts for C-ordered ones.
            require(not last or len(self.nodes) == 1 or 1 < y.size(1) < y[:1].numel(), STRIDED)
        except Fallback as unfused:
            y = compute("conv", (x, weight, bias, None), self._options)
            raise Fallback(*unfused.args, restrided(y, dense(y.shape, last))) from None
        return restrided(y, dense(y.shape, True)) if last else self._hand_on(y)
