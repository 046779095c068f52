"""The steps for matrix products and convolutions."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.fx import Node

from dnnact.torch._lowering.nodes import freeze_of, name_of
from dnnact.torch._lowering.steps import Step
from dnnact.torch._ops import frozen, products
from dnnact.torch._ops.fallback import Outcome, check, require


class _Product(Step):
    """The operands begin with x, the weight and the bias. The last node is the product."""

    runs_anywhere = True

    def __init__(self, nodes: Sequence[Node], operands: Sequence[Any]) -> None:
        super().__init__(nodes, operands, self._multiply)
        if len(nodes) > 1:  # a container's padding does not make it a layer
            self.owners = self.owners[bool(nodes[0].meta.get("in_container")) :] or self.owners
        self.spelling, self.freeze = str(name_of(nodes[-1])), freeze_of(operands[1])

    def _multiply(self, x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Outcome:
        raise NotImplementedError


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
    def _multiply(self, x: Tensor, weight: Tensor, bias: Any, *_: Any) -> Outcome:
        check(x)
        require(self.spelling != "addmm" or x.dim() == 2)
        return products.linear(x, weight, bias, self.freeze, self.spelling != "linear")


class Conv(_Product):
    """The stride, the padding, the dilation and the groups follow."""

    def _multiply(self, x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Outcome:
        rank = int(self.spelling[4]) + 2
        return products.conv(x, weight, bias, rank, products.ConvOptions(*options), self.freeze)
