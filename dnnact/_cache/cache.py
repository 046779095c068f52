"""Caches, their selection, and their counters."""

from collections.abc import Mapping

from dnnact import _core
from dnnact._cache.advice import ENTRIES_WEIGHED
from dnnact._cache.inheritance import track
from dnnact._cache.records import CacheEntry, CacheInfo
from dnnact._cache.report import format_report
from dnnact._cache.snapshots import Figures, entry_of, figures_of, snapshot_of
from dnnact._errors import describe
from dnnact._settings import DEFAULT_CACHE_SIZE, checked_count


class Cache:
    """A separate cache of plans, which `with cache:` selects for the current thread or task."""

    def __init__(self, maxsize: int = DEFAULT_CACHE_SIZE) -> None:
        self._plans = track(_core.PlanCache(checked_count(maxsize, "Cache: maxsize")))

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

    @property
    def maxsize(self) -> int:
        """How many entries fit. Setting it resizes the cache, and 0 turns it off."""
        return self.info().maxsize

    @maxsize.setter
    def maxsize(self, count: int) -> None:
        self._plans.resize(checked_count(count, "Cache: maxsize"))

    def info(self) -> CacheInfo:
        """The counters."""
        figures = figures_of(self._plans)
        figures["hit_rate"] = figures["hits"] / max(figures["hits"] + figures["misses"], 1)
        return CacheInfo(*[figures[name] for name in CacheInfo._fields])

    def entries(self) -> list[CacheEntry]:
        """The entries, most recently used first."""
        return [CacheEntry._of(usage[0]) for usage in self._plans.entries(0)]

    def snapshot(self) -> Figures:
        """The counters, times, bytes, entries and advice, as a dict that `json.dumps` takes."""
        figures = [figures_of(self._plans)]
        return snapshot_of(figures, figures, [*map(entry_of, self._plans.entries(0))])

    def report(self) -> str:
        """Text for people: what to change, and where the time goes."""
        figures = [figures_of(self._plans)]
        entries = [*map(entry_of, self._plans.costliest(ENTRIES_WEIGHED))]
        return format_report(snapshot_of(figures, figures, entries), entries=figures[0]["currsize"])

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


def cache_snapshot() -> Figures:
    """The selected cache's counters, times, bytes, entries and advice, for `json.dumps`."""
    return Cache._around(selected_plans()).snapshot()


def cache_report() -> str:
    """Text for people: what to change, and where the time goes."""
    return Cache._around(selected_plans()).report()


def cache_clear() -> None:
    """Drop the selected cache's entries and the pool's idle buffers, and reset their counters."""
    selected_plans().clear()
    _core.clear_pool()


def named_caches(caller: str, caches: Mapping[str, Cache] | None) -> Mapping[str, Cache]:
    if caches is None:
        return {"default": Cache._around(_core.process_cache)}
    if not isinstance(caches, Mapping) or not all(
        isinstance(name, str) and isinstance(cache, Cache) for name, cache in caches.items()
    ):
        raise TypeError(f"{caller}: caches must map names to dnnact.Cache, got {describe(caches)}")
    return caches


def encodable(caches: Mapping[str, Cache]) -> dict[str, Cache]:
    """As they are now, under names that UTF-8 can hold."""
    return {n.encode(errors="backslashreplace").decode(): c for n, c in list(caches.items())}
