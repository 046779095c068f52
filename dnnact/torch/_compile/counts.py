"""What became of the calls of compiled graphs."""

import threading
from collections import Counter, OrderedDict, defaultdict
from typing import Any

from torch import Tensor

from dnnact.torch._ops.fallback import Record

ATTRIBUTE = "_dnnact_records"


class _Runs(threading.local):
    count = 0


class Counts:
    def __init__(self) -> None:
        self.graphs = 0
        # By the name of the modules' class. None stands for a function that was compiled.
        self.modules: defaultdict[str | None, Record] = defaultdict(Record)
        self.programs = Record()
        self.left_to_pytorch: Counter[str] = Counter()
        self._runs = _Runs()

    def note_run(self) -> None:
        self._runs.count += 1

    def runs_in_this_thread(self) -> int:
        return self._runs.count

    def __reduce__(self) -> tuple[Any, ...]:
        """A saved parameter holds nothing of dnnact's."""
        return OrderedDict, ()


def counts_on(parameter: Tensor) -> Counts:
    """Under the bare backend, models of one class share a graph, so its counts lie on a weight."""
    counts = vars(parameter).get(ATTRIBUTE)
    if type(counts) is not Counts:
        counts = vars(parameter)[ATTRIBUTE] = Counts()
    return counts
