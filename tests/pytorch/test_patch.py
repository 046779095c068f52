"""Module twins, `patch`, and real models."""

import copy
import pickle

import pytest
import torch
import transformers
from torch import nn
from transformers.activations import ACT2FN

import dnnact
import dnnact.torch as dt
from tests.support.pretrained import MODELS

MODULES = [
    *(
        kind()
        for kind in (
            nn.Sigmoid,
            nn.LogSigmoid,
            nn.Tanh,
            nn.Softsign,
            nn.GELU,
            nn.Softplus,
            nn.GLU,
            nn.PReLU,
        )
    ),
    *(
        kind(inplace=inplace)
        for kind in (
            nn.ReLU,
            nn.ReLU6,
            nn.LeakyReLU,
            nn.ELU,
            nn.CELU,
            nn.SELU,
            nn.SiLU,
            nn.Mish,
            nn.Hardtanh,
            nn.Hardsigmoid,
            nn.Hardswish,
        )
        for inplace in (False, True)
    ),
    nn.GELU("tanh"),
    nn.PReLU(6),
    nn.LeakyReLU(-2),
    nn.ELU(0.3),
    nn.Softplus(3),
    nn.Hardtanh(-2, 0.5),
    *(
        ACT2FN[name]
        for name in (
            "gelu",
            "gelu_python",
            "gelu_new",
            "gelu_fast",
            "gelu_accurate",
            "gelu_pytorch_tanh",
            "quick_gelu",
            "silu",
            "mish",
        )
    ),
]


def run(module, x):
    leaf = x.clone().requires_grad_()
    hidden = leaf * 1
    y = module(hidden)
    return y, y is hidden, torch.autograd.grad(y, [leaf, *module.parameters()], torch.ones_like(y))


@pytest.mark.parametrize("original", MODULES, ids=str)
def test_a_patched_module_matches_and_undo_restores_it(original):
    torch.manual_seed(0)
    x, module = torch.randn(4, 6, 10) * 4, copy.deepcopy(original)
    handle = dt.patch(module)
    assert handle.replaced == [""]
    torch.testing.assert_close(run(module, x), run(original, x), atol=2e-5, rtol=1e-5)
    assert dnnact.cache_info().backward_hits == 1
    with torch.no_grad():
        torch.testing.assert_close(
            pickle.loads(pickle.dumps(module))(x.clone()), original(x.clone())
        )
    handle.undo()
    handle.undo()
    assert type(module) is type(original) and vars(module).keys() == vars(original).keys()


def test_state_hooks_and_mode_are_kept():
    shared = nn.PReLU(4)
    model = nn.Sequential(
        nn.Linear(4, 4), shared, nn.Sequential(nn.ReLU(inplace=True), shared)
    ).eval()
    seen, parameters, keys = [], list(model.parameters()), list(model.state_dict())
    shared.register_forward_hook(lambda *_: seen.append(1))
    assert dt.patch(model).replaced == ["1", "2.0"]
    model(torch.ones(2, 4))
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert (list(model.state_dict()), seen, model[1].training, model[2][0].inplace) == (
        keys,
        [1, 1],
        False,
        True,
    )
    assert type(model[2][1]) is dt.PReLU


def test_what_cannot_be_matched_is_left_with_a_warning():
    class Subclass(nn.ReLU):
        pass

    wrapped = nn.ReLU()
    wrapped.forward = torch.neg
    model = nn.Sequential(
        nn.RReLU(), Subclass(), nn.Softplus(threshold=2), ACT2FN["gelu_10"], wrapped, dt.GELU()
    )
    with pytest.warns(UserWarning, match="no module was replaced"):
        assert dt.patch(model).replaced == []


def test_twins_leave_other_tensors_to_pytorch():
    assert dt.ReLU()(torch.tensor([-1, 2])).tolist() == [0, 2]
    assert dt.GELU()(torch.ones(3, device="meta")).is_meta
    leaf = -torch.ones(2)
    with pytest.raises(RuntimeError, match="leaf"):
        dt.ReLU(inplace=True)(leaf.requires_grad_())
    assert leaf.tolist() == [-1, -1]


def test_modules_without_a_pytorch_twin():
    x = torch.randn(50, 6)
    torch.testing.assert_close(dt.Activation("silu", beta=2.0)(x), x * torch.sigmoid(2 * x))
    torch.testing.assert_close(dt.GatedActivation(dnnact.relu)(x, x), x.relu() * x)
    biased = dt.BiasActivation(6, "tanh")
    biased(x).sum().backward()
    torch.testing.assert_close(biased.bias.grad, (1 - x.tanh() ** 2).sum(0))
    random = dt.RReLU()
    assert not torch.equal(random(x), random(x))
    torch.testing.assert_close(random.eval()(x), nn.RReLU().eval()(x))


def tiny_llama():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=80,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    return transformers.LlamaForCausalLM(config)


def test_a_llamas_activation_is_replaced():
    model, tokens = tiny_llama(), torch.arange(20).reshape(2, 10)
    expected = model(tokens).logits
    handle = dt.patch(model)
    assert "model.layers.0.mlp.act_fn" in handle.replaced
    for candidate in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        torch.testing.assert_close(candidate(tokens).logits, expected)
    assert [entry.op for entry in dnnact.cache_entries()] == ["silu"]
    mlp, x = model.model.layers[0].mlp, torch.randn(3, 32)
    torch.testing.assert_close(torch.compile(mlp, fullgraph=True, backend="aot_eager")(x), mlp(x))
    mlp.act_fn.register_forward_hook(lambda _module, _inputs, output: 0 * output)
    assert not mlp(x).any()
    handle.undo()
    assert type(mlp.act_fn) is type(ACT2FN["silu"])


def test_a_patched_model_compiles():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.PReLU(4), nn.GELU(), nn.GLU())
    x = torch.randn(3, 4)
    expected = run(model, x)
    dt.patch(model)
    torch.testing.assert_close(
        run(torch.compile(model, fullgraph=True, backend="aot_eager"), x), expected
    )


def test_training_reaches_the_same_loss():
    losses = []
    for patched in (False, True):
        model, tokens = tiny_llama(), torch.randint(50, (4, 16))
        optimizer = torch.optim.Adam(model.parameters(), 3e-3)
        if patched:
            dt.patch(model)
        for _ in range(40):
            loss = model(tokens, labels=tokens).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        losses.append(loss.item())
    assert losses[1] == pytest.approx(losses[0], rel=1e-3) and losses[0] < 2


@pytest.mark.large
@pytest.mark.parametrize("name", MODELS)
def test_real_models(name):
    model, batch = MODELS[name]()
    with torch.inference_mode():
        expected = model(batch)[0]
        assert dt.patch(model).replaced
        torch.testing.assert_close(model(batch)[0], expected, atol=1e-4, rtol=1e-4)
    assert dnnact.cache_info().hits > 0
