"""Calls that stand for groups of nodes. Each looks at the tensors that it is given, and runs its
nodes as they were if dnnact would not do just what they do."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from dnnact.torch._autograd import record_forward
from dnnact.torch._direct import call_core
from dnnact.torch._private import PLAIN_TYPES, is_intercepted

# The core says why it refuses a call, and PyTorch then says it in the words that users know.
REFUSALS = (TypeError, ValueError, RuntimeError)
_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def takes(x: Any, *others: Any) -> bool:
    """Whether they are plain tensors of one dtype, on which nothing else has a say."""
    if type(x) not in PLAIN_TYPES or not x.is_cpu or (dtype := x.dtype) not in _FLOATS:
        return False
    for other in others:
        if other is not None and (type(other) not in PLAIN_TYPES or other.dtype is not dtype):
            return False
    return not is_intercepted()


def keeps_too_much(x: Tensor, weight: Tensor) -> bool:
    """With an activation autograd would keep x, which PyTorch frees beside an untrained weight."""
    return torch.is_grad_enabled() and x.requires_grad and not weight.requires_grad


def compute(name: str, inputs: tuple[Any, ...], params: tuple[Any, ...]) -> Tensor:
    if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs):
        return record_forward(name, inputs, params, None)
    return call_core(name, inputs, params)


class Step:
    """`run` takes the operands, and then whatever else the nodes read."""

    run: Callable[..., Any]

    def __init__(self, nodes: Sequence[Node], operands: Sequence[Any]) -> None:
        self.nodes = nodes
        self._calls = [(node, node.op, node.target, node.args, node.kwargs) for node in nodes]
        read = {source: None for node in nodes for source in node.all_input_nodes}
        named = [operand for operand in operands if isinstance(operand, Node)]
        self.operands = (*operands, *(n for n in read if n not in nodes and n not in named))

    def plain(self, values: Sequence[Any], first: Tensor | None = None) -> Any:
        """`first` is the first node's result, where that is known."""
        pairs = zip(self.operands, values, strict=True)
        known = {operand: value for operand, value in pairs if isinstance(operand, Node)}
        if first is not None:
            known[self.nodes[0]] = first
        for node, op, target, args, kwargs in self._calls[first is not None :]:
            args, kwargs = map_arg((args, kwargs), known.__getitem__)
            if op == "call_method":
                target, args = getattr(args[0], str(target)), args[1:]
            known[node] = target(*args, **kwargs)  # type: ignore[operator]
        return known[self.nodes[-1]]


class Single(Step):
    """One operation on contiguous tensors. The operands are its inputs, and then its parameters."""

    def __init__(
        self, nodes: Sequence[Node], name: str, inputs: Sequence[Any], params: Sequence[Any]
    ) -> None:
        super().__init__(nodes, [*inputs, *params])
        self._name, self._count, self._end = name, len(inputs), len(inputs) + len(params)

    def fits(self, values: Sequence[Any]) -> bool:
        return True

    def run(self, *values: Any) -> Any:
        inputs = values[: self._count]
        try:
            if takes(*inputs) and inputs[0].is_contiguous() and self.fits(values):
                return compute(self._name, inputs, values[self._count : self._end])
        except REFUSALS:
            pass
        return self.plain(values)


class Gate(Single):
    def fits(self, values: Sequence[Any]) -> bool:
        return bool(values[0].shape == values[1].shape and values[1].is_contiguous())


class Norm(Single):
    """Over the last axis, whose size is `shape`."""

    def __init__(
        self, nodes: Sequence[Node], name: str, inputs: Sequence[Any], eps: Any, shape: Any
    ) -> None:
        super().__init__(nodes, name, inputs, [eps, shape])
        self._end -= 1

    def fits(self, values: Sequence[Any]) -> bool:
        shape = values[self._end]
        return len(shape) == 1 and shape[0] == values[0].size(-1)


class WrittenNorm(Single):
    """`dtype` is what its casts end in: None, a dtype, or a tensor that has it."""

    def __init__(
        self, nodes: Sequence[Node], name: str, inputs: Sequence[Any], eps: Any, dtype: Any
    ) -> None:
        super().__init__(nodes, name, inputs, [eps, dtype])
        self._end -= 1

    def fits(self, values: Sequence[Any]) -> bool:
        eps, dtype = values[self._count], values[self._end]
        if isinstance(eps, Tensor):
            return False
        return dtype is None or getattr(dtype, "dtype", dtype) is values[0].dtype
