"""Caches, their selection, and their counters."""

from typing import Any

from dnnact import _core
from dnnact._cache.records import CacheEntry, CacheInfo
from dnnact._cache.report import format_report
from dnnact._ops.binding import bind
from dnnact._ops.saved import count_saved
from dnnact._ops.traits import name_of
from dnnact._settings import DEFAULT_CACHE_SIZE, checked_count
from dnnact._types import Op


class Cache:
    """A separate cache of plans, which `with cache:` selects for the current thread or task."""

    def __init__(self, maxsize: int = DEFAULT_CACHE_SIZE) -> None:
        self._plans = _core.PlanCache(checked_count(maxsize, "Cache: maxsize"))

    @classmethod
    def _around(cls, plans: _core.PlanCache) -> "Cache":
        cache = cls.__new__(cls)
        cache._plans = plans
        return cache

    # The stack of selections lives in the context, so any number of threads may be inside at once.
    def __enter__(self) -> "Cache":
        _core.selection.set((self._plans, _core.selection.get()))
        return self

    def __exit__(self, *_: object) -> None:
        selection = _core.selection.get()
        if selection is not None and selection[0] is self._plans:
            _core.selection.set(selection[1])

    def __reduce__(self) -> tuple[type["Cache"], tuple[int]]:
        """A copy, or a cache sent to another process, starts empty."""
        return type(self), (self.info().maxsize,)

    def __repr__(self) -> str:
        info = self.info()
        return f"<dnnact.Cache with {info.currsize} of {info.maxsize} entries>"

    def info(self) -> CacheInfo:
        """The counters."""
        counters = self._plans.counters()
        hits, misses = counters["hits"], counters["misses"]
        return CacheInfo(
            hits,
            misses,
            counters["maxsize"],
            counters["currsize"],
            counters["evictions"],
            hits / (hits + misses) if hits else 0.0,
            counters["backward_hits"],
            count_saved(self._plans),
            *_core.pool_counters()[:3],
        )

    def entries(self) -> list[CacheEntry]:
        """The entries, most recently used first."""
        return [CacheEntry._of(description) for description in self._plans.entries()]

    def report(self) -> str:
        """A table for people: what ran, why calls missed, and what to change."""
        return format_report(self.info(), self.entries(), self._plans.counters())

    def clear(self) -> None:
        """Drop the entries and reset this cache's counters. Saved inputs stay."""
        self._plans.clear()


def selected_plans() -> _core.PlanCache:
    selection = _core.selection.get()
    return _core.process_cache if selection is None else selection[0]


def cache_info() -> CacheInfo:
    """The counters of the selected cache and of the pool."""
    return Cache._around(selected_plans()).info()


def cache_entries() -> list[CacheEntry]:
    """The selected cache's entries, most recently used first."""
    return Cache._around(selected_plans()).entries()


def cache_report() -> str:
    """A table for people: what ran, why calls missed, and what to change."""
    return Cache._around(selected_plans()).report()


def cache_clear() -> None:
    """Drop the selected cache's entries and the pool's idle buffers, and reset their counters."""
    selected_plans().clear()
    _core.clear_pool()


def explain(op: Op, *inputs: Any, **params: Any) -> CacheEntry:
    """The entry that this call would use. Nothing runs, and nothing is counted or stored."""
    call = bind(name_of(op, "explain"), inputs, params)
    return CacheEntry._of(_core.plan(*call, params.get("backend")).describe())
