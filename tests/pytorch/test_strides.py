"""A module on dnnact gives PyTorch's strides, even along axes of size 1."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from transformers.activations import ACT2FN
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import dnnact
import dnnact.torch as dt
from tests.conftest import needs_onednn
from tests.support.networks import operations

SIZES = st.sampled_from([1, 1, 2, 3, 4])


@st.composite
def tensors(draw, shape):
    """In any order of axes, with gaps, and with any stride along an axis of size 1."""
    if draw(st.integers(0, 4)) == 0:
        return torch.randn(shape)
    rank = len(shape)
    usual = [[*range(rank)], [0, *range(2, rank), 1][:rank]]
    order = draw(st.sampled_from(usual) | st.permutations(range(rank)))
    strides, step = [0] * rank, 1
    for axis in reversed(order):
        strides[axis] = step * draw(st.sampled_from([1, 1, 1, 1, 2]))
        step = strides[axis] * shape[axis]
        if shape[axis] == 1 and draw(st.integers(0, 3)) == 0:
            strides[axis] = draw(st.sampled_from([1, 7, 100]))
    return torch.randn(step).as_strided(shape, strides)


def check(model, x, grad, freeze=False):
    exact = copy.deepcopy(model.eval()).double()(x.double())
    with torch.set_grad_enabled(grad):
        expected = model(x)
        got = dt.optimize(model, freeze=freeze)(x)
    assert (got.shape, got.stride()) == (expected.shape, expected.stride())
    torch.testing.assert_close(got.double(), exact, atol=1e-4, rtol=1e-4)


BY_ROWS = {
    **{
        name: lambda _, name=name: getattr(nn, name)()
        for name in dt._layers.activations.__all__
        if hasattr(nn, name) and name not in ("GLU", "RReLU")
    },
    **{name: lambda _, name=name: ACT2FN[name] for name in ("gelu_new", "quick_gelu", "gelu_fast")},
    "GLU": lambda size: nn.GLU() if size % 2 == 0 else nn.Identity(),
    "Softmax": lambda _: nn.Softmax(0),
    "Linear": lambda size: nn.Linear(size, 1 + size % 3),
    "Linear and GELU": lambda size: nn.Sequential(nn.Linear(size, 2, size > 2), nn.GELU()),
    **{
        kind.__name__: lambda size, kind=kind: kind(size, eps=0.1)
        for kind in (nn.LayerNorm, nn.RMSNorm, LlamaRMSNorm)
    },
}


@pytest.mark.parametrize("name", BY_ROWS)
def test_modules_of_any_rank(name):
    @settings(max_examples=settings().max_examples // 4)
    @given(st.lists(SIZES, min_size=1, max_size=5).flatmap(tensors), st.booleans())
    def run(x, grad):
        check(BY_ROWS[name](x.size(-1)), x, grad)

    run()
    assert dnnact.cache_info().misses > 5


@needs_onednn
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions(rank):
    @given(st.data(), st.booleans(), st.booleans())
    def run(data, grad, freeze):
        x = data.draw(tensors([data.draw(SIZES) for _ in range(rank + 2)]))
        filters, kernel = data.draw(SIZES), data.draw(st.sampled_from([1, 3]))
        conv = getattr(nn, f"Conv{rank}d")(x.size(1), filters, kernel, padding=kernel // 2)
        if data.draw(st.booleans()):
            conv.weight.data = data.draw(tensors(conv.weight.shape))
        rest = [getattr(nn, f"BatchNorm{rank}d")(filters), nn.ReLU(data.draw(st.booleans()))]
        check(nn.Sequential(conv, *rest[: data.draw(st.integers(0, 2))]), x, grad, freeze)

    run()
    assert {"conv", "relu"} <= operations()
