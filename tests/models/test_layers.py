"""`optimize` replaces the layers that it knows, and runs all other Python as it is written."""

import copy
import importlib
import re

import pytest
import torch
from torch import nn

import dnnact.torch as dt
from dnnact.torch._layers.known import OF_TRANSFORMERS
from tests.support.networks import assert_like, fused, kinds_of, operations, randomized

each_way = pytest.mark.parametrize("prepare", [dt.optimize, fused])


class Down(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x, skips):
        skips.append(x)
        return self.layer(x)


class Skipping(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = Down()

    def forward(self, x):
        skips = []
        x = self.down(x, skips)
        for skip in skips:
            x = x + skip
        return x


class Matching(Down):
    def forward(self, x):
        match x.shape:
            case (_, _, _):
                return self.layer(x) + 1
        return self.layer(x)


@each_way
@pytest.mark.parametrize("kind", [Skipping, Matching])
@pytest.mark.parametrize("grad", [False, True])
def test_python_means_what_it_says(prepare, kind, grad):
    model, x = kind(), torch.randn(2, 3, 4)
    exact = copy.deepcopy(model).double()(x.double()).detach()
    with torch.set_grad_enabled(grad):
        assert_like(prepare(model)(x), exact)
    assert kinds_of(model)["Linear"].calls == 1


@each_way
@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("kind", [Matching, nn.Linear, nn.Tanh])
@torch.no_grad()
def test_a_forward_that_is_given_other_code_runs_that(prepare, early, kind, monkeypatch):
    def forward(self, x):
        return x * 3

    plain, x = nn.Sequential(Matching(), nn.Tanh(), nn.LayerNorm(4)).eval(), torch.randn(2, 3, 4)
    model = prepare(copy.deepcopy(plain))
    for _ in range(0 if early else 3):
        model(x)
    monkeypatch.setattr(kind.forward, "__code__", forward.__code__)
    assert_like(model(x), plain.double()(x.double()))
    assert "layer_norm" in operations()


@torch.no_grad()
def test_a_layer_whose_class_changes_runs_as_that_class():
    class Negating(nn.Linear):
        def forward(self, x):
            return -super().forward(x)

    layer, x = dt.optimize(nn.Linear(4, 4)), torch.randn(2, 4)
    before = layer(x)
    layer.__class__ = Negating
    torch.testing.assert_close(layer(x), -before)
    assert "class has changed" in str(kinds_of(layer)["Negating"].fallbacks)


@pytest.mark.parametrize("name", [name for name in OF_TRANSFORMERS if name.endswith("Norm")])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_known_norm_of_transformers_is_what_we_take_it_for(name, dtype):
    model_name = re.sub("(RMS|Layer)Norm", "", name).replace("Moe", "_moe").lower()
    source = pytest.importorskip(f"transformers.models.{model_name}")
    kind = getattr(importlib.import_module(f"{source.__name__}.modeling_{model_name}"), name)
    torch.manual_seed(0)
    layer, x = randomized(kind(24, eps=0.3)).to(dtype), torch.randn(2, 5, 24).to(dtype)
    plain, results = copy.deepcopy(layer).float(), []
    for own in (dt.optimize(layer), plain):
        y = own(given := x.to(own.weight.dtype, copy=True).requires_grad_())
        results.append((y, *torch.autograd.grad(y.float().square().sum(), [given, own.weight])))
    for got, exact in zip(*results, strict=True):
        assert got.dtype is dtype
        assert (got - exact).norm() < (1e-6 if dtype is torch.float32 else 0.01) * exact.norm()
    assert kinds_of(layer)[name].calls == 1
