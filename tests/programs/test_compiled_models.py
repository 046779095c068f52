"""`optimize(model, compile=True)`."""

import copy
import gc
import pickle
import sys
import tracemalloc
import weakref
from pathlib import Path

import pytest
import torch
import transformers
from torch import nn
from torch._dynamo.utils import counters
from torch.fx.experimental import _config as shapes_config

import dnnact
import dnnact.torch as dt
from dnnact.torch._compile.backend import lower_graph
from tests.conftest import run_python
from tests.support.architectures import inputs_for, tiny
from tests.support.models import GatedMlp
from tests.support.networks import (
    IS_TORCH_2_6,
    assert_like,
    compiled,
    dense,
    in_float64,
    kinds_of,
    operations,
    residual,
)
from tests.support.pretrained import MINILM
from tests.support.small_models import (
    GENERATORS,
    IS_TRANSFORMERS_4,
    KINDS,
    needs_transformers_5,
    prompt,
    request,
    small,
)

TEXTS = ["A short one.", "A rather longer sentence about caches, primitives and their memory."]


@pytest.fixture(autouse=True)
def _without_grad():
    torch.compiler.reset()
    counters.clear()
    with torch.no_grad():
        yield


def graphs():
    return counters["stats"]["unique_graphs"]


def python_calls(work):
    """Of dnnact's own functions."""
    folder, calls = str(Path(dnnact.__file__).parent), []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        work()
    finally:
        sys.setprofile(None)
    return sorted(code.co_name for code in calls if code.co_filename.startswith(folder))


@needs_transformers_5
@pytest.mark.parametrize("kind", KINDS)
def test_pythons_work_does_not_grow_with_the_depth(kind):
    given, found = request(kind, padding="right"), []
    for layers in (1, 2):
        model = dt.optimize(small(kind, layers), precision="bfloat16", compile=True)
        exact = in_float64(model, given)[0]
        assert (model(**given)[0] - exact).norm() < 0.03 * exact.norm()
        # Without the exchange table, Python lends each tensor.
        calls = python_calls(lambda: model(**given))  # noqa: B023
        found.append(calls if hasattr(torch.Tensor, "__dlpack_c_exchange_api__") else 0)
        summary = dt.summary(model)
        assert (
            0 < summary.programs <= 2 * (4 if kind in ("t5", "whisper") else 1)
            and not summary.program_fallbacks
        )
        assert not any(row.fallbacks for row in summary.kinds)
        assert not {"linear", "addmm", "layer_norm", "rsqrt"} & {*summary.left_to_pytorch}
    assert found[0] == found[1] and "rounded_attention" in operations()


@needs_transformers_5
def test_an_encoder_builds_two_graphs():
    model = dt.optimize(small("bert"), compile=True)
    for batch, length in [(4, 4), (2, 64), (1, 5), (3, 7), (1, 64), (7, 16), (1, 2), (2, 512)]:
        given = request("bert", batch, length, "right" if length > 2 * batch else None)
        got, expected = model(**given)[0], in_float64(model, given)[0]
        assert_like(got, expected)
        assert got.stride() == expected.stride()
    summary = dt.summary(model)
    assert summary.graphs == graphs() == 2 and summary.programs == 8
    assert not summary.left_to_pytorch and "Calls of compiled programs: 8" in str(summary)


@pytest.mark.parametrize("name", ["MPNetModel", "DebertaV2Model", "ResNetForImageClassification"])
def test_an_encoder_or_a_resnet_leaves_nothing_to_pytorch(name):
    model = dt.optimize(tiny(name), freeze=True, compile=True)
    given = inputs_for(model, 3)
    assert_like(model(**given)[0], in_float64(model, given)[0])
    summary = dt.summary(model)
    if not (IS_TORCH_2_6 and name == "DebertaV2Model"):  # which traces its positions wrongly
        assert summary.programs == 1 and not summary.left_to_pytorch
        assert not any(row.fallbacks for row in summary.kinds)


@needs_transformers_5
def test_a_long_generate_evicts_nothing_that_is_in_use():
    model = dt.optimize(small("llama", 1), compile=True)
    given = prompt("llama", 2, 5) | {"min_new_tokens": 400, "max_new_tokens": 400}
    with dnnact.Cache(200) as cache:
        kept = torch.ones(7)
        dnnact.gelu(kept), model.generate(**given)
        misses = cache.info().misses
        dnnact.gelu(kept)
    assert cache.info().misses == misses and cache.info().evictions == 0


