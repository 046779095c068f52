"""Code around a product that looks like something else that a program knows."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import dnnact.torch as dt
from tests.support.networks import assert_like, fused, operations


def module_of(expression):
    scope = {"torch": torch, "functional": functional}
    exec(f"def forward(self, x):\n    y = self.linear(x)\n    return {expression}", scope)
    model = type("Model", (nn.Module,), {"forward": scope["forward"]})()
    model.linear, model.conv, model.places = nn.Linear(8, 8), nn.Conv2d(3, 3, 3), [1, 0]
    return model.eval()


@pytest.mark.parametrize(
    "expression",
    [
        "y[self.places] * (2 if self.places == [1, 0] else 3)",
        "y * x + (r := torch.cat((-y[..., 4:], y[..., :4]), -1)) * r",
        "self.conv(functional.pad(y[:, :, :0], (4, 4, 2, 2)))",
        "self.conv(functional.pad(y, (2, 2, 1, 1)))",
        "1 / functional.pad(y * 0 + 1, (1, 1), value=-0.0)",
        "y.to('cpu', x.dtype).type_as(x).to(x) * 2",
    ],
)
@torch.no_grad()
def test_values(expression):
    model, x = module_of(expression), torch.randn(2, 3, 8, 8)
    exact = copy.deepcopy(model).double()(x.double())
    assert_like(fused(model)(x), exact)
    assert "linear" in operations()


@pytest.mark.parametrize("cast", ["to(dtype=x)", "to(other=x)", "type_as(x.dtype)", "type_as()"])
@torch.no_grad()
def test_a_bad_cast_raises(cast):
    with pytest.raises(TypeError):
        fused(module_of(f"y.{cast} * 2"))(torch.randn(2, 8))


class Long(nn.Linear):
    def forward(self, x):
        for _ in range(400):
            x = x.masked_fill(x > 1, 0.5)
        return super().forward(x)


@torch.no_grad()
def test_a_long_chain_of_other_operations_compiles():
    model, x = Long(4, 4), torch.randn(3, 4)
    exact = copy.deepcopy(model).double()(x.double())
    assert_like(dt.optimize(model, compile=True)(x), exact)
    assert dt.summary(model).programs == 1
