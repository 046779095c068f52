"""What each release promised: its calls still bind, and what it saved opens and works."""

import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers.modeling_utils  # noqa: F401 (the pickle of any of its models imports this)
from torch import nn
from torch.nn import functional

import dnnact
import dnnact.torch as dt
from dnnact._cli import commands
from tests.conftest import needs_onednn
from tests.release import interface
from tests.support.networks import assert_like, needs_jit

RELEASES = sorted(
    path.parent for path in Path(__file__).parent.parent.glob("data/*/interface.json")
)
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def recorded(release, part):
    return json.loads((release / "interface.json").read_text())[part]


def unpickled(release, name):
    return pickle.loads((release / f"{name}.pickle").read_bytes())


def needs(release, name):
    if not (release / name).exists():
        pytest.skip(f"{release.name} had nothing to save as {name}")


def breaks(then, now):
    """Why a call that bound to the parameters `then` could bind otherwise to those of `now`."""
    current = {
        name: (position, kind, default) for position, (name, kind, default) in enumerate(now)
    }
    found = []
    for position, (name, kind, default) in enumerate(then):
        if name == "_stray":  # it refused every keyword that came to it
            continue
        if kind.startswith("VAR_"):
            found += [] if any(kind == own for _, own, _ in now) else [f"{name} is gone"]
        elif name not in current:
            found.append(f"{name} is gone")
        elif current[name][1] not in (kind, "POSITIONAL_OR_KEYWORD"):
            found.append(f"{name} is passed another way")
        elif kind in _POSITIONAL and current[name][0] != position:
            found.append(f"{name} has moved")
        elif default is not None and current[name][2] != default:
            found.append(f"{name} has another default")
    known = {name for name, _, _ in then}
    return found + [
        f"{name} is new and required"
        for name, kind, default in now
        if name not in known and default is None and not kind.startswith("VAR_")
    ]


def test_released_calls_still_bind(release):
    broken = {}
    for path, then in recorded(release, "names").items():
        value = interface.find(path)
        # A module without a constructor of its own has PyTorch's, which varies with its version.
        is_module = isinstance(value, type) and issubclass(value, nn.Module)
        inherited = is_module and value.__init__.__module__.startswith("torch")
        if then is not None and not inherited:
            broken[path] = breaks(then, interface.parameters(value))
    assert len(broken) > 100
    assert {path: reasons for path, reasons in broken.items() if reasons} == {}


def test_the_guard_notices_a_break(release):
    then = recorded(release, "names")["dnnact:elu"]
    for changed, reason in [
        (lambda x, alpha=1.0, *, out=None, backend=None, more=1: 0, None),
        (lambda x, alpha=2.0, *, out=None, backend=None: 0, "alpha has another default"),
        (lambda x, *, alpha=1.0, out=None, backend=None: 0, "alpha is passed another way"),
        (lambda x, beta=1, alpha=1.0, *, out=None, backend=None: 0, "alpha has moved"),
        (lambda x, alpha=1.0, *, out=None: 0, "backend is gone"),
        (lambda x, alpha=1.0, *, out=None, backend=None, more: 0, "more is new and required"),
    ]:
        assert breaks(then, interface.parameters(changed)) == ([reason] if reason else [])


def test_tuples_operators_and_flags_stay(release):
    for name, fields in recorded(release, "fields").items():
        assert list(getattr(dnnact, name)._fields) == fields
    assert set(recorded(release, "operators")) <= set(interface.operator_schemas())
    now = interface.command_flags(commands._parser())
    for command, flags in recorded(release, "commands").items():
        assert set(flags) <= set(now[command])


@pytest.mark.parametrize("kind", ["functions", "classes"])
def test_functions_and_classes_open_as_themselves(release, kind):
    found = unpickled(release, kind)
    assert found and all(value is interface.find(path) for path, value in found.items())


def test_a_cache_and_its_records_open(release):
    with unpickled(release, "cache") as cache:
        assert unpickled(release, "functions")["dnnact:relu"]([-1, 2]).tolist() == [0, 2]
    assert cache.info()[:4] == (0, 1, 7, 1)
    info, entry = unpickled(release, "cache_info"), unpickled(release, "cache_entry")
    assert type(info) is dnnact.CacheInfo and (info.hits, info.misses, info.maxsize) == (2, 1, 7)
    assert type(entry) is dnnact.CacheEntry and entry.hits == 2
    assert str(entry).startswith("elu(alpha=0.5) on float32 (2, 3): simd")


def test_modules_open_and_run_on_dnnact(release):
    x = torch.from_numpy(np.linspace(-7, 7, 20, dtype=np.float32).reshape(5, 4))
    twins = unpickled(release, "twins")
    for name, twin in twins.items():
        assert type(twin) is getattr(dt, name)
        torch.testing.assert_close(twin(x), getattr(nn, name)().double().eval()(x.double()).float())
    assert sum(dnnact.cache_info()[:2]) == len(twins)
    plain, biased, gated = unpickled(release, "modules")
    torch.testing.assert_close(plain(x), x * torch.sigmoid(2 * x))
    torch.testing.assert_close(biased(x), x.tanh())
    torch.testing.assert_close(gated(x, x), x.relu() * x)


