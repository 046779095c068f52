"""Records the installed build as a release: `python -m tests.release.record tests/data/COMMIT`.

What it writes never changes afterwards.
"""

import functools
import inspect
import io
import json
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import torch
from starlette.testclient import TestClient
from torch import nn
from transformers.activations import ACT2FN

import dnnact
import dnnact.torch as dt
from dnnact._cli import commands
from dnnact.asgi import Diagnostics
from tests.release import interface
from tests.support import networks
from tests.support.models import GatedMlp, SelfAttention

_TWINS = "CELU ELU GELU GLU SELU Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish PReLU"
_TWINS += " RReLU ReLU ReLU6 SiLU Sigmoid Softplus Softsign Tanh"


def _records():
    with dnnact.Cache(7) as cache:
        for _ in range(3):
            dnnact.elu(np.ones((2, 3), np.float32), 0.5, backend="simd")
    return {"cache": cache, "cache_info": cache.info(), "cache_entry": cache.entries()[0]}


def _patched_model():
    """With an input, and what the model gave for it in float64 before it was patched."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.GELU(), GatedMlp(), ACT2FN["quick_gelu"], nn.PReLU(4))
    x = torch.randn(5, 4)
    expected = model.double()(x.double()).detach()
    dt.patch(model.float())
    return model, x, expected


def _packed_weights():
    """Each has been used, and so is in oneDNN's layout. Its values count up from 0."""
    found = {}
    for op, x, shape in ((dnnact.linear, (2, 4), (3, 4)), (dnnact.conv, (1, 2, 5), (3, 2, 2))):
        values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        found[op.__name__] = packed = dnnact.pack(values)
        op(np.ones(x, np.float32), packed)
    return found


def _optimized_models():
    """Each with an input and its float64 answer. All have run, so the frozen ones are packed."""
    found = {}
    for name, make in (("dense", networks.dense), ("residual", networks.residual)):
        for freeze in (False, True):
            model, x = make()
            model.append(ACT2FN["gelu_python"]).eval()
            x = x[..., :8, :] if name == "residual" else x
            expected = model.double()(x.double()).detach()
            dt.optimize(model.float(), freeze=freeze)
            if not freeze:  # as accelerate wraps a forward
                model[0].forward = functools.partial(model[0].forward)
            with torch.no_grad():
                model(x)
            found[f"{name}, freeze={freeze}"] = model, x.clone(), expected
    return found


def _rounded_weights():
    """The values, and for each precision the packed weight and what it unpacked to."""
    values = np.random.default_rng(0).standard_normal((5, 70), np.float32)
    packed = {precision: dnnact.pack(values, precision) for precision in ("int8", "bfloat16")}
    return values, {precision: (own, own.unpack()) for precision, own in packed.items()}


def _models_with_precisions():
    """Each with an input and its float64 answer. All have run, and their last layer is exact."""
    found = {}
    for precision, compiles in (("bfloat16", False), ("int8", False), ("int8", True)):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(64, 16), nn.GELU(), SelfAttention(), nn.Linear(64, 16))
        x = torch.randn(1, 3, 64)
        expected = model.eval().double()(x.double()).detach()
        dt.optimize(model.float(), precision=precision, compile=compiles)
        dt.optimize(model[3], freeze=True)
        with torch.no_grad():
            model(x)
        found[precision, compiles] = model, x, expected
    return found


def _save_manifest(path):
    with dnnact.Cache():
        dnnact.linear(np.ones((2, 70), np.float32), _rounded_weights()[1]["int8"][0])
        dnnact.save_manifest(path)


def _save_diagnostics(folder):
    cache = _records()["cache"]
    (folder / "snapshot.json").write_text(json.dumps(cache.snapshot()) + "\n")
    served = TestClient(Diagnostics({"model": cache}), client=("127.0.0.1", 1)).get("/cache.json")
    (folder / "cache.json").write_text(served.text + "\n")


def _save_graph(path):
    def block(x, bias):
        return dt.sum_to_shape(dt.mul(dt.bias_activation(x, bias, "gelu"), x), (1, 4))

    saved = io.BytesIO()
    torch.jit.save(torch.jit.trace(block, (torch.ones(5, 4), torch.ones(4))), saved)
    with zipfile.ZipFile(saved) as whole, zipfile.ZipFile(path, "w") as kept:
        for member in whole.infolist():
            if not member.filename.endswith(".debug_pkl"):  # which holds local paths
                kept.writestr(member, whole.read(member))


def main(folder):
    folder.mkdir()
    names = interface.public_names()
    described = {
        "names": names,
        "fields": {name: getattr(dnnact, name)._fields for name in ("CacheInfo", "CacheEntry")},
        "operators": interface.operator_schemas(),
        "commands": interface.command_flags(commands._parser()),
    }
    text = json.dumps(described).replace(', "dnnact', ',\n"dnnact')
    (folder / "interface.json").write_text(text + "\n")

    top = {path: interface.find(path) for path in names if "." not in path.partition(":")[2]}
    pickles = {
        "functions": {path: value for path, value in top.items() if inspect.isfunction(value)},
        "classes": {path: value for path, value in top.items() if inspect.isclass(value)},
        **_records(),
        "twins": {name: getattr(dt, name)().eval() for name in _TWINS.split()},
        "modules": [
            dt.Activation("silu", beta=2.0),
            dt.BiasActivation(4, "tanh"),
            dt.GatedActivation("relu"),
        ],
        "patched_model": _patched_model(),
        "packed_weights": _packed_weights(),
        "optimized_models": _optimized_models(),
        "rounded_weights": _rounded_weights(),
        "models_with_precisions": _models_with_precisions(),
        "summary": dt.summary(dt.optimize(networks.dense()[0].append(nn.Embedding(3, 4)))),
        "backend": torch._dynamo.lookup_backend("dnnact"),
    }
    for name, value in pickles.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value, protocol=4))

    _save_graph(folder / "traced_graph.pt")
    _save_diagnostics(folder)
    _save_manifest(folder / "manifest.json")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
