"""What the tests serve."""

import os

import numpy as np
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

import dnnact
from dnnact.asgi import Diagnostics

NAME = '<script>document.title="x"</script> & "a/b?c#d+e" ' + "w" * 60
cache = dnnact.Cache()
diagnostics = Diagnostics(
    {"model": dnnact.Cache._around(dnnact._core.process_cache), NAME: cache},
    directory=os.environ["SHARED"],
)


def compute(length):
    dnnact.gelu(np.ones(length, np.float32))
    with cache:
        dnnact.linear(np.ones((length, 8), np.float32), np.ones((8, 8), np.float32))


def work(request):
    compute(request.path_params["length"])
    return PlainTextResponse(str(os.getpid()))


if "MANIFEST" in os.environ:
    dnnact.warm_up(os.environ["MANIFEST"])
compute(1)
app = Starlette(routes=[Route("/work/{length:int}", work), Mount("/dnnact", diagnostics)])
