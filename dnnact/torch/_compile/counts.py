"""What became of the calls of compiled graphs."""

import threading
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dnnact.torch._ops.fallback import Record

ATTRIBUTE = "_dnnact_records"
# By the byte that a program gives for each of its frozen weights. The first is not packed.
_PRECISIONS = ("float16", None, "bfloat16", "int8")


class Call(NamedTuple):
    """Of a module, inside a program."""

    kind: str
    dtype: torch.dtype
    frozen_weight: int | None


@dataclass(eq=False)
class Tally:
    """What each run of a program, or of the rest of a graph, counts for."""

    is_program: bool = False
    calls: list[Call] = field(default_factory=list)
    # The modules' classes, with the reasons.
    fallbacks: list[tuple[str | None, str]] = field(default_factory=list)
    left_to_pytorch: Counter[str] = field(default_factory=Counter)


@dataclass
class Totals:
    graphs: int
    # By the name of the modules' class. None stands for a function that was compiled.
    modules: defaultdict[str | None, Record] = field(default_factory=lambda: defaultdict(Record))
    programs: Record = field(default_factory=Record)
    left_to_pytorch: Counter[str] = field(default_factory=Counter)


class _Runs(threading.local):
    count = 0


class Counts:
    def __init__(self) -> None:
        self.graphs = 0
        # By what a program gave for its frozen weights, or by the reason that it did not run. So a
        # run counts once, however many modules it covers.
        self.runs: defaultdict[tuple[Tally, bytes | str], int] = defaultdict(int)
        self.in_this_thread = _Runs()

    def totals(self) -> Totals:
        totals = Totals(self.graphs)
        for (tally, outcome), count in list(self.runs.items()):
            for name, times in tally.left_to_pytorch.items():
                totals.left_to_pytorch[name] += times * count
            for kind, reason in tally.fallbacks:
                totals.modules[kind].fallbacks[reason] += count
            if isinstance(outcome, str):
                totals.programs.fallbacks[outcome] += count
                for call in tally.calls:
                    totals.modules[call.kind].fallbacks[outcome] += count
            elif tally.is_program:
                totals.programs.calls["programs"] += count
                for kind, dtype, weight in tally.calls:
                    precision = None if weight is None else _PRECISIONS[outcome[weight]]
                    totals.modules[kind].calls[precision or dtype] += count
        return totals

    def __reduce__(self) -> tuple[Any, ...]:
        """A saved parameter holds nothing of dnnact's."""
        return OrderedDict, ()


def counts_on(parameter: Tensor) -> Counts:
    """Under the bare backend, models of one class share a graph, so its counts lie on a weight."""
    counts = vars(parameter).get(ATTRIBUTE)
    if type(counts) is not Counts:
        counts = vars(parameter)[ATTRIBUTE] = Counts()
    return counts
