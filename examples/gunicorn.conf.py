"""Two preloaded workers on the loopback address, which share the cores between them."""

import contextlib
import os
import shutil
import tempfile

wsgi_app = "examples.server:app"
bind = "127.0.0.1:8000"
workers = 2
worker_class = "uvicorn_worker.UvicornWorker"
preload_app = True
# Through it, any worker answers /dnnact/ for all.
if "DIAGNOSTICS_DIR" not in os.environ:
    os.environ["DIAGNOSTICS_DIR"] = tempfile.mkdtemp(prefix="dnnact-")

    def on_exit(server):
        shutil.rmtree(os.environ["DIAGNOSTICS_DIR"], ignore_errors=True)


def on_starting(server):
    """Before the fork, so that the workers share what the first calls make. PyTorch would compile
    again if its number of threads changed later."""
    import torch

    import dnnact
    from examples.server import warm_up

    share = max(1, dnnact.configure()["num_threads"] // server.num_workers)
    dnnact.configure(num_threads=share)
    torch.set_num_threads(share)
    warm_up()


def post_fork(server, worker):
    import prometheus_client

    # /metrics shows whichever worker answers. With METRICS_PORT each also gets a port of its own.
    first = int(os.environ.get("METRICS_PORT", "0"))
    for port in range(first, first + server.num_workers) if first else ():
        with contextlib.suppress(OSError):
            prometheus_client.start_http_server(port, "127.0.0.1")
            break
