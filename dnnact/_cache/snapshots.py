"""A cache's figures as plain values, and sums of them over processes."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from dnnact import _core
from dnnact._cache.advice import advise
from dnnact._cache.records import CacheEntry
from dnnact._cache.validation import Optional, Table
from dnnact._ops.saved import count_saved

if TYPE_CHECKING:
    from dnnact._core import Description, _Usage

Figures: TypeAlias = dict[str, Any]

# These only grow, until they are cleared.
CACHE_COUNTS = (
    *("hits", "misses", "evictions", "backward_hits", "build_seconds", "run_seconds"),
    *("saved_seconds", "stall_seconds", "reorder_seconds", "refetch_seconds"),
)
POOL_COUNTS = ("pool_hits", "pool_misses")
_BY_CAUSE = ("misses_by_cause", "build_seconds_by_cause")
TABLES = (*_BY_CAUSE, "calls_by_operation", "run_seconds_by_operation")
_WASTE = ("stall_seconds", "reorder_seconds", "refetch_seconds")
_USAGE = ("hits", "calls", "run_seconds", "reorder_seconds")
# These describe a process as it is now.
_HELD = ("maxsize", "currsize", "saved_inputs", "plan_bytes", "packed_bytes", "pool_bytes")
_SETTINGS = ("size_needed", "cache_bytes_needed", "pool_bytes_needed", "threads")
_USUAL_SIZE, _USUAL_BYTES = 1024, 512 * 2**20


def _form(numbers: Sequence[str], tables: Sequence[str] = ()) -> dict[str, Any]:
    kinds = {name: float if "seconds" in name else int for name in (*numbers, *tables)}
    return kinds | {name: Table(kinds[name]) for name in tables}


# For `validation.check`.
COUNTS_FORM = _form((*CACHE_COUNTS, *POOL_COUNTS), TABLES)
FIGURES_FORM = COUNTS_FORM | _form((*_HELD, *_SETTINGS))
FIGURES_FORM |= {"is_default": bool, "waste": _form(_WASTE, _BY_CAUSE)}
ENTRY_FORM = _form(_USAGE) | dict.fromkeys(
    ("op", "dtype", "backend", "implementation", "reason"), str
)
ENTRY_FORM |= {
    "params": dict,
    "shapes": [[int]],
    "orders": Optional([[int]]),
    "dtypes": Optional([str]),
}
SNAPSHOT_FORM = _form((*CACHE_COUNTS, *POOL_COUNTS, *_HELD), _BY_CAUSE) | {
    "hit_rate": float,
    "advice": [str],
    "entries": [ENTRY_FORM],
    "operations": Optional(Table(_form(("calls", "run_seconds")))),
}


def for_json(params: dict[str, Any]) -> dict[str, Any]:
    """JSON has no literal for an infinity."""
    return {k: str(v) if v in (math.inf, -math.inf) else v for k, v in params.items()}


def figures_of(plans: _core.PlanCache) -> Figures:
    """All but the entries. A `..._needed` is 0 where the present limit will do."""
    figures = plans.counters() | _core.pool_counters()
    limit, size = figures.pop("byte_limit"), figures["maxsize"]
    needed = figures["size_needed"] if size else _USUAL_SIZE
    lacks_bytes = figures.pop("lacks_bytes")
    return figures | {
        "size_needed": needed if needed > size else 0,
        "cache_bytes_needed": 2 * limit * lacks_bytes if limit else _USUAL_BYTES,
        "saved_inputs": count_saved(plans),
        "threads": _core.usable_threads(),
        "is_default": plans is _core.process_cache,
    }


def call_of(description: "Description") -> Figures:
    """`orders` has each input's axes from slowest to fastest, or none for a packed one."""
    entry = CacheEntry._of(description)
    inputs = [given for given in description["inputs"] if given is not None]
    return entry._asdict() | {
        "params": for_json(entry.params),
        "dtypes": [dtype for dtype, _, _ in inputs],
        "orders": [() if isinstance(order, str) else order for _, _, order in inputs],
    }


def entry_of(usage: "_Usage") -> Figures:
    return call_of(usage[0]) | dict(zip(_USAGE, usage[2:], strict=True))


def _add(parts: Sequence[Figures], numbers: Sequence[str], tables: Sequence[str]) -> Figures:
    total: Figures = {}
    for name in numbers:
        values = [part[name] for part in parts]
        # In whole nanoseconds, or another order of the parts could make a counter fall.
        is_time = name.endswith("seconds")
        total[name] = sum(round(v * 1e9) for v in values) / 1e9 if is_time else sum(values)
    for name in tables:
        table: Counter[str] = Counter()
        for part in parts:
            table.update(part[name])
        total[name] = dict(table.most_common())
    return total


def add_counts(parts: Sequence[Figures]) -> Figures:
    return _add(parts, (*CACHE_COUNTS, *POOL_COUNTS), TABLES)


def snapshot_of(
    counted: Sequence[Figures], present: Sequence[Figures], entries: list[Figures]
) -> Figures:
    """With the counts of the `counted` processes, and all else of the `present` ones."""
    snapshot = add_counts(counted)
    snapshot["hit_rate"] = snapshot["hits"] / max(snapshot["hits"] + snapshot["misses"], 1)
    snapshot |= {name: sum(part[name] for part in present) for name in _HELD}
    snapshot |= {
        n: max((part[n] for part in present), default=0) for n in (*_SETTINGS, "is_default")
    }
    calls, seconds = snapshot.pop("calls_by_operation"), snapshot.pop("run_seconds_by_operation")
    snapshot["operations"] = {
        name: {"calls": calls.get(name, 0), "run_seconds": seconds.get(name, 0.0)}
        for name in seconds | calls
    }
    snapshot["waste"] = _add([part["waste"] for part in present], _WASTE, _BY_CAUSE)
    snapshot["entries"] = entries
    return snapshot | {"advice": advise(snapshot)}
