"""Two preloaded workers on the loopback address, which share the cores between them."""

import contextlib
import os

wsgi_app = "examples.server:app"
bind = "127.0.0.1:8000"
workers = 2
worker_class = "uvicorn_worker.UvicornWorker"
preload_app = True


def post_fork(server, worker):
    import prometheus_client
    import torch

    import dnnact

    share = max(1, dnnact.configure()["num_threads"] // server.num_workers)
    dnnact.configure(num_threads=share)
    torch.set_num_threads(share)
    # /metrics shows whichever worker answers. With METRICS_PORT each also gets a port of its own.
    first = int(os.environ.get("METRICS_PORT", "0"))
    for port in range(first, first + server.num_workers) if first else ():
        with contextlib.suppress(OSError):
            prometheus_client.start_http_server(port, "127.0.0.1")
            break