@pytest.mark.parametrize("kind", [kind for kind in GENERATORS if kind not in ("qwen", "mistral")])
def test_generate_pauses_only_for_its_first_request(kind):
    model, plain = dt.optimize(small(kind), compile=True), small(kind)
    for i, (batch, length) in enumerate([(2, 7), (3, 12), (4, 9)]):
        given = prompt(kind, batch, length, "left") | {"min_new_tokens": 5, "max_new_tokens": 5}
        with torch.compiler.set_stance("fail_on_recompile" if i else "default"):
            assert torch.equal(model.generate(**given), plain.generate(**given))
    assert graphs() <= (2 if kind in ("llama", "gpt2") else 4) or IS_TRANSFORMERS_4
    assert dt.summary(model).programs >= 15 and ("rotary" in operations()) == (kind == "llama")


def test_any_number_of_models_compile():
    for seed in range(20):
        model, x = dense(seed)
        dt.optimize(model.append(nn.Linear(8, 1 + seed)), compile=True)(x)
        assert dt.summary(model).programs == 1


class Scaled(nn.Linear):
    def forward(self, x, mode="123"):
        return super().forward(x) * len(mode)


class Doubled(GatedMlp):
    def forward(self, x):
        return super().forward(x).square()


def test_a_limit_of_dynamos_is_a_counted_fallback():
    layer, x = dt.optimize(Scaled(4, 4), compile=True), torch.ones(2, 4)
    for length in range(1, 21):
        assert_like(
            layer(x, "x" * length), length * (x.double() @ layer.weight.T.double() + layer.bias)
        )
    (row,) = dt.summary(layer).kinds
    assert row.calls == 16 and [*row.fallbacks.values()] == [4] and "limit" in str(row.fallbacks)


class Talkative(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        x = self.first(x)
        print("halfway")
        return self.second(x).relu()


def test_a_graph_break_makes_two_programs(capsys):
    model, x = dt.optimize(Talkative(), compile=True), torch.randn(3, 4)
    assert_like(model(x), dt.restore(copy.deepcopy(model)).double()(x.double()))
    assert dt.summary(model).programs == 2 and capsys.readouterr().out == "halfway\n" * 2


def test_a_failure_after_a_graph_break_is_a_counted_fallback(monkeypatch, capsys):
    def fail_later(graph, inputs, **options):
        assert not graphs_seen
        graphs_seen.append(graph)
        return lower_graph(graph, inputs, **options)

    graphs_seen = []
    monkeypatch.setattr("dnnact.torch._compile.module.lower_graph", fail_later)
    model, x = dt.optimize(Talkative(), compile=True), torch.randn(3, 4)
    assert_like(model(x), dt.restore(copy.deepcopy(model)).double()(x.double()))
    assert capsys.readouterr().out == "halfway\n" * 2
    assert "torch.compile failed" in str(kinds_of(model)["Talkative"].fallbacks)


@pytest.mark.parametrize("function", [lambda x, n: x / n + 1, lambda x, n: x * (1 / n) + 1])
def test_integers_and_a_free_number_give_floats(function):
    fast, x = torch.compile(function, backend="dnnact", dynamic=True), torch.arange(7)
    torch.testing.assert_close(fast(x, 4), function(x, 4))


def test_errors_are_pytorchs():
    model, x = dense()
    dt.optimize(model, compile=True)(x)
    with pytest.raises(RuntimeError, match=r"^(mm: )?mat1 and mat2 shapes cannot be multiplied"):
        model(x[..., :5])
    with pytest.raises(TypeError, match="compile must be True or False"):
        dt.optimize(model, compile="yes")
    assert dt.summary(model).programs == 1


def _double(module):
    module.register_forward_hook(lambda _, inputs, y: 2 * y)


def _wrap(module):
    inner = module.forward
    module.forward = lambda x: 2 * inner(x)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: _double(m[2].up_proj),
        lambda m: _wrap(m[2].down_proj),
        lambda m: m[0].weight.data.mul_(2),
        lambda m: m.load_state_dict(dense(1)[0].state_dict()),
        lambda m: m.load_state_dict(dense(1)[0].state_dict(), assign=True),
        lambda m: setattr(m[2], "act_fn", nn.Tanh()),
        lambda m: setattr(m[3], "eps", 1.0),
        lambda m: m.double(),
        lambda m: setattr(m[2].up_proj, "__class__", Scaled),
        lambda m: setattr(m[2], "__class__", Doubled),
    ],
)
def test_a_change_shows_in_the_next_call(change):
    (model, x), plain = dense(), dense()[0]
    dt.optimize(model, freeze=True, compile=True)
    for _ in range(3):  # Dynamo has shortcuts for later calls
        model(x)
    change(model), change(plain)
    got = model(x.to(model[0].weight.dtype))
    assert_like(got.float(), plain.double()(x.double()))
    assert dt.summary(model).programs


