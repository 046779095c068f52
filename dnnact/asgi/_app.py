"""The routes. None of them changes anything."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from dnnact._cache.cache import Cache, named_caches
from dnnact._cache.manifest import format_manifest
from dnnact._cache.report import format_server_report
from dnnact._errors import describe
from dnnact.asgi import _merging, _page
from dnnact.asgi._access import is_local
from dnnact.asgi._directory import Records
from dnnact.asgi._publisher import Publisher, publisher_for
from dnnact.prometheus import _metrics

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": _page.POLICY,
    "X-Content-Type-Options": "nosniff",
}
_NOT_PUBLIC = (
    "These diagnostics answer only clients on the same machine, and not through a proxy. For an app"
    " behind its own login or on a private network, pass public=True to Diagnostics.\n"
)


class _Scrape(Collector):
    def __init__(self, records: Records) -> None:
        self._records = records

    def collect(self) -> Iterator[Metric]:
        records = self._records
        names = _merging.names([*records.living, *records.ended])
        caches = {name: _merging.snapshot(records, name, [], ever=True) for name in names}
        if caches:
            # Every cache repeats the figures of its process.
            yield from _metrics(caches, max(caches.values(), key=lambda s: s["pool_misses"]))
        yield GaugeMetricFamily("dnnact_workers", "Live workers", _merging.count_workers(records))


def _answer(body: str | bytes, kind: str, status: int = 200) -> Response:
    return Response(body, status, _HEADERS, kind)


def _html(records: Records, request: Request) -> Response:
    return _answer(_page.render(records, request.query_params), "text/html")


def _json(records: Records, _: Request) -> Response:
    return _answer(json.dumps(_merging.document(records)), "application/json")


def _report(records: Records, _: Request) -> Response:
    return _answer(format_server_report(_merging.document(records)) + "\n", "text/plain")


def _scrape(records: Records, _: Request) -> Response:
    registry = CollectorRegistry()
    registry.register(_Scrape(records))
    return _answer(generate_latest(registry), "text/plain; version=0.0.4")


def _manifest(records: Records, request: Request) -> Response:
    names = _merging.names(records.living)
    name = request.query_params.get("cache", names[0] if len(names) == 1 else "default")
    if name not in names:
        return _answer(
            f"No cache is named {describe(name)}; ?cache= takes {names}\n", "text/plain", 404
        )
    try:
        manifest = format_manifest(
            [entry["key"] for entry in _merging.entries(records, name).all()]
        )
    except (ValueError, TypeError, LookupError) as error:  # too large, or of a foreign file
        return _answer(f"{error}\n", "text/plain", 507)
    answer = _answer(manifest, "application/json")
    file = quote(f"{name[:100] or 'dnnact'}.manifest.json", safe="")
    answer.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{file}"
    return answer


_VIEWS = {
    "/": _html,
    "/cache.json": _json,
    "/report": _report,
    "/metrics": _scrape,
    "/manifest": _manifest,
}


def _route(path: str, publisher: Publisher) -> Route:
    # Starlette runs a plain function on a thread, so the server's other requests go on.
    def endpoint(request: Request) -> Response:
        try:
            records = publisher.records()
        except OSError as error:
            return _answer(
                f"The shared directory cannot be used: {error.strerror}\n", "text/plain", 503
            )
        return _VIEWS[path](records, request)

    return Route(path, endpoint)


class Diagnostics:
    """A read-only ASGI app: a page, `/cache.json`, `/report`, `/metrics` and `/manifest`.

    Args:
        caches: Names for caches. Without it, the process's cache is "default".
        directory: Processes that share this folder answer for each other. It is made if need be.
        public: Whether to answer every client. Otherwise only those on the loopback address or a
            Unix socket are answered, unless a proxy has forwarded their request.

    Example:
        >>> app.mount("/dnnact", Diagnostics(directory="/run/encoder"))  # doctest: +SKIP
    """

    def __init__(
        self,
        caches: Mapping[str, Cache] | None = None,
        *,
        directory: str | os.PathLike[str] | None = None,
        public: bool = False,
    ) -> None:
        if not isinstance(public, bool):  # "false" from the environment must not open it
            raise TypeError(f"Diagnostics: public must be True or False, got {describe(public)}")
        if directory is not None and not (isinstance(directory, str | os.PathLike) and directory):
            error = ValueError if isinstance(directory, str) else TypeError
            raise error(f"Diagnostics: directory must be a path, got {describe(directory)}")
        path = None if directory is None else Path(directory).expanduser()
        publisher = publisher_for(named_caches("Diagnostics", caches), path)
        self._app = Starlette(routes=[_route(route, publisher) for route in _VIEWS])
        self._public = public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._public or scope["type"] != "http" or is_local(scope):
            await self._app(scope, receive, send)
        else:
            await _answer(_NOT_PUBLIC, "text/plain", 403)(scope, receive, send)
