"""`precision` and autocast in whole models, under `optimize` and under the compile backend."""

import copy
import gc
import pickle
from collections import Counter

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers.pytorch_utils import Conv1D

import dnnact
import dnnact.torch as dt
from tests.support import pretrained
from tests.support.int8 import relative_error
from tests.support.models import GatedMlp
from tests.support.networks import kinds_of


def compiled(model, **options):
    torch.compiler.reset()
    return torch.compile(model, backend="dnnact", options=options)


each_way = pytest.mark.parametrize("prepare", [dt.optimize, compiled])


def network(dtype=torch.float32):
    torch.manual_seed(0)
    layers = nn.Linear(64, 96), nn.GELU(), GatedMlp(96, 128), Conv1D(80, 96), nn.Linear(80, 3)
    return nn.Sequential(*layers).to(dtype).eval(), torch.randn(2, 5, 64).to(dtype)


def gate_shape(prepare):
    """In a graph, the gate and its other factor are one product."""
    return (256 if prepare is compiled else 128, 96)


def products():
    """The precision of each weight's shape, among the calls since the cache was cleared."""
    entries = [entry for entry in dnnact.cache_entries() if entry.op == "linear"]
    dnnact.cache_clear()
    return {entry.shapes[1]: entry.params.get("precision") for entry in entries}


def error(got, model, x):
    with torch.no_grad():
        exact = dt.restore(copy.deepcopy(model)).double()(x.double())
    return relative_error(got.detach().double(), exact)


def packed_bytes():
    gc.collect()
    return dnnact.Cache().snapshot()["packed_bytes"]


@each_way
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
@torch.no_grad()
def test_products_run_at_the_precision_at_every_batch_size(precision, dtype, prepare):
    model, x = network(dtype)
    state, plain = copy.deepcopy(model.state_dict()), copy.deepcopy(model)
    fast = prepare(model, precision=precision)
    for given in (x, x[:1, :1], x.repeat(20, 1, 1)):
        y = fast(given)
        # The last layer is too small to gain.
        lowered = dict.fromkeys([(96, 64), gate_shape(prepare), (96, 128), (80, 96)], precision)
        assert products() == lowered | {(3, 80): None}
        assert (y.dtype, y.stride()) == (dtype, plain(given).stride())
        assert error(y, plain, given) < (0.02 if precision == "int8" else 0.008)
    assert not any(kind.fallbacks for kind in dt.summary(fast).kinds)
    own = str(dtype).removeprefix("torch.")
    assert Counter(kinds_of(fast)["Linear"].precisions) == Counter([precision] * 12 + [own] * 3)
    assert kinds_of(fast)["Conv1D"].precisions == {precision: 3}
    assert kinds_of(fast)["GELU"].precisions == {own: 3} and precision in str(dt.summary(fast))
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)


@each_way
def test_training_and_gradients_stay_exact(prepare):
    model, x = network()
    fast = prepare(model, precision="int8")
    assert error(fast(x), model, x) < 1e-5
    with torch.no_grad():
        assert error(fast.train()(x), model, x) < 1e-5
    assert {*products().values()} == {None}


@torch.no_grad()
def test_a_child_has_its_own_precision():
    model, x = network()
    dt.optimize(model, precision="int8")(x)
    products()
    dt.optimize(model[0])
    dt.optimize(model[2].up_proj, precision="bfloat16")
    model(x)
    found = [
        (e.shapes[1], e.params.get("precision")) for e in dnnact.cache_entries() if e.op == "linear"
    ]
    assert {*found} == {
        ((96, 64), None),
        ((128, 96), "bfloat16"),
        ((128, 96), "int8"),
        ((96, 128), "int8"),
        ((80, 96), "int8"),
        ((3, 80), None),
    }
    dt.optimize(model)(x)
    products()
    dt.optimize(model[0], precision="int8")
    model(x)
    assert {shape for shape, precision in products().items() if precision} == {(96, 64)}


@torch.no_grad()
def test_copies_keep_it_and_restore_ends_it():
    model, x = network()
    before, expected = packed_bytes(), model(x)
    y = dt.optimize(model, precision="int8")(x)
    assert packed_bytes() > before and not torch.equal(y, expected)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(other(x), y)
    del other
    assert torch.equal(dt.restore(model)(x), expected) and packed_bytes() == before


