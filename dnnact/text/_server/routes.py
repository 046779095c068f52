"""The routes, and who may use them."""

import hmac
import logging
import os
import time
import traceback
from collections.abc import Awaitable, Callable

import msgspec
from prometheus_client import generate_latest
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.types import Receive, Scope, Send

from dnnact._errors import describe
from dnnact.asgi import Diagnostics
from dnnact.asgi._access import is_local
from dnnact.text._models import Embedder, Reranker
from dnnact.text._server.metrics import Metrics
from dnnact.text._server.protocols import CALLS, Call, ErrorForm, openai_error
from dnnact.text._server.service import Refusal, Service

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "POST"}, 429: {"Retry-After": "1"}}
_NO_KEY = "this server needs its API key, in the header Authorization: Bearer KEY"
_NOT_PUBLIC = "without DNNACT_API_KEY, only clients on the server's own machine may read this"
_CLIENT_GONE = 499
_log = logging.getLogger("dnnact")


def api_key() -> bytes | None:
    key = os.environ.get("DNNACT_API_KEY")
    # A secret that has failed to arrive must not leave the server open.
    if key is not None and not key.strip():
        raise ValueError("DNNACT_API_KEY is empty; give it a key, or unset it")
    return None if key is None else os.fsencode(key.strip())


def _json(content: object, status: int = 200) -> Response:
    body = content if isinstance(content, bytes) else msgspec.json.encode(content)
    return Response(body, status, _HEADERS.get(status), "application/json")


def _error(form: ErrorForm, status: int, message: str) -> Response:
    return _json(form(status, message), status)


class _Routes:
    def __init__(self, model: Embedder | Reranker, truncates: bool) -> None:
        self._key = api_key()
        self._name, self._started = model._encoder.settings.name, int(time.time())
        self._service = Service(model._encoder, truncates)
        self._metrics = Metrics(self._service)
        self._diagnostics = Diagnostics(public=True)

    def _has_key(self, scope: Scope) -> bool:
        if self._key is None:
            return True
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(token.strip().encode("latin-1"), self._key)
        return is_right and scheme.lower() == "bearer"

    def _denial(self, scope: Scope) -> Response | None:
        """Of the metrics and the diagnostics."""
        if not self._has_key(scope):
            return _error(openai_error, 401, _NO_KEY)
        if self._key is None and not is_local(scope):
            return _error(openai_error, 403, _NOT_PUBLIC)
        return None

    async def _answer(self, request: Request, form: type[Call]) -> tuple[Response, int]:
        try:
            if not self._has_key(request.scope):
                raise Refusal(401, _NO_KEY)
            if request.method != "POST":
                raise Refusal(405, "this route takes only POST")
            body, tokens = await self._service.answer(request, form)
            return _json(body), tokens
        except Refusal as refusal:
            return _error(form.error_form, refusal.status, str(refusal)), 0
        except ClientDisconnect:
            return Response(status_code=_CLIENT_GONE), 0
        except Exception as error:
            # Its message could quote a text.
            frames = "".join(traceback.format_tb(error.__traceback__))
            _log.error("A request failed with %s\n%s", type(error).__name__, frames)
            return _error(form.error_form, 500, f"the model failed: {error!s:.200}"), 0

    def call(self, path: str) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            start = time.perf_counter()
            response, tokens = await self._answer(request, CALLS[path])
            self._metrics.record(path, response.status_code, time.perf_counter() - start, tokens)
            return response

        return endpoint

    async def models(self, request: Request) -> Response:
        if not self._has_key(request.scope):
            return _error(openai_error, 401, _NO_KEY)
        model = {
            "id": self._name,
            "object": "model",
            "created": self._started,
            "owned_by": "dnnact",
        }
        return _json({"object": "list", "data": [model]})

    async def health(self, _: Request) -> Response:
        return _json({"status": "ok"})

    async def metrics(self, request: Request) -> Response:
        return self._denial(request.scope) or Response(
            generate_latest(self._metrics.registry), media_type="text/plain; version=0.0.4"
        )

    async def diagnostics(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._denial(scope) or self._diagnostics)(scope, receive, send)


def make_app(model: Embedder | Reranker, truncates: bool) -> Starlette:
    if not isinstance(model, Embedder | Reranker):
        raise TypeError(f"app: model must be an Embedder or a Reranker, got {describe(model)}")
    if not isinstance(truncates, bool):
        raise TypeError(f"app: truncate must be True or False, got {describe(truncates)}")
    own = _Routes(model, truncates)
    routes: list[BaseRoute] = [
        Route(path, own.call(path), methods=["GET", "POST", "PUT", "DELETE"]) for path in CALLS
    ]
    routes += [
        # As in text-embeddings-inference. Hugging Face's client posts to the address it is given.
        Route(
            "/", own.call("/embed" if isinstance(model, Embedder) else "/rerank"), methods=["POST"]
        ),
        Route("/v1/models", own.models),
        Route("/health", own.health),
        Route("/metrics", own.metrics),
        # A relative address also holds behind a proxy that strips a prefix.
        Route("/dnnact", RedirectResponse("dnnact/")),
        Mount("/dnnact", own.diagnostics),
    ]
    return Starlette(routes=routes)