def test_a_decoder_follows_a_change_of_dtype():
    model, given = dt.optimize(small("llama", 1), freeze=True, compile=True), request("llama")
    for _ in range(3):
        model(**given)
    got, exact = model.bfloat16()(**given)[0], in_float64(model, given)[0]
    assert got.dtype is torch.bfloat16 and (got - exact).norm() < 0.03 * exact.norm()


def test_a_replaced_class_forward_shows(monkeypatch):
    model, x = dense()
    dt.optimize(model, compile=True)(x)
    monkeypatch.setattr(nn.Linear, "forward", lambda self, x: x @ self.weight.T)
    assert_like(model(x), dense()[0].double()(x.double()))


def test_a_child_keeps_a_precision_of_its_own():
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 64), nn.Linear(64, 16))
    dt.optimize(model.eval(), precision="int8", compile=True)(x := torch.randn(3, 64))

    def precisions():
        dnnact.cache_clear()
        model(x)
        return {e.shapes[1]: e.params.get("precision") for e in dnnact.cache_entries()}

    assert precisions() == {(32, 64): "int8", (64, 32): None, (16, 64): "int8"}
    dt.optimize(model[3])
    assert precisions() == {(32, 64): "int8", (64, 32): None, (16, 64): None}


@pytest.mark.parametrize("make", [dense, residual])
@pytest.mark.parametrize("bare", [False, True])
def test_inductors_freezing_changes_nothing(bare, make):
    (model, x), plain = make(), make()[0].double()
    with torch._inductor.config.patch(freezing=True):
        fast = compiled(model) if bare else dt.optimize(model, freeze=True, compile=True)
        for _ in range(2):
            assert_like(fast(x), plain(x.double()))
            model[0].weight.mul_(2), plain[0].weight.mul_(2)
    assert all(e.params["packed"] for e in dnnact.cache_entries() if e.op in ("linear", "conv"))
    assert dt.summary(model).programs == 2


def test_inference_tensors_are_packed():
    with torch.inference_mode():
        model = dt.optimize(nn.Linear(64, 16).eval(), precision="int8", compile=True)
        model(torch.ones(2, 64))
    assert dnnact.cache_entries()[0].params["precision"] == "int8" and dt.summary(model).programs


def test_with_grad_it_runs_as_optimize_alone_does():
    (model, x), plain = dense(), dense()[0].double()
    dt.optimize(model, compile=True)
    with torch.enable_grad():
        model(x).square().sum().backward(), plain(x.double()).square().sum().backward()
    torch.testing.assert_close(
        model[0].weight.grad.double(), plain[0].weight.grad, atol=1e-3, rtol=1e-3
    )
    assert graphs() == 0 and "linear" in operations()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_it_copies_pickles_and_restores(clone):
    model, given = dt.optimize(small("bert", 1), compile=True), request("bert")
    expected = model(**given)[0]
    other = clone(model)
    assert torch.equal(other(**given)[0], expected) and dt.summary(other).programs == 1
    dnnact.cache_clear()
    assert vars(dt.restore(other)).keys() == vars(small("bert", 1)).keys()
    assert_like(other(**given)[0], expected.double())
    assert not operations()


def test_it_leaves_no_setting_changed_and_keeps_no_model_alive():
    def settings():
        return torch._dynamo.config.get_config_copy(), shapes_config.get_config_copy()

    (model, x), before = dense(), settings()
    dt.optimize(model, freeze=True, compile=True)(x)
    assert settings() == before
    watched = weakref.ref(model), weakref.ref(model[0].weight.untyped_storage())
    del model
    gc.collect(), gc.collect()
    assert [reference() for reference in watched] == [None, None]


@pytest.mark.large
@pytest.mark.parametrize("library", ["SentenceTransformer", "CrossEncoder", "pipeline"])
def test_libraries_reach_the_compiled_model(library):
    import sentence_transformers

    if library == "pipeline":
        pipeline = transformers.pipeline("feature-extraction", MINILM)
        model, run = pipeline.model, lambda: pipeline(TEXTS[1])
    elif library == "CrossEncoder":
        model = sentence_transformers.CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")
        run = lambda: model.predict([TEXTS, TEXTS[::-1]])  # noqa: E731
    else:
        model = sentence_transformers.SentenceTransformer(MINILM)
        run = lambda: model.encode(TEXTS)  # noqa: E731
    expected = run()
    dt.optimize(model, freeze=True, compile=True)
    torch.testing.assert_close(torch.tensor(run()), torch.tensor(expected), atol=1e-4, rtol=1e-4)
    assert dt.summary(model).programs == graphs() == 1 and "attention" in operations()


