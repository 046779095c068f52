"""What PyTorch lets its users do. Each case runs on a plain model and on a faster one."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import dnnact.torch as dt
from tests.support.networks import compiled, dense, operations, residual


class Custom(nn.Module):
    def __init__(self, **members):
        super().__init__()
        self.layer = nn.Linear(8, 8)
        for name, value in members.items():
            setattr(self, name, value)


class Noting(nn.Module):
    def forward(self, x):
        self.note = x.sum()
        return x


def a_child_sets_an_attribute(prepare):
    class Model(Custom):
        def forward(self, x):
            return self.layer(self.child(x)) + self.child.note

    model = Model(child=Noting())
    model(torch.randn(2, 8))
    model = prepare(model)
    return [model(torch.randn(2, 8)) for _ in range(2)]


def eps_is_learned(prepare):
    class Model(Custom):
        def forward(self, x):
            x = self.layer(x)
            return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps)

    model = Model(eps=nn.Parameter(torch.tensor(0.1)))
    return torch.autograd.grad(prepare(model)(torch.randn(2, 8)).sum(), model.eps)


def statistics_are_recalibrated(prepare):
    model, x = residual()
    fast = prepare(model)
    with torch.no_grad():
        return fast(x), fast.train()(x * 5 + 3), fast.eval()(x)


def an_input_of_an_untrained_layer_is_edited(prepare):
    class Model(Custom):
        def forward(self, x):
            h = x * 1
            h += self.layer(h)
            h += self.layer(h).relu()
            return h

    x = torch.randn(2, 8, requires_grad=True)
    return torch.autograd.grad(prepare(Model().requires_grad_(False))(x).square().sum(), x)


def a_gate_is_edited(prepare):
    class Model(Custom):
        def forward(self, x):
            return self.gate(x) * self.layer.weight

    x = torch.randn(8, 8, requires_grad=True)
    h = x * 1
    h += prepare(Model(gate=nn.Sigmoid()))(h)
    return torch.autograd.grad(h.sum(), x)


def sizes_are_computed_with(prepare):
    class Model(Custom):
        def forward(self, x):
            n = k = x.size(1)
            k *= 2
            return self.layer(x) * n / k * (-1) ** x.size(0)

    return prepare(Model())(torch.randn(2, 8))


def shallow_copies_differ(prepare):
    model, x = prepare(nn.Conv2d(2, 2, 3)), torch.randn(1, 2, 9, 9)
    other, replica = copy.copy(model), model._replicate_for_data_parallel()
    other.stride, replica.weight, replica.bias = (2, 2), model.weight * 2, None
    return model(x), other(x), replica(x)


def dropout_follows_a_schedule(prepare):
    model = prepare(nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Dropout(), nn.Linear(8, 8)))
    for step in range(20):
        model[2].p = 0.1 + step / 100
        checkpoint(model, torch.randn(2, 8), use_reentrant=False).sum().backward()
    return model[0].weight.grad


def a_jacobian_is_vectorized(prepare):
    return torch.autograd.functional.jacobian(prepare(dense()[0]), torch.randn(12), vectorize=True)


def parameters_are_saved_and_swapped(prepare):
    (model, x), other, file = dense(), nn.Parameter(torch.randn(8, 12)), io.BytesIO()
    with torch.no_grad():
        prepare(model)(x)
        torch.save(model[0].weight, file)
        torch.utils.swap_tensors(model[0].weight, other)
        return model(x), torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def a_child_is_restored_and_edited(prepare):
    model, x = dense()
    dt.restore(prepare(model)[0])
    with torch.no_grad():
        model(x)
        model[0].weight.data += 1
        return model(x)


def _optimized(model):
    return dt.optimize(model, freeze=True)


_BOTH_WAYS = [
    a_child_sets_an_attribute,
    eps_is_learned,
    statistics_are_recalibrated,
    an_input_of_an_untrained_layer_is_edited,
    a_gate_is_edited,
    sizes_are_computed_with,
]
_IN_PLACE = [
    shallow_copies_differ,
    dropout_follows_a_schedule,
    a_jacobian_is_vectorized,
    parameters_are_saved_and_swapped,
    a_child_is_restored_and_edited,
]


@pytest.mark.parametrize(
    ("case", "prepare"),
    [
        *((case, compiled) for case in _BOTH_WAYS),
        *((case, _optimized) for case in _BOTH_WAYS + _IN_PLACE),
    ],
)
def test_the_plain_models_result(case, prepare):
    results, models = [], []
    for way in (lambda model: models.append(model) or prepare(model), lambda model: model):
        torch.manual_seed(0)
        results.append(case(way))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    # The backend leaves a graph that needs grad to PyTorch, and says so.
    assert operations() or (prepare is compiled and "needs grad" in str(dt.summary(models[0])))