@each_way
@torch.no_grad()
def test_a_changed_weight_shows(prepare):
    model, x = network()
    fast = prepare(model, precision="int8")
    fast(x)
    for layer in (model[0], model[2].up_proj, model[3]):
        layer.weight.data.mul_(-3)
        assert error(fast(x), model, x) < 0.032  # four layers' independent errors of 1.6%
    assert products()[gate_shape(prepare)] == "int8"


@torch.no_grad()
def test_hooks_see_the_same_precision():
    model, x = network()
    y = dt.optimize(model, precision="int8")(x)
    products()
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert relative_error(model(x), y) < 0.005
    assert products()[128, 96] == "int8"


@torch.no_grad()
def test_a_weight_that_int8_cannot_take_stays_exact():
    model, x = network()
    model[0].weight[7, 7] = torch.inf
    expected = model[0](x)
    torch.testing.assert_close(dt.optimize(model, precision="int8")[0](x), expected)
    assert products() == {(96, 64): None}
    model, x = network(torch.float64)
    assert error(dt.optimize(model, precision="int8")(x), model, x) < 1e-12
    assert {*products().values()} == {None}


@pytest.mark.parametrize("precision", ["int4", "INT8", torch.int8, True])
def test_an_unknown_precision_changes_nothing(precision):
    model, x = network()
    with pytest.raises((TypeError, ValueError), match="optimize: precision must be"):
        dt.optimize(model, precision=precision)
    assert type(model[1]) is nn.GELU and "forward" not in vars(model)
    with pytest.raises(Exception, match="precision must be"):
        compiled(model, precision=precision)(x)


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key = nn.Linear(64, 48), nn.Linear(64, 16, bias=False)

    def forward(self, x):
        query, key = self.query(x), self.key(x)
        return query.view(-1), key


@pytest.mark.parametrize("shape", [(1, 1, 64), (3, 1, 64), (2, 7, 64)])
@torch.no_grad()
def test_products_of_one_input_quantize_it_once_and_give_their_own_tensors(shape):
    model, x = Projections().eval(), torch.randn(shape)
    got = compiled(model, precision="int8")(x)
    assert products() == {(64, 64): "int8"}
    assert [y.stride() for y in got] == [y.stride() for y in model(x)]
    assert got[0].untyped_storage().data_ptr() != got[1].untyped_storage().data_ptr()
    for y, layer in zip(got, model.children(), strict=True):
        alone = dnnact.linear(x, dnnact.pack(layer.weight, "int8"), layer.bias)
        assert torch.equal(y.view(-1), alone.view(-1))


@pytest.mark.parametrize("options", [{}, {"freeze": True}, {"precision": "int8"}], ids=str)
@pytest.mark.parametrize("low", [torch.bfloat16, torch.float16], ids=str)
@each_way
@torch.no_grad()
def test_products_run_under_autocast(prepare, low, options):
    model, x = network()
    fast = prepare(model, **options)
    for given in (x, x.repeat(20, 1, 1)):
        with torch.autocast("cpu", low):
            y = fast(given)
        assert y.dtype == low and error(y, model, given) < 0.025
        usual = "bfloat16" if options and low is torch.bfloat16 else None
        found = products()
        assert len(found) == 5 and found[96, 64] == options.get("precision", usual)
    kinds = [kind for kind in dt.summary(fast).kinds if kind.name in ("Linear", "Conv1D")]
    assert len(kinds) == 2 and all(kind.calls and not kind.fallbacks for kind in kinds)


@pytest.mark.parametrize(
    "run", [lambda m, x: m(x), lambda m, x: checkpoint(m, x, use_reentrant=False)]
)
def test_gradients_under_autocast(run):
    model, x = network()
    exact = copy.deepcopy(model).double()
    exact(x.double()).square().sum().backward()
    with torch.autocast("cpu"):
        y = run(dt.optimize(model), x)
    y.float().square().sum().backward()
    assert y.dtype == torch.bfloat16 and dnnact.cache_info().backward_hits >= 6
    for got, expected in zip(model.parameters(), exact.parameters(), strict=True):
        assert got.grad.dtype == torch.float32 and relative_error(got.grad, expected.grad) < 0.03


@torch.no_grad()
def test_a_residual_keeps_its_dtype_under_autocast():
    def block(x, weight):
        return (functional.linear(x, weight) + x).relu()

    x, weight = torch.randn(5, 64), torch.randn(64, 64) / 8
    with torch.autocast("cpu"):
        torch.testing.assert_close(compiled(block)(x, weight), block(x, weight), atol=0.04, rtol=0)
    assert products() == {(64, 64): None}


