"""The graph that the passes work on. Most of its nodes are the core's instructions already."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import sympy
import torch

from dnnact.torch._ops.frozen import Freeze

# A number that may depend on the sizes of the inputs.
Size: TypeAlias = int | sympy.Expr
Number: TypeAlias = float | Size
Sizes: TypeAlias = Sequence[Size]


class Unsupported(Exception):
    """A program cannot do this. The argument says what."""


class Owner(NamedTuple):
    """The innermost module that a node of the graph ran in."""

    call: str  # differs for each call of a module
    path: str
    kind: str
    is_container: bool


class Source(NamedTuple):
    """What a program is given. `key` is its maker's name for it."""

    key: Any
    # Whether it is an input of the whole graph, so that what is made from it can be kept.
    is_lasting: bool = False
    freeze: Freeze = False


@dataclass(eq=False)
class Value:
    """A tensor, and the instruction that makes it.

    docs/model-files.md lists the kinds and their operands. A `source`, a `scale_channels` and a
    `packed` exist only here.
    """

    kind: str
    # Values, sizes, numbers, names and None, and tuples of those.
    operands: tuple[Any, ...]
    shape: tuple[Size, ...]
    dtype: torch.dtype
    # Where the module computed it. Keeping that order keeps no tensor alive for longer.
    position: int = 0
    # The layers whose products or attention it computes.
    owners: tuple[Owner, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return all(type(size) is int for size in self.shape)

    @property
    def operation(self) -> str | None:
        """The name of the operation that it calls."""
        return self.operands[0] if self.kind in ("call", "conv") else None

    @property
    def inputs(self) -> tuple[Any, ...]:
        """Of a call."""
        inputs: tuple[Any, ...] = self.operands[1]
        return inputs

    @property
    def parameters(self) -> tuple[Any, ...]:
        """Of a call."""
        parameters: tuple[Any, ...] = self.operands[2]
        return parameters

    def reads(self) -> Iterator["Value"]:
        for operand in self.operands:
            for item in operand if type(operand) is tuple else (operand,):
                if type(item) is Value:
                    yield item

    def become(self, other: "Value") -> None:
        """Its readers get the other's result, which must have its shape and dtype."""
        assert other.dtype == self.dtype and other.rank == self.rank
        self.kind, self.operands = other.kind, other.operands
        self.owners = other.owners or self.owners


def in_order(results: Iterable[Value], leaves: Container[Value] = ()) -> list[Value]:
    """All that the results need, each after what it reads. What `leaves` read is not needed."""

    def reads(value: Value) -> Iterable[Value]:
        return () if value in leaves else value.reads()

    needed = dict.fromkeys(results)
    pending = list(needed)
    while pending:
        for read in reads(pending.pop()):
            if read not in needed:
                needed[read] = None
                pending.append(read)
    ordered: dict[Value, None] = {}
    for value in sorted(needed, key=lambda own: own.position):
        pending = [value]
        while pending:
            if missing := [read for read in reads(pending[-1]) if read not in ordered]:
                pending += reversed(missing)
            else:
                ordered[pending.pop()] = None
    return list(ordered)


def count_readers(values: Iterable[Value], results: Iterable[Value]) -> Counter[Value]:
    """Being a result counts too."""
    return Counter(read for value in values for read in value.reads()) + Counter(results)


def plain(number: Any) -> Any:
    """One of PyTorch's symbolic numbers as an expression, and as Python's if it is constant."""
    if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        number = number.node.expr
    if isinstance(number, sympy.Basic):
        if number.is_Integer:
            return int(number)
        if number.is_Float:
            return float(number)
        if number in (sympy.true, sympy.false):
            return bool(number)
    return number
