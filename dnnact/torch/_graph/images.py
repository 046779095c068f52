"""The steps for convolutions and pooling, which hand each other channels-last images."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from dnnact import _core
from dnnact._interop.packed import PackedWeight
from dnnact.torch._direct import call_core
from dnnact.torch._graph.frozen import derived
from dnnact.torch._graph.nodes import Activation
from dnnact.torch._graph.steps import REFUSALS, Step, compute, keeps_too_much, takes


class _Relaid(NamedTuple):
    """Channels-last images that PyTorch would have in C order. Only an `ImageStep` sees one."""

    images: Tensor


def _bare(value: Any) -> Any:
    return value.images if type(value) is _Relaid else value


def _relay(images: Tensor, channels_last: bool) -> Tensor:
    axes = [*range(images.dim())]
    result: Tensor = _core.relaid(images, [0, *axes[2:], 1] if channels_last else axes)
    return result


def _as_in_pytorch(value: Any) -> Any:
    return _relay(value.images, False) if type(value) is _Relaid else value


def _in_c_order(value: Any) -> bool:
    """PyTorch chooses a layout by the strides, even those of axes of size 1."""
    if type(value) is _Relaid:
        return True
    return bool(
        value.is_contiguous()
        and value.stride(-1) == 1
        and value.stride(1) == math.prod(value.shape[2:])
    )


def _is_channels_last(value: Any) -> bool:
    return (
        type(value) is not _Relaid
        and value.is_contiguous(memory_format=torch.channels_last)
        and not value.is_contiguous()
    )


class ImageStep(Step):
    # Whether every user is another such step, which reads the result at a place in `images`.
    stays_channels_last = False
    images: tuple[int, ...] = (0,)

    def _hand_on(self, y: Tensor) -> Any:
        return _Relaid(y) if self.stays_channels_last else _relay(y, False)

    def _plain(self, values: Sequence[Any], first: Tensor | None = None) -> Any:
        return self.plain([*map(_as_in_pytorch, values)], first)


class MaxPool(ImageStep):
    """PyTorch's own, which is several times as fast on channels-last images."""

    def run(self, *values: Any) -> Any:
        x = _bare(values[0])
        if not (takes(x) and x.dim() == 4 and _in_c_order(values[0])) or torch.is_grad_enabled():
            return self._plain(values)
        return self._hand_on(
            self.plain([x if x is not values[0] else _relay(x, True), *values[1:]])
        )


def _fold(
    weight: Tensor, bias: Any, mean: Tensor, variance: Tensor, scale: Any, shift: Any, eps: float
) -> tuple[Tensor, Tensor]:
    factor = (variance.double() + eps).rsqrt() * (1 if scale is None else scale)
    offset = (-mean if bias is None else bias.double() - mean) * factor
    offset += 0 if shift is None else shift
    return call_core("mul", (weight, factor.float()), (0,)), offset.float()


class Conv(ImageStep):
    """The operands are x, the weight, the bias, the residual, and any batch norm's five."""

    images = (0, 3)

    def __init__(
        self,
        nodes: Sequence[Node],
        operands: Sequence[Any],
        activation: Activation | None,
        *,
        rank: int,
        options: Sequence[Any],
        freezes: bool,
    ) -> None:
        super().__init__(nodes, operands)
        self._name = f"conv:{activation.name}" if activation else "conv"
        self._options = tuple(options)
        self._params = (*(activation.params if activation else ()), *options)
        self._rank, self._end, self._freezes = rank, len(operands), freezes
        self._adds = operands[3] is not None

    def _folded(self, weight: Tensor, bias: Any, norm: Sequence[Any]) -> tuple[Any, Any] | None:
        """The weight and the bias that do the batch norm's work too."""
        freezes = self._freezes and not torch.is_grad_enabled()
        if not norm:
            return (freezes and derived("conv", (weight,), PackedWeight)) or weight, bias
        *statistics, eps = norm
        # A half would round the folded weight.
        if torch.is_grad_enabled() or weight.dtype is not torch.float32:
            return None
        if not takes(weight, *statistics):
            return None

        def fold(*tensors: Any, finish: Any = PackedWeight) -> Any:
            if not all(t is None or t.shape == weight.shape[:1] for t in tensors[1:]):
                return None
            scaled, offset = _fold(*tensors, eps)  # type: ignore[call-arg]
            return finish(scaled), offset

        tensors = (weight, bias, *statistics)
        # Folding in each call still costs less than a pass over the images.
        found: tuple[Any, Any] | None = (
            freezes and derived(eps, tensors, fold, statistics[:2])
        ) or fold(*tensors, finish=lambda scaled: scaled)
        return found

    def _compute(self, values: Sequence[Any]) -> tuple[Any, bool] | None:
        """The result, and whether it is the whole step's or only the convolution's."""
        given, weight, bias, addend = values[:4]
        x, residual = _bare(given), _bare(addend)
        if not (takes(x, weight, bias) and x.dim() == weight.dim() == self._rank):
            return None
        is_usual = _in_c_order(given) and _in_c_order(weight)
        if not (is_usual or _is_channels_last(given)):
            return None
        trains = torch.is_grad_enabled()
        if trains and (x is not given or residual is not addend):
            return None
        folded = self._folded(weight, bias, values[4 : self._end])
        if self._name != "conv" and keeps_too_much(x, weight):
            folded = None
        if self._adds:
            # Beside an activation, autograd would keep the residual, which PyTorch lets change.
            fits = (
                residual is not None
                and not trains
                and takes(x, residual)
                and residual.dim() == self._rank
            )
            if not (fits and (_in_c_order if is_usual else _is_channels_last)(addend)):
                folded = None
        stays = self.stays_channels_last and is_usual and folded is not None and not trains
        relays = stays or x is not given
        if stays and x is given:
            x = _relay(x, True)
        if folded is not None:
            try:
                y = compute(self._name, (x, *folded, residual), self._params)
                return self._hand_on(y) if relays else y, True
            except ValueError:  # a residual that is broadcast
                pass
        y = compute("conv", (x, weight, bias, None), self._options)
        return _relay(y, False) if relays else y, False

    def run(self, *values: Any) -> Any:
        try:
            found = self._compute(values)
        except REFUSALS:
            found = None
        if found is None:
            return self._plain(values)
        return found[0] if found[1] else self._plain(values, found[0])
