"""Writes values, and the arithmetic on their sizes, as the core's instructions."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import sympy
import torch

from dnnact.torch._lowering.values import Sizes, Unsupported, Value, in_order, plain
from dnnact.torch._ops.dtypes import dtype_name

# By the names of sympy's and PyTorch's classes. With more than two operands, they are folded.
_FUNCTIONS = {
    "Add": "add",
    "Mul": "mul",
    "Max": "maximum",
    "Min": "minimum",
    "Abs": "abs",
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "floor_divide"),
    **dict.fromkeys(("Mod", "PythonMod"), "remainder"),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), "div"),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), "pow"),
    **dict.fromkeys(("floor", "FloorToInt"), "floor"),
    **dict.fromkeys(("ceiling", "CeilToInt"), "ceil"),
    **dict.fromkeys(("TruncToInt", "TruncToFloat"), "trunc"),
    "RoundToInt": "round",
    "ToFloat": "cast",
    "Identity": "cast",
    **{f"OpaqueUnaryFn_{name}": name for name in ("sqrt", "log", "log2", "sin", "cos")},
    "Equality": "eq",
    "Unequality": "ne",
    "StrictLessThan": "lt",
    "LessThan": "le",
    "And": "and",
    "Or": "or",
}
_MIRRORED = {"StrictGreaterThan": "lt", "GreaterThan": "le"}


class Assembly:
    """`find_symbol` and `find_leaf` add what they need, and give a reference to its value.

    The second is asked about every value, and gives None for those that the program computes.
    """

    def __init__(
        self,
        find_leaf: Callable[["Assembly", Value], str | None],
        find_symbol: Callable[["Assembly", sympy.Symbol], str] | None = None,
    ) -> None:
        self.instructions: list[list[Any]] = []
        self._find_leaf, self._find_symbol = find_leaf, find_symbol
        self._references: dict[Any, str] = {}

    def add(self, kind: str, *operands: Any) -> str:
        self.instructions.append([kind, *map(self._operand, operands)])
        return f"%{len(self.instructions) - 1}"

    def require(self, condition: Any, message: str) -> None:
        if plain(condition) is not True:
            self.add("require", condition, message)

    def add_results(
        self,
        results: Sequence[Value],
        strides: Iterable[Sizes | None],
        leaves: Iterable[Value] = (),
    ) -> None:
        """`leaves` are the values whose operands need not be computed."""
        for value in in_order(results, set(leaves)):
            if value not in self._references:
                found = self._find_leaf(self, value)
                self._references[value] = found or self.add(value.kind, *value.operands)
        for result, own in zip(results, strides, strict=True):
            self.add("output", result, own)

    def _operand(self, operand: Any) -> Any:
        operand = plain(operand)
        if isinstance(operand, Value):
            return self._references[operand]
        if isinstance(operand, list | tuple):
            return list(map(self._operand, operand))
        if isinstance(operand, sympy.Basic):
            if operand not in self._references:
                self._references[operand] = self._evaluate(operand)
            return self._references[operand]
        if isinstance(operand, torch.dtype):
            return dtype_name(operand)
        return int(operand) if isinstance(operand, bool) else operand

    def _evaluate(self, formula: Any) -> str:
        name, operands = type(formula).__name__, formula.args
        is_whole = formula.is_integer or (formula.is_Boolean or formula.is_Relational)
        dtype = "int64" if is_whole else "float64"
        if formula.is_Symbol and self._find_symbol:
            return self._find_symbol(self, formula)
        if formula.is_Rational:
            return self.add("compute", "div", [formula.p, formula.q], dtype)
        if name == "Not":
            return self.add("compute", "eq", [operands[0], 0], dtype)
        if name in _MIRRORED:
            return self.add("compute", _MIRRORED[name], operands[::-1], dtype)
        if name == "Pow" and not is_whole:
            operands = self.add("compute", "cast", operands[:1], dtype), operands[1]
        if name not in _FUNCTIONS:
            raise Unsupported(f"with the size {formula}")
        if len(operands) == 1:
            return self.add("compute", _FUNCTIONS[name], operands, dtype)
        # A whole number may be a product with a fraction in it, such as s / 2 for an even s.
        has_fraction = any(getattr(own, "is_integer", True) is False for own in operands)
        between = "float64" if has_fraction and name in ("Add", "Mul") else dtype
        found: str = functools.reduce(
            lambda a, b: self.add("compute", _FUNCTIONS[name], [a, b], between), operands
        )
        return found if between == dtype else self.add("compute", "round", [found], dtype)


class Recipe(NamedTuple):
    """A program that computes some lasting values from its sources alone."""

    instructions: list[list[Any]]
    sources: list[Value]


def recipe_of(results: Sequence[Value]) -> Recipe:
    """Its first source is a frozen weight, if it has any."""
    sources = [value for value in in_order(results) if value.kind == "source"]
    sources.sort(key=lambda value: not value.operands[0].freeze)

    def find_source(assembly: Assembly, value: Value) -> str | None:
        return assembly.add("argument", sources.index(value)) if value.kind == "source" else None

    assembly = Assembly(find_source)
    assembly.add_results(results, [None] * len(results))
    return Recipe(assembly.instructions, sources)
