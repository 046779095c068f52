"""Cache counters for Prometheus: `REGISTRY.register(CacheCollector())`."""

from collections.abc import Iterator, Mapping

from dnnact import _core
from dnnact._cache.cache import Cache, encodable, named_caches
from dnnact._cache.snapshots import Figures, figures_of
from dnnact._errors import import_extra

import_extra("prometheus_client", "prometheus")

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

__all__ = ["CacheCollector"]

_Count, _Gauge = CounterMetricFamily, GaugeMetricFamily
_Table = tuple[tuple[type[CounterMetricFamily | GaugeMetricFamily], str, str, str], ...]
_PER_CACHE: _Table = (
    (_Count, "hits", "hits", "Calls served by a cached plan"),
    (_Count, "misses", "misses", "Calls that built a plan"),
    (_Count, "evictions", "evictions", "Plans dropped to make room"),
    (_Count, "backward_hits", "backward_hits", "Backward calls served by forward's plan"),
    (_Count, "build_seconds", "build_seconds", "Time spent building plans"),
    (_Count, "run_seconds", "run_seconds", "Time spent running them, from samples"),
    (_Count, "saved_seconds", "saved_seconds", "Building time that hits saved"),
    (_Gauge, "entries", "currsize", "Plans held"),
    (_Gauge, "max_entries", "maxsize", "Plans that fit"),
    (_Gauge, "saved_inputs", "saved_inputs", "Results that hold saved inputs"),
    (_Gauge, "plan_bytes", "plan_bytes", "Bytes that the plans take, as estimated"),
)
_PER_PROCESS: _Table = (
    (_Count, "pool_hits", "pool_hits", "Results that reused a buffer"),
    (_Count, "pool_misses", "pool_misses", "Results that needed a new buffer"),
    (_Gauge, "pool_bytes", "pool_bytes", "Idle bytes that the pool holds"),
    (_Gauge, "packed_bytes", "packed_bytes", "Bytes of packed weights"),
)


def _metrics(caches: Mapping[str, Figures], process: Figures) -> Iterator[Metric]:
    for family, name, field, meaning in _PER_CACHE:
        metric = family(f"dnnact_cache_{name}", meaning, labels=["cache"])
        for label, figures in caches.items():
            metric.add_metric([label], figures[field])
        yield metric
    for family, name, field, meaning in _PER_PROCESS:
        yield family(f"dnnact_{name}", meaning, value=process[field])


class CacheCollector(Collector):
    """Collects the counters of named caches, or of the process's cache as "default".

    The mapping is read at each scrape, so caches may be added to it later.
    """

    def __init__(self, caches: Mapping[str, Cache] | None = None) -> None:
        self._caches = named_caches("CacheCollector", caches)

    def collect(self) -> Iterator[Metric]:
        """One scrape."""
        figures = {name: figures_of(c._plans) for name, c in encodable(self._caches).items()}
        return _metrics(figures, _core.pool_counters())
