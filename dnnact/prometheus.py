"""Cache counters for Prometheus: `REGISTRY.register(CacheCollector())`."""

from collections.abc import Iterator, Mapping

from dnnact import _core
from dnnact._cache.cache import Cache
from dnnact._errors import describe, import_extra

import_extra("prometheus_client", "prometheus")

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

__all__ = ["CacheCollector"]

_Table = tuple[tuple[type[CounterMetricFamily | GaugeMetricFamily], str, str, str], ...]
_PER_CACHE: _Table = (
    (CounterMetricFamily, "cache_hits", "hits", "Calls served by a cached plan"),
    (CounterMetricFamily, "cache_misses", "misses", "Calls that built a plan"),
    (CounterMetricFamily, "cache_evictions", "evictions", "Plans dropped to make room"),
    (
        CounterMetricFamily,
        "cache_backward_hits",
        "backward_hits",
        "Backward calls served by forward's plan",
    ),
    (GaugeMetricFamily, "cache_entries", "currsize", "Plans held"),
    (GaugeMetricFamily, "cache_max_entries", "maxsize", "Plans that fit"),
    (GaugeMetricFamily, "cache_saved_inputs", "saved_inputs", "Results that hold saved inputs"),
)
_PER_PROCESS: _Table = (
    (CounterMetricFamily, "pool_hits", "pool_hits", "Results that reused a buffer"),
    (CounterMetricFamily, "pool_misses", "pool_misses", "Results that needed a new buffer"),
    (GaugeMetricFamily, "pool_bytes", "pool_bytes", "Idle bytes that the pool holds"),
)


class CacheCollector(Collector):
    """Collects the counters of named caches, or of the process's cache as "default".

    The mapping is read at each scrape, so caches may be added to it later.
    """

    def __init__(self, caches: Mapping[str, Cache] | None = None) -> None:
        self._process = Cache._around(_core.process_cache)
        self._caches = {"default": self._process} if caches is None else caches
        if not isinstance(self._caches, Mapping) or not all(
            isinstance(name, str) and isinstance(cache, Cache)
            for name, cache in self._caches.items()
        ):
            raise TypeError(
                f"CacheCollector: caches must map names to dnnact.Cache, got {describe(caches)}"
            )

    def collect(self) -> Iterator[Metric]:
        """One scrape."""
        infos = {name: cache.info() for name, cache in list(self._caches.items())}
        for family, name, field, meaning in _PER_CACHE:
            metric = family(f"dnnact_{name}", meaning, labels=["cache"])
            for label, info in infos.items():
                metric.add_metric(
                    [label.encode(errors="backslashreplace").decode()], getattr(info, field)
                )
            yield metric
        pool = self._process.info()
        for family, name, field, meaning in _PER_PROCESS:
            yield family(f"dnnact_{name}", meaning, value=getattr(pool, field))
