"""The rows of `bench.models` for saved models: exporting, loading, and a shape's first call."""

import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import dnnact.torch
from bench.model_timing import FirstOutput
from tests.support.pretrained import BERT, load, minilm, resnet, tokens

# It runs in a new process, which cannot import PyTorch.
_USER = """
import json, statistics, sys, time
sys.modules["torch"] = None
import numpy as np
import dnnact
from tests.support.memory import resident

def seconds_of(call, *args):
    start = time.perf_counter()
    result = call(*args)
    return time.perf_counter() - start, result

loading, model = seconds_of(dnnact.load, sys.argv[1] + "/model")
x = np.load(sys.argv[1] + "/x.npy")
found = {"`load`, s": loading, "First call, s": seconds_of(model, x)[0]}
found["Resident, MiB"] = resident() / 2**20
extras = []
for size in range(9, 24) if x.ndim == 2 else range(2, 5):
    given = np.resize(x, (1, size) if x.ndim == 2 else (size, *x.shape[1:]))
    first, *later = (seconds_of(model, given)[0] for _ in range(6))
    extras.append(first - statistics.median(later))
print(json.dumps(found | {"A new shape's first call, ms more": 1e3 * statistics.median(extras)}))
"""


def _saved(make, x, precisions) -> dict:
    module, found = FirstOutput(make()), {}
    for precision in precisions:
        start = time.perf_counter()
        model = dnnact.torch.export(module, (x,), precision=precision)
        seconds = time.perf_counter() - start
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "model"))
            np.save(Path(folder, "x.npy"), x.numpy())
            share = path.stat().st_size / sum(own.nbytes for own in module.parameters())
            used = json.loads(subprocess.check_output([sys.executable, "-c", _USER, folder]))
        own = {"`export`, s": seconds, "The file over the float32 weights": share}
        found[precision or "float32"] = own | used
    return {"ways": found}


def rows():
    """The group, the name, and a function that measures."""
    for name, make, x, precisions in [
        ("MiniLM", minilm, tokens(1, 16), (None, "int8")),
        ("BERT", lambda: load(BERT), tokens(1, 16), (None, "int8")),
        ("ResNet-50", resnet, torch.randn(1, 3, 224, 224), (None,)),
    ]:
        yield "files", f"{name}, saved", functools.partial(_saved, make, x, precisions)
