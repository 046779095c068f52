"""`optimize`, `restore` and `summary`: the plain model's answers, whatever is done to it later."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune
from transformers.activations import ACT2FN
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.models.t5.modeling_t5 import T5LayerNorm
from transformers.pytorch_utils import Conv1D

import dnnact
import dnnact.torch as dt
from dnnact.torch._ops import frozen
from tests.conftest import ROOT, needs_onednn
from tests.support.networks import assert_like, dense, operations, randomized, residual

every_network = pytest.mark.parametrize("make", [dense, pytest.param(residual, marks=needs_onednn)])
frozen_or_not = pytest.mark.parametrize("freeze", [False, True])


def pair(make, freeze=False, compile=False):
    """The optimized model, a plain one in float64, and an input."""
    model, x = make()
    plain = copy.deepcopy(model).double()
    assert dt.optimize(model, freeze=freeze, compile=compile) is model
    return model, plain, x


@pytest.mark.parametrize(
    ("module", "shape", "used"),
    [
        (nn.Linear(6, 5), (3, 6), {"linear"}),
        (nn.Sequential(Conv1D(5, 6), ACT2FN["gelu_new"]), (2, 3, 6), {"linear", "gelu"}),
        (nn.Sequential(nn.Linear(6, 5), nn.Dropout(), nn.ReLU6(True)), (6,), {"linear", "clip"}),
        (nn.LayerNorm(6), (3, 6), {"layer_norm"}),
        (nn.RMSNorm(6, eps=0.1), (3, 6), {"rms_norm"}),
        (LlamaRMSNorm(6), (3, 6), {"rms_norm"}),
        (T5LayerNorm(6), (3, 6), {"rms_norm"}),
        (GemmaRMSNorm(6), (3, 6), {"rms_norm"}),
        (nn.Sequential(nn.Softmax(0), nn.LogSoftmax(1)), (3, 6), {"softmax", "log_softmax"}),
        *(
            pytest.param(layer, (2, 16, *[5] * rank), {"conv"}, marks=needs_onednn)
            for rank, layer in [
                (1, nn.Conv1d(16, 16, 3, groups=2)),
                (2, nn.Conv2d(16, 4, 3, padding=1, padding_mode="reflect")),
                (3, nn.Conv3d(16, 16, 3, groups=2)),
            ]
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_kind_of_module(module, shape, used):
    plain = randomized(module)
    model, x = dt.optimize(copy.deepcopy(plain)), torch.randn(shape, requires_grad=True)
    with torch.no_grad():
        torch.testing.assert_close(model(x), plain(x))
    assert operations() == used
    dnnact.cache_clear()
    got, expected = model(x), plain(x)
    assert operations() == used
    assert got.stride() == expected.stride()
    gradients = [
        torch.autograd.grad(y.sin().sum(), [x, *m.parameters()])
        for y, m in ((got, model), (expected, plain))
    ]
    torch.testing.assert_close((got, gradients[0]), (expected, gradients[1]), atol=1e-4, rtol=1e-4)
    for dtype in (torch.bfloat16, torch.float64):
        with torch.no_grad():
            got, expected = (m.to(dtype)(x.to(dtype)) for m in (model, plain))
        torch.testing.assert_close(got, expected, atol=0.05, rtol=0.05)


@torch.no_grad()
def test_neighbours_are_fused_only_when_compiled():
    model, plain, x = pair(dense)
    assert_like(model(x), plain(x.double()))
    assert operations() == {"linear", "gelu", "silu", "layer_norm"}
    dnnact.cache_clear()
    assert_like(dt.optimize(model, compile=True)(x), plain(x.double()))
    assert operations() == {"linear", "linear:gelu", "gated_activation:silu", "layer_norm"}


@needs_onednn
@torch.no_grad()
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_frozen_convolutions_fold_their_norms_and_give_pytorchs_strides(layout):
    model, plain, x = pair(residual, freeze=True, compile=True)
    x, seen = x.contiguous(memory_format=layout), []
    state = copy.deepcopy(model.state_dict())
    strides = copy.deepcopy(plain).float()(x).stride()
    assert_like(model(x), plain(x.double()))
    assert operations() == {"conv", "conv:relu", "mul", "max_pool"} and model(x).stride() == strides
    assert all(entry.params["packed"] for entry in dnnact.cache_entries() if entry.op == "conv")
    model[4].second.register_forward_hook(
        lambda _, inputs, y: seen.append(y.is_contiguous(memory_format=layout))
    )
    assert_like(model(x), plain(x.double()))
    assert seen == [True]
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)


@needs_onednn
@torch.no_grad()
def test_unfrozen_convolutions_fold_their_norms_in_each_call():
    model, plain, x = pair(residual, compile=True)
    assert_like(model(x), plain(x.double()))
    assert (
        "conv:relu" in operations()
        and "packed" not in dnnact.cache_report().partition("Entries")[2]
    )


@every_network
@torch.no_grad()
def test_any_change_to_a_weight_or_statistic_shows(make):
    model, plain, x = pair(make)
    for change in (lambda t: t.data.mul_(1.1), lambda t: t.detach().numpy().__iadd__(0.1)):
        model(x)
        for tensor in (*model.state_dict().values(), *plain.state_dict().values()):
            if tensor.is_floating_point():
                change(tensor)
        assert_like(model(x), plain(x.double()))
    assert {"linear", "conv"} & operations()


@every_network
@frozen_or_not
def test_training_gives_pytorchs_weights(make, freeze):
    model, plain, x = pair(make, freeze)
    for network, given in ((model, x), (plain, x.double())):
        optimizer = torch.optim.SGD(network.parameters(), 0.01)
        for training in (True, False, True):
            network.train(training)(given).square().mean().backward()
            optimizer.step()
            with torch.no_grad():
                network.eval()(given)
    assert dnnact.cache_info().backward_hits > 0
    with torch.no_grad():
        assert_like(model(x), plain(x.double()))


@every_network
@pytest.mark.parametrize("way", ["optimize", "compile"])
@torch.no_grad()
def test_freezing_follows_instances_load_state_dict_and_to(make, way):
    torch.compiler.reset()
    (first, x), (second, _) = make(), make(seed=1)
    for model in (first, second):
        plain = copy.deepcopy(model)
        fast = (
            dt.optimize(model, freeze=True)
            if way == "optimize"
            else torch.compile(model, backend="dnnact", options={"freeze": True})
        )
        for change in (
            lambda m: m,
            lambda m: m.load_state_dict(make(seed=2)[0].state_dict()),
            lambda m: m.load_state_dict(make(seed=3)[0].state_dict(), assign=True),
            lambda m: m.to(torch.bfloat16).to(torch.float32),
        ):
            change(model), change(plain)
            assert_like(fast(x), copy.deepcopy(plain).double()(x.double()))
    assert any(entry.params.get("packed") for entry in dnnact.cache_entries())


def test_inference_tensors_are_packed_and_packed_copies_die_with_their_model():
    with torch.inference_mode():
        model, plain, x = pair(dense, freeze=True)
        assert_like(model(x), plain(x.double()))
    assert any(entry.params.get("packed") for entry in dnnact.cache_entries())
    model = pair(dense, freeze=True)[0]
    with torch.no_grad():
        model(x)
    (entry,) = vars(model[0].weight)[frozen._ATTRIBUTE].values()
    packed = weakref.ref(entry[1][0])
    del model, entry
    gc.collect()
    assert packed() is None


def _wrap(module):
    inner = module.forward
    module.forward = lambda x: 2 * inner(x)


@pytest.mark.parametrize("prepare", [dt.patch, dt.optimize])
@pytest.mark.parametrize(
    "change",
    [
        lambda m: _wrap(m[2].act_fn),
        lambda m: _wrap(m[0]),
        lambda m: m[1].register_forward_pre_hook(lambda _, inputs: -inputs[0]),
        lambda m: m[2].gate_proj.register_forward_hook(lambda *call: call[2] + 1),
        lambda m: nn.modules.module.register_module_forward_hook(lambda *call: call[2] * 1.5),
        lambda m: m.__setitem__(1, nn.Softsign()),
        lambda m: m.append(nn.Tanh()),
        lambda m: setattr(m[0], "bias", None),
        lambda m: setattr(m[3], "eps", 3.0),
        lambda m: nn.utils.parametrize.register_parametrization(m[0], "weight", nn.Tanh()),
        lambda m: prune.l1_unstructured(m[0], "weight", 0.5),
    ],
)
@torch.no_grad()
def test_what_changes_later_is_honoured(prepare, change):
    results = []
    for is_plain in (True, False):
        model, x = dense()
        if not is_plain:
            prepare(model)
        model(x)
        handle = change(model)
        results.append(model(x))
        if isinstance(handle, torch.utils.hooks.RemovableHandle):
            handle.remove()
    assert_like(results[1], results[0].double())
    assert operations()


class Counting(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return functional.linear(x, self.weight) * self.calls


SCALE = [1.0]


class ReadsGlobal(nn.Linear):
    def forward(self, x):
        return functional.linear(x, self.weight) * SCALE[0]


class AsksMode(nn.Linear):
    def forward(self, x):
        y = functional.linear(x, self.weight)
        return y if torch.is_grad_enabled() else -y


class AsksIdentity(nn.Linear):
    def forward(self, x):
        y = functional.linear(x, self.weight)
        return y if x.contiguous() is x else -y


class EditsInput(nn.Linear):
    def forward(self, x):
        y = functional.linear(x, self.weight)
        x *= 2
        return torch.relu(y) + x


@pytest.mark.parametrize("kind", [Counting, ReadsGlobal, AsksMode, AsksIdentity, EditsInput])
def test_a_subclass_runs_as_it_is_written(kind):
    plain = nn.Sequential(kind(4, 4), nn.Tanh(), nn.Linear(4, 4))
    model = dt.optimize(copy.deepcopy(plain))
    for SCALE[0], grad in ((2.0, True), (3.0, False)):
        inputs = torch.ones(2, 4), torch.ones(2, 4)
        with torch.set_grad_enabled(grad):
            torch.testing.assert_close(model(inputs[0]), plain(inputs[1]))
        torch.testing.assert_close(*inputs)
    assert "linear" in operations()


def test_what_dnnact_cannot_run_stays_with_pytorch():
    model, x = residual()
    plain = copy.deepcopy(model)
    dt.optimize(model, freeze=True)
    with torch.no_grad():
        torch.testing.assert_close(model.double()(x.double()), plain.double()(x.double()))
    assert "conv" not in operations() and "convolution" in str(dt.summary(model))
    model, x = dense()
    dt.optimize(model)
    with torch.autocast("cpu"):
        assert model[:3](x).dtype == torch.bfloat16
        assert model[3](torch.ones(2, 8)).dtype == torch.float32
    assert {"gelu", "linear", "layer_norm"} <= operations()
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        model(x[..., 1:])
    with pytest.raises(RuntimeError, match="same dtype"):
        model(x.double())
    assert model.to("meta")(x.to("meta")).is_meta


@pytest.mark.parametrize("prepare", [dt.patch, dt.optimize])
@pytest.mark.parametrize(
    "duplicate", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_restore(prepare, duplicate):
    def make():
        return dense()[0].extend([ACT2FN["gelu_python"], ACT2FN["quick_gelu"]])

    model, plain, x = make(), make(), dense()[1]
    prepare(model)
    model = duplicate(model)
    torch.testing.assert_close(model(x), plain(x))
    assert operations()
    dnnact.cache_clear()
    assert torch.equal(dt.restore(model)(x), plain(x)) and not operations()
    for ours, theirs in zip(model.modules(), plain.modules(), strict=True):
        assert (type(ours), vars(ours).keys()) == (type(theirs), vars(theirs).keys())


def test_restore_reaches_a_wrapped_forward_and_the_first_releases_pickles():
    model, _, x = pair(dense)
    _wrap(model[0])
    model(x)
    assert "linear" in operations()
    dnnact.cache_clear()
    dt.restore(model)(x)
    old, x, expected = pickle.loads((ROOT / "tests/data/3bee022/patched_model.pickle").read_bytes())
    torch.testing.assert_close(dt.restore(old)(x), expected.float())
    assert not operations() and b"dnnact" not in pickle.dumps(old)


def test_summary():
    model = nn.ModuleList(
        [
            dense()[0],
            nn.Embedding(3, 4),
            nn.TransformerEncoderLayer(8, 2, 8, activation=nn.GELU(), batch_first=True),
        ]
    )
    assert "optimize has not been called" in str(dt.summary(model))
    assert not [name for name in dt.patch(model).replaced if name.startswith("2")]
    kinds = {kind.name: kind for kind in dt.summary(dt.optimize(model)).kinds}
    assert [
        (kinds[name].count, kinds[name].on_dnnact) for name in ("Linear", "GELU", "Embedding")
    ] == [(6, 4), (2, 1), (1, 0)]
    assert "TransformerEncoderLayer" in next(iter(kinds["Linear"].reasons))


def test_bad_arguments():
    for function in (dt.optimize, dt.restore, dt.summary):
        with pytest.raises(TypeError, match=r"model must be a torch\.nn\.Module"):
            function(torch.ones(1))
    with pytest.raises(TypeError, match="freeze must be True or False"):
        dt.optimize(nn.ReLU(), freeze="no")


def test_without_onednn_convolutions_run_but_train_in_pytorch():
    dnnact.configure(backend="simd")
    model, x = residual()
    exact = copy.deepcopy(model).double()
    dt.optimize(model, freeze=True)
    with torch.no_grad():
        assert_like(model(x), exact(x.double()))
    assert any(entry.op.startswith("conv") for entry in dnnact.cache_entries())
    for own, given in ((model, x), (exact, x.double())):
        own.requires_grad_()(given).sum().backward()
    assert_like(next(model.parameters()).grad, next(exact.parameters()).grad)
    assert "backward pass needs oneDNN" in str(dt.summary(model))