@pytest.mark.parametrize("change", [nn.Module.bfloat16, nn.Module.requires_grad_])
def test_the_bare_backend_notices_a_change_to_the_parameters(change):
    class Typed(nn.Linear):
        def forward(self, x):
            return super().forward(x.to(self.weight.dtype))

    model, x = nn.Sequential(Typed(4, 4).requires_grad_(False)).eval(), torch.randn(3, 4)
    fast = compiled(model)
    with torch.enable_grad():
        for _ in range(3):
            fast(x)
        change(model)
        got, expected = fast(x), model(x)
    assert (got.dtype, got.requires_grad) == (expected.dtype, expected.requires_grad)
    torch.testing.assert_close(got, expected, atol=0.02, rtol=0.02)
    assert "linear" in operations()


class Interrupted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(64, 64)

    def forward(self, x):
        x = self.layer(x)
        torch._dynamo.graph_break()
        return x.tanh()


def test_layers_that_share_a_graph_keep_their_own_precisions():
    plain = nn.Sequential(*[Interrupted() for _ in range(4)]).eval()
    models, x = [copy.deepcopy(plain) for _ in range(2)], torch.randn(3, 64)
    for model, compiles in zip(models, (True, False), strict=True):
        dt.optimize(model, precision="int8", compile=compiles)
        dt.optimize(model[1])
        dt.optimize(model[2], precision="bfloat16")
    torch.testing.assert_close(models[0](x), models[1](x), atol=1e-6, rtol=0)
    assert kinds_of(models[0])["Linear"].precisions == {"int8": 2, "float32": 1, "bfloat16": 1}
    assert dt.summary(models[0]).programs >= 4


def test_an_encoder_and_decoder_with_a_head():
    halves = {f"{half}_layers": 1 for half in ("encoder", "decoder")}
    config = transformers.BartConfig(vocab_size=50, d_model=32, **halves)
    model = transformers.BartForSequenceClassification(config).eval()
    ids = torch.tensor([[0, 7, 9, config.eos_token_id]])
    exact = copy.deepcopy(model).double()(ids).logits
    assert_like(dt.optimize(model, compile=True)(ids).logits, exact)
    assert "linear" in operations()


def test_an_interpreter_that_cannot_compile_is_a_counted_fallback(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("torch.compile is not supported on Python 9")

    monkeypatch.setattr(torch, "compile", refuse)
    (model, x), plain = dense(), dense()[0].double()
    dt.optimize(model, compile=True)
    for _ in range(2):
        assert_like(model(x), plain(x.double()))
    rows = kinds_of(model)
    ((reason, count),) = rows["Sequential"].fallbacks.items()
    assert "Python 9" in reason and count == 2 and rows["Linear"].calls == 8


def bytes_kept_for_each_graph(make):
    def cycle():
        model = make().eval()
        dt.optimize(model, compile=True)(torch.ones(2, next(model.parameters()).shape[1]))
        summary = dt.summary(model)
        dt.restore(model)
        assert summary.programs
        return summary.graphs

    def held():
        torch._dynamo.utils.clear_compilation_metrics()  # Dynamo keeps the last 64
        gc.collect(), gc.collect()
        return tracemalloc.get_traced_memory()[0]

    cycle()
    tracemalloc.start()
    cycle()
    kept = []
    for _ in range(3):
        before, built = held(), cycle()
        kept.append((held() - before) // built)
    tracemalloc.stop()
    return sorted(kept)[1]  # now and then, one of Python's own tables grows


@pytest.mark.resources
def test_restoring_frees_what_compiling_kept():
    """In a process of its own, since pytest keeps what Dynamo logs."""
    done = run_python(
        """
        from tests.programs.test_compiled_models import *
        torch.set_grad_enabled(False)
        for make in (lambda: dense()[0], lambda: nn.Sequential(Interrupted())):
            print(bytes_kept_for_each_graph(make))
        """
    )
    whole, in_pieces = map(int, done.stdout.split())
    assert max(whole, in_pieces) < 50_000  # Dynamo's own records of each graph stay
