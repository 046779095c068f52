"""The server's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from dnnact.prometheus import CacheCollector
from dnnact.text._server.service import Service

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self, service: Service) -> None:
        self.registry = own = CollectorRegistry()
        own.register(CacheCollector())
        self._requests = Counter(
            "dnnact_requests",
            "Requests that have ended; with 499, the client had gone",
            ["route", "status"],
            registry=own,
        )
        self._tokens = Counter("dnnact_tokens", "Tokens of answered requests", registry=own)
        self._seconds = Histogram(
            "dnnact_request_seconds",
            "Latency of answered requests",
            ["route"],
            buckets=_BUCKETS,
            registry=own,
        )
        for name, allowance in (("requests", service.requests), ("texts", service.texts)):
            gauge = Gauge(f"dnnact_queue_{name}", f"Waiting or running {name}", registry=own)
            gauge.set_function(lambda allowance=allowance: allowance.taken)  # type: ignore[misc]

    def record(self, route: str, status: int, seconds: float, tokens: int) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:
            self._tokens.inc(tokens)
            self._seconds.labels(route).observe(seconds)
