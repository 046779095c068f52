"""What one process has to say of a cache, as JSON that is cheap to write every second."""

import json
import time
from collections import Counter
from typing import Any

from dnnact._cache.cache import Cache
from dnnact._cache.inheritance import inherited
from dnnact._cache.manifest import key_of
from dnnact._cache.snapshots import (
    BY_CAUSE,
    CACHE_COUNTS,
    POOL_COUNTS,
    USAGE,
    Figures,
    add_counts,
    call_of,
    figures_of,
)

STEP_SECONDS = 5
STEPS = 60
PLOTTED = ("hits", "misses", "run_seconds", "build_seconds")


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
        figures |= {name: Counter(now[name]) - Counter(then[name]) for name in BY_CAUSE}
    return figures


class Journal:
    def __init__(self, cache: Cache) -> None:
        self.plans = cache._plans
        self._inherited, self._inherited_usage = inherited(self.plans)
        self._last = figures_of(self.plans)
        # Unlike the cache's own counts, these outlast `clear`.
        self._totals = add_counts([_since(self._last, self._inherited)])
        self._history: dict[int, list[float]] = {}
        # By serial number: what never changes of an entry, its usage, and the text of both.
        self._entries: dict[int, tuple[str, Any, str]] = {}

    def calls(self) -> tuple[int, ...]:
        counters = self.plans.counters()
        return counters["clears"], counters["hits"], counters["misses"]

    def _record_change(self, figures: Figures) -> None:
        step, change = current_step(), _since(figures, self._last)
        sums = self._history.get(step, [0] * len(PLOTTED))
        self._history[step] = [old + change[name] for old, name in zip(sums, PLOTTED, strict=True)]
        self._history = {s: sums for s, sums in self._history.items() if s > step - STEPS}
        self._totals, self._last = add_counts([self._totals, change]), figures

    def _entry_texts(self) -> list[str]:
        known, self._entries = self._entries, {}
        for row in self.plans.entries(max(known, default=0)):
            serial, usage = row[1], row[2:]
            entry = known.get(serial)
            if entry is None or entry[1] != usage:
                call = entry[0] if entry else json.dumps(call_of(row[0]) | {"key": key_of(row[0])})
                own = usage
                if before := self._inherited_usage.get(serial):
                    own = tuple(now - then for now, then in zip(usage, before, strict=True))
                hits, calls, running, reordering = own
                text = f"[{call},{hits},{calls},{int(running * 1e9)}e-9,{int(reordering * 1e9)}e-9]"
                entry = call, usage, text
            self._entries[serial] = entry
        return [entry[2] for entry in self._entries.values()]

    def text(self) -> str:
        figures = figures_of(self.plans)
        self._record_change(figures)
        own = _since(figures, self._inherited)
        head = json.dumps({"figures": own, "totals": self._totals, "history": self._history})
        return f'{head[:-1]}, "entries": [{",".join(self._entry_texts())}]}}'


def entries_in(journal: Figures) -> list[Figures]:
    """Of a parsed `text`."""
    return [call | dict(zip(USAGE, usage, strict=True)) for call, *usage in journal["entries"]]
