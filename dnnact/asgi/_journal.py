"""What one process has to say of a cache, in a form that is cheap to write every second.

An entry's description never changes, so it is one line of text, made once. Its usage goes with the
figures. So a reader can add up, filter and sort 100,000 entries without parsing their lines.
"""

import json
import time
from collections import Counter
from collections.abc import Sequence

from dnnact._cache import words
from dnnact._cache.cache import Cache
from dnnact._cache.inheritance import inherited
from dnnact._cache.manifest import key_of
from dnnact._cache.snapshots import (
    CACHE_COUNTS,
    COUNTS_FORM,
    FIGURES_FORM,
    POOL_COUNTS,
    TABLES,
    Figures,
    add_counts,
    call_of,
    figures_of,
)
from dnnact._cache.validation import Table

STEP_SECONDS = 5
STEPS = 60
PLOTTED = ("hits", "misses", "run_seconds", "build_seconds")
# Each is a list with an item for each entry. Times are in nanoseconds, which are quicker to write.
COLUMNS = ("hits", "calls", "run_seconds", "reorder_seconds", "build_seconds")
JOURNAL_FORM = {
    "figures": FIGURES_FORM,
    "totals": COUNTS_FORM,
    "history": Table([float]),
    "usage": dict.fromkeys(COLUMNS, list),
}


def current_step() -> int:
    """By the wall clock, on which all workers agree."""
    return int(time.time() / STEP_SECONDS)


def _since(now: Figures, then: Figures) -> Figures:
    """Counters that have been cleared since then start from nothing."""
    figures = dict(now)
    if now["pool_clears"] == then.get("pool_clears"):
        figures |= {name: now[name] - then[name] for name in POOL_COUNTS}
    if now["clears"] == then.get("clears"):
        figures |= {name: now[name] - then[name] for name in CACHE_COUNTS}
        figures |= {name: Counter(now[name]) - Counter(then[name]) for name in TABLES}
    return figures


class Journal:
    def __init__(self, cache: Cache) -> None:
        self.plans = cache._plans
        self._inherited, self._inherited_usage = inherited(self.plans)
        self._last = figures_of(self.plans)
        # Unlike the cache's own counts, these outlast `clear`.
        self._totals = add_counts([_since(self._last, self._inherited)])
        self._history: dict[int, list[float]] = {}
        # By serial number: an entry's line, and the nanoseconds that it took to build.
        self._entries: dict[int, tuple[str, int]] = {}

    def calls(self) -> tuple[int, ...]:
        counters = self.plans.counters()
        return counters["clears"], counters["hits"], counters["misses"]

    def _record_change(self, figures: Figures) -> None:
        step, change = current_step(), _since(figures, self._last)
        sums = self._history.get(step, [0] * len(PLOTTED))
        self._history[step] = [old + change[name] for old, name in zip(sums, PLOTTED, strict=True)]
        self._history = {s: sums for s, sums in self._history.items() if s > step - STEPS}
        self._totals, self._last = add_counts([self._totals, change]), figures

    def _usage(self) -> dict[str, list[int]]:
        known, self._entries = self._entries, {}
        usage: dict[str, list[int]] = {name: [] for name in COLUMNS}
        hits, calls, running, reordering, building = usage.values()
        for row in self.plans.entries(max(known, default=0)):
            description, serial = row[:2]
            own: Sequence[float] = row[2:]
            if (entry := known.get(serial)) is None:
                call = call_of(description) | {"key": key_of(description), "hits": 0}
                del call["build_seconds"]  # which differs between workers
                nanoseconds = int(description["build_seconds"] * 1e9)
                entry = f"{json.dumps(words.entry(call))}\t{json.dumps(call)}", nanoseconds
            self._entries[serial] = entry
            if before := self._inherited_usage.get(serial):
                own = [now - then for now, then in zip(own, before, strict=True)]
            hits.append(int(own[0]))
            calls.append(int(own[1]))
            running.append(int(own[2] * 1e9))
            reordering.append(int(own[3] * 1e9))
            building.append(entry[1])
        return usage

    def write(self) -> tuple[Figures, list[str]]:
        """What is for `json.dumps`, and the entries' lines, the most recent first."""
        figures = figures_of(self.plans)
        self._record_change(figures)
        own = _since(figures, self._inherited)
        head = {"figures": own, "totals": self._totals, "history": self._history}
        return head | {"usage": self._usage()}, [line for line, _ in self._entries.values()]
