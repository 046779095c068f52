"""`dnnact serve`: one process that uses all cores, and never holds PyTorch."""

import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from dnnact import _core
from dnnact._cache.words import printable
from dnnact._environment import variable
from dnnact._errors import import_extra
from dnnact._settings import checked_count, configure
from dnnact._types import Precision

if TYPE_CHECKING:
    from dnnact.text._encoder import Encoder

# No text is padded, so each length has plans of its own.
_CACHE_SIZE = 16384
# Longer than a proxy usually keeps an idle connection, or it could send on one that is closing.
_IDLE_SECONDS = 75


def _bound_socket(host: str, port: int) -> socket.socket:
    """It refuses connections until the server listens. A port in use shows before the export."""
    checked_count(port, "--port", most=65535)
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        # asyncio turns Nagle's algorithm off only on a socket that names its protocol.
        bound = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except OSError as error:
        raise ValueError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return bound


def _export_in_child(source: str, precision: Precision | None) -> "Encoder":
    from dnnact.text._folder import open_folder

    print(
        f"Exporting {printable(source)}. To start at once, serve a folder from `dnnact export`.",
        file=sys.stderr,
    )
    # `python -m` would import from the working folder, which may be the model's.
    code = f"import sys; sys.path[:] = {sys.path!r}; import dnnact.__main__"
    options = ["--precision", precision] if precision else []
    with tempfile.TemporaryDirectory(prefix="dnnact-") as folder:
        command = [sys.executable, "-c", code, "export", *options, "--", source, folder]
        if status := subprocess.run(command, stdout=sys.stderr).returncode:
            if status < 0:
                raise ValueError(f"the export was ended by {signal.Signals(-status).name}")
            raise SystemExit(status)  # it has said why
        return open_folder(Path(folder))


def serve(source: str, precision: Precision | None, host: str, port: int, truncate: bool) -> None:
    text, uvicorn = import_extra("dnnact.text", "text"), import_extra("uvicorn", "text")
    from dnnact.text import _folder
    from dnnact.text._models import locate, model_around, open_saved
    from dnnact.text._server.routes import api_key

    # uvicorn finishes the requests that it has, and then passes the signal on.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    api_key()
    source = locate("serve", source)
    with _bound_socket(host.strip().strip("[]"), port) as bound:
        if _folder.is_saved(Path(source)):
            encoder = open_saved("serve", Path(source), precision, ())
        else:
            encoder = _export_in_child(source, precision)
        if not variable("DNNACT_CACHE_SIZE"):
            configure(cache_size=_CACHE_SIZE)
        # The first call rearranges the weights.
        item = "a" if encoder.settings.kind == "embedder" else ("a", "a")
        encoder.run_all([item], encoder.options(), shows_bar=False)
        app = text.app(model_around(encoder), truncate=truncate)
        # The access log would hold what a client has put into an address.
        config = uvicorn.Config(
            app, access_log=False, log_level="warning", ws="none", timeout_keep_alive=_IDLE_SECONDS
        )
        address, port = bound.getsockname()[:2]
        try:
            bound.listen()
        except OSError as error:
            raise ValueError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        print(
            f"Serving {printable(encoder.settings.name)} in {encoder.model.precision or 'float32'}"
            f" on {_core.usable_threads()} threads,"
            f" at http://{f'[{address}]' if ':' in address else address}:{port}",
            flush=True,
        )
        uvicorn.Server(config).run([bound])
