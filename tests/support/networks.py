"""Small networks, each with an input, for the tests of whole models.

The release guard's pickles name `Block`, so it must stay here.
"""

import copy

import pytest
import torch
from torch import nn

import dnnact
import dnnact.torch as dt
from tests.support.models import GatedMlp

needs_jit = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="TorchScript is gone")
IS_TORCH_2_6 = torch.__version__ < (2, 7)


def randomized(model):
    """In eval mode, with no parameter or statistic at its neutral value."""
    for tensor in model.state_dict().values():
        if tensor.dim() == 1:
            tensor.uniform_(0.5, 1.5)
    return model.eval()


def dense(seed=0):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(12, 8), nn.GELU(), GatedMlp(8, 20), nn.LayerNorm(8))
    return randomized(model), torch.randn(2, 50, 12)


class Block(nn.Module):
    def __init__(self, channels, filters):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(channels, 8, 1), nn.BatchNorm2d(8), nn.ReLU(True))
        self.second, self.norm = nn.Conv2d(8, filters, 3, padding=1), nn.BatchNorm2d(filters)
        self.shortcut = None if channels == filters else nn.Conv2d(channels, filters, 1, bias=False)

    def forward(self, x):
        y = self.norm(self.second(self.first(x)))
        y += x if self.shortcut is None else self.shortcut(x)
        return nn.functional.relu(y, inplace=True)


def residual(seed=0):
    torch.manual_seed(seed)
    stem = nn.Conv2d(3, 6, 3, bias=False), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2)
    return randomized(nn.Sequential(*stem, Block(6, 10), Block(10, 10))), torch.randn(2, 3, 14, 12)


def operations():
    """Those that have run on dnnact since the cache was cleared."""
    names = ((entry.op, entry.params.get("activation")) for entry in dnnact.cache_entries())
    return {":".join(filter(None, name)) for name in names}


def assert_like(got, exact):
    assert got.dtype == torch.float32
    torch.testing.assert_close(got.double(), exact, atol=1e-4, rtol=1e-4)


def compiled(model, freeze=True):
    torch.compiler.reset()
    return torch.compile(model, backend="dnnact", options={"freeze": freeze})


def fused(model, **options):
    """In place, with all that only a compiled model has."""
    return dt.optimize(model, compile=True, **options)


def kinds_of(model):
    return {kind.name: kind for kind in dt.summary(model).kinds}


def in_float64(model, given):
    """What a plain copy of a transformers model gives for these keywords."""
    given = {key: x.double() if x.is_floating_point() else x for key, x in given.items()}
    return dt.restore(copy.deepcopy(model)).double()(**given)
