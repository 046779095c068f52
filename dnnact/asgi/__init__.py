"""Diagnostics for any ASGI server: `app.mount("/dnnact", dnnact.asgi.Diagnostics())`."""

from dnnact import _aliases
from dnnact._errors import import_extra as _import_extra

_import_extra("starlette", "asgi")
_import_extra("jinja2", "asgi")
_import_extra("prometheus_client", "asgi")

from dnnact.asgi._app import Diagnostics as Diagnostics

_aliases.publish(globals())
