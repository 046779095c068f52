"""Embeddings and reranking without PyTorch: `Embedder(source).encode(texts)`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from dnnact import _aliases
from dnnact._errors import import_extra as _import_extra

_import_extra("tokenizers", "text")
_import_extra("msgspec", "text")

from dnnact.text._models import Embedder as Embedder
from dnnact.text._models import Reranker as Reranker

if _TYPE_CHECKING:
    from starlette.types import ASGIApp


def app(model: Embedder | Reranker, *, truncate: bool = False) -> "ASGIApp":
    """The server of `dnnact serve` as an ASGI app, to mount in your own.

    Args:
        model: What it serves.
        truncate: Whether to cut a text that is over the model's limit, and not refuse it, unless
            the request says otherwise.
    """
    # A program that only encodes starts sooner without these.
    _import_extra("dnnact.asgi", "text")
    from dnnact.text._server.routes import make_app

    return make_app(model, truncate)


_aliases.publish(globals())