@pytest.mark.large
@pytest.mark.parametrize(("precision", "most"), [("int8", 0.05), ("bfloat16", 0.012)])
@torch.inference_mode()
def test_minilm_on_real_text(precision, most):
    model, x = pretrained.minilm(), pretrained.text_tokens(pretrained.MINILM, 3, 64)
    exact = copy.deepcopy(model).double()(x)[0]
    assert relative_error(dt.optimize(model, precision=precision)(x)[0], exact) < most
    assert {*products().values()} == {precision}


@pytest.mark.large
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", pretrained.SMOL])
@torch.inference_mode()
def test_a_language_model_with_its_tied_output_layer(name):
    model = pretrained.load(name, transformers.AutoModelForCausalLM)
    x = pretrained.text_tokens(name, 4, 128)
    expected = model(x).logits
    assert pretrained.divergence(dt.optimize(model, precision="int8")(x).logits, expected) < 0.01
    found = products()
    assert found.pop(model.lm_head.weight.shape) is None and {*found.values()} == {"int8"}
    assert kinds_of(model)["Linear"].precisions["float16"] == 1


class Words(nn.Module):
    """Its inner layers are as wide as its table of positions is long."""

    def __init__(self, is_tied):
        super().__init__()
        self.words, self.positions = nn.Embedding(300, 64), nn.Embedding(128, 64)
        self.inner = nn.Sequential(
            *(nn.Linear(*sizes) for sizes in [(64, 128), (128, 96), (96, 128), (128, 64)])
        )
        self.scores = nn.Linear(64, 300)
        if is_tied:
            self.scores.weight = self.words.weight

    def forward(self, ids):
        return self.scores(self.inner(self.words(ids) + self.positions(ids % 128)))


def exported(model, **keywords):
    return dt.export(model, (torch.ones(2, 5).long(),), dynamic_shapes=(None,), **keywords)


def compiled_in_place(model, **keywords):
    return dt.optimize(model, compile=True, **keywords)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("prepare", [dt.optimize, compiled, exported])
@torch.no_grad()
def test_int8_spares_an_output_layer_by_its_role(prepare, is_tied):
    model, ids = Words(is_tied).eval(), torch.arange(10).view(2, 5)
    expected, fast = model(ids), prepare(model, precision="int8")
    assert relative_error(fast(ids), expected) < 0.03
    entries = dnnact.cache_snapshot()["entries"]
    (last,) = [own for own in entries if own["op"] == "linear" and own["shapes"][1] == (300, 64)]
    assert (last["dtype"], last["dtypes"][1]) == ("float32", "float16")
    assert [*products().values()].count("int8") == 4
    if prepare is not exported:
        assert kinds_of(fast)["Linear"].precisions == {"int8": 4, "float16": 1}


@pytest.mark.parametrize(
    ("size", "dtype"), [(1e6, torch.float32), (1e-7, torch.float32), (1, torch.bfloat16)]
)
@pytest.mark.parametrize("prepare", [dt.optimize, compiled])
@torch.no_grad()
def test_an_output_layer_that_float16_would_harm_stays_as_it_is(prepare, size, dtype):
    model, ids = Words(is_tied=False).eval().to(dtype), torch.arange(10).view(2, 5)
    for parameter in model.scores.parameters():
        parameter *= size
    expected, fast = model(ids), prepare(model, precision="int8")
    got = fast(ids)
    assert got.dtype == dtype and relative_error(got.float(), expected.float()) < 0.03
    assert "float16" not in kinds_of(fast)["Linear"].precisions


@pytest.mark.parametrize("prepare", [dt.optimize, compiled_in_place, exported])
@torch.no_grad()
def test_exact_takes_names_and_patterns(prepare):
    model = Words(is_tied=False).eval()
    with pytest.raises(
        ValueError, match="'socres', which matches no module; did you mean 'scores'"
    ):
        prepare(model, precision="int8", exact=["inner", "socres"])
    with pytest.raises(TypeError, match="exact must be a list"):
        prepare(model, precision="int8", exact="scores")
    assert "forward" not in vars(model)
    prepare(model, precision="int8", exact=["scores", "*.[12]"])(torch.ones(2, 5).long())
    assert {shape for shape, precision in products().items() if precision} == {(128, 64), (64, 128)}