def test_a_patched_model_opens_and_pickles_again(release):
    model, x, expected = unpickled(release, "patched_model")
    for candidate in (model, pickle.loads(pickle.dumps(model))):
        with dnnact.Cache() as cache:
            torch.testing.assert_close(candidate(x), expected.float())
        assert {e.op for e in cache.entries()} == {"gelu", "silu", "prelu"}


def test_new_pickles_name_public_modules_only(release):
    for path in release.glob("*.pickle"):
        again = pickle.dumps(pickle.loads(path.read_bytes()), protocol=2)
        named = {
            text.split()[0] for op, text, _ in pickletools.genops(again) if op.name == "GLOBAL"
        }
        ours = {module for module in named if module.startswith("dnnact")}
        assert ours and ours <= set(interface.MODULES)


@pytest.mark.filterwarnings("ignore:.*jit.*deprecated")
@needs_jit
def test_a_saved_graph_runs(release):
    x, bias = torch.linspace(-2, 2, 20).reshape(5, 4), torch.arange(4.0)
    expected = (functional.gelu(x.double() + bias) * x).sum(0, keepdim=True).float()
    torch.testing.assert_close(torch.jit.load(release / "traced_graph.pt")(x, bias), expected)
    assert dnnact.cache_info().misses == 3


def test_packed_weights_open(release):
    needs(release, "packed_weights.pickle")
    found = unpickled(release, "packed_weights")
    assert found["linear"].unpack().tolist() == np.arange(12).reshape(3, 4).tolist()
    assert found["conv"].unpack().tolist() == np.arange(12).reshape(3, 2, 2).tolist()
    assert dnnact.linear(np.ones(4, np.float32), found["linear"]).tolist() == [6, 22, 38]


@needs_onednn
@torch.no_grad()
def test_optimized_models_open_run_on_dnnact_and_restore(release):
    needs(release, "optimized_models.pickle")
    for name, (model, x, expected) in unpickled(release, "optimized_models").items():
        for candidate in (pickle.loads(pickle.dumps(model)), model):
            with dnnact.Cache() as cache:
                assert_like(candidate(x), expected)
            products = [entry for entry in cache.entries() if entry.op in ("linear", "conv")]
            assert products and all(("packed" in e.params) == ("True" in name) for e in products)
        with dnnact.Cache() as cache:
            assert_like(dt.restore(model)(x), expected)
        assert not cache.entries()


def test_rounded_weights_open_with_their_bits(release):
    needs(release, "rounded_weights.pickle")
    values, found = unpickled(release, "rounded_weights")
    x = np.random.default_rng(1).standard_normal((3, 70), np.float32)
    exact = x.astype(np.float64) @ values.T
    for precision, (weight, unpacked) in found.items():
        assert weight.precision == precision and np.array_equal(weight.unpack(), unpacked)
        assert np.linalg.norm(dnnact.linear(x, weight) - exact) < 0.016 * np.linalg.norm(exact)


@torch.no_grad()
def test_models_keep_each_layers_precision_and_compile_again(release):
    needs(release, "models_with_precisions.pickle")
    models = unpickled(release, "models_with_precisions")
    for (precision, compiles), (model, x, expected) in models.items():
        for candidate in (pickle.loads(pickle.dumps(model)), model):
            assert (candidate(x) - expected).norm() < 0.03 * expected.norm()
            summary = dt.summary(candidate)
            kinds = {kind.name: kind.precisions for kind in summary.kinds}
            assert kinds["Linear"] == {precision: 1, "float32": 1} and summary.graphs == compiles
            assert kinds["SelfAttention"] == {"float32": 1}
        assert b"dnnact" not in pickle.dumps(dt.restore(model))


def test_a_manifest_warms_up(release):
    needs(release, "manifest.json")
    assert dnnact.warm_up(release / "manifest.json") == 1
    dnnact.linear(np.ones((2, 70), np.float32), dnnact.pack(np.ones((5, 70), np.float32), "int8"))
    assert dnnact.cache_info()[:2] == (1, 0)


def test_a_summary_and_the_compile_backend_open(release):
    needs(release, "summary.pickle")
    summary = unpickled(release, "summary")
    kinds = {kind.name: (kind.count, kind.on_dnnact) for kind in summary.kinds}
    assert (kinds["Linear"], kinds["Embedding"]) == ((4, 4), (1, 0))
    assert "Embedding" in str(summary) and repr(summary.kinds[0])
    assert unpickled(release, "backend") is torch._dynamo.lookup_backend("dnnact")


@pytest.mark.parametrize("name", ["snapshot.json", "cache.json"])
def test_saved_diagnostics_give_a_report(release, name, capsys):
    needs(release, name)
    assert commands.main(["report", str(release / name)]) == 0
    assert "elu(alpha=0.5)" in capsys.readouterr().out
