"""What a program asks of its inputs' sizes, each with the message for when that fails."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import sympy

from dnnact.torch._export.axes import Axis, Freedom
from dnnact.torch._export.trace import Trace

_LOWER_BOUNDS = (sympy.Gt, sympy.Ge, sympy.Ne)
_COMPARISONS = {
    sympy.Eq: "equal to",
    sympy.Ne: "other than",
    sympy.Lt: "less than",
    sympy.Le: "at most",
    sympy.Gt: "more than",
    sympy.Ge: "at least",
}


def _readable(condition: Any) -> Any:
    """Only for a message. A slice of a table of positions hides its limit inside a `Min`."""
    for least in condition.atoms(sympy.Function, sympy.core.function.Application):
        if type(least).__name__ != "Min" or len(condition.free_symbols) != 1:
            continue
        (size,), limit = condition.free_symbols, least.args[0]
        if limit.is_Integer and condition.subs(size, limit) and not condition.subs(size, limit + 1):
            return sympy.Le(size, limit)
    return condition.canonical if type(condition) in _COMPARISONS else condition


class Requirements:
    def __init__(self, trace: Trace, names: list[str], free: Mapping[Axis, Freedom]) -> None:
        self._trace, self._names, self._free = trace, names, free
        # The first axis that has each symbol as its size.
        self.axes: dict[sympy.Symbol, Axis] = {}
        for i, shape in enumerate(trace.sizes):
            for axis, size in enumerate(shape):
                if isinstance(size, sympy.Symbol):
                    self.axes.setdefault(size, (i, axis))

    def name_of(self, axis: Axis) -> str:
        return f"axis {axis[1]} of {self._names[axis[0]]}"

    def spelt(self, formula: Any) -> str:
        names = {s.name: f"{self._names[i]}.shape[{axis}]" for s, (i, axis) in self.axes.items()}
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(formula))

    def conditions(self) -> Iterator[tuple[Any, str]]:
        """Lower bounds come last, since another program may take what only they refuse."""
        found = dict.fromkeys((*self._trace.conditions, *self._asked()))
        readable = {own: _readable(own) for own in found if own is not sympy.true}
        for own in sorted(readable, key=lambda own: isinstance(readable[own], _LOWER_BOUNDS)):
            yield own, self._message(readable[own])

    def _asked(self) -> Iterator[Any]:
        """By `dynamic_shapes`."""
        named: dict[str, Any] = {}
        for (i, axis), freedom in self._free.items():
            size = sympy.sympify(self._trace.sizes[i][axis])
            yield sympy.Ge(size, freedom.least)
            if freedom.most:
                yield sympy.Le(size, freedom.most)
            if freedom.name:
                yield sympy.Eq(size, named.setdefault(freedom.name, size))

    def _message(self, condition: Any) -> str:
        words = _COMPARISONS.get(type(condition))
        if words and condition.lhs in self.axes:
            axis = self.name_of(self.axes[condition.lhs])
            return f"{axis} must be {words} {self.spelt(condition.rhs)}"
        axes = " and ".join(self.name_of(own) for s, own in self.axes.items() if condition.has(s))
        rule = f"{condition.lhs} {condition.rel_op} {condition.rhs}" if words else condition
        return f"{axes} must be such that {self.spelt(rule)}"
