"""A function as programs, as the backend would make them, but without Dynamo's slow tracing."""

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from dnnact.torch._compile import partition
from dnnact.torch._compile.counts import Counts


def run_lowered(function, inputs, frozen=(), has_free_sizes=False):
    """The results and their `Totals`. `frozen` has the positions of the frozen weights."""
    mode, counts = "symbolic" if has_free_sizes else "fake", Counts()
    with torch._dispatch.python.enable_python_dispatcher():
        aten = make_fx(function, tracing_mode=mode, pre_dispatch=True)(*inputs)
    lowered = partition.lower(aten.graph, dict.fromkeys(frozen, True))
    counts.runs[lowered.leftovers, b""] += 1
    return lowered.function(aten, counts, *inputs), counts.totals()
