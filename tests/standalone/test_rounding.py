"""What a precision rounds beside the weights: attention, and the images between layers."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import dnnact
import dnnact.torch as dt
from dnnact import _core
from dnnact._model.model import Model
from tests.support.architectures import tiny
from tests.support.int8 import relative_error
from tests.support.networks import randomized


def entries_of(call):
    with dnnact.Cache() as cache:
        return call(), cache.snapshot()["entries"]


@pytest.mark.parametrize(
    ("keywords", "op"),
    [
        ({}, "attention"),
        ({"precision": "int8"}, "rounded_attention"),
        ({"precision": "int8", "exact": ["*.key"]}, "attention"),
    ],
)
def test_attention_follows_its_products_and_gets_no_empty_mask(keywords, op):
    module, ids = tiny("BertModel"), torch.randint(100, (2, 70))
    model = dt.export(module, (ids,), dynamic_shapes=(None,), **keywords)
    got, entries = entries_of(lambda: model(ids)["last_hidden_state"])
    (entry,) = [own for own in entries if "attention" in own["op"]]
    assert (entry["op"], len(entry["shapes"])) == (op, 3)
    assert relative_error(got, module(ids)[0].detach()) < (0.01 if keywords else 1e-5)


class Block(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, padding=1)
        self.wide = nn.Sequential(nn.Conv2d(16, 48, 1), nn.ReLU6(), nn.ZeroPad2d((0, 1, 0, 1)))
        self.depthwise = nn.Sequential(nn.Conv2d(48, 48, 2, groups=48), activation)
        self.narrow = nn.Conv2d(48, 16, 1)
        self.last = nn.Conv2d(16, 16, 3)

    def forward(self, x):
        x = self.stem(x)
        return self.last(self.narrow(self.depthwise(self.wide(x))) + x).mean(2)


def as_with_bfloat16_products(model):
    """Each convolution gives the dtype that it would on such a processor."""
    described = json.loads(model._contents.description)
    for instruction in described["programs"][0]:
        if instruction[0] == "conv" and len(instruction) == 6:
            instruction[5][0] = instruction[5][1]
    return Model._of(model._contents._replace(description=json.dumps(described)))


@pytest.mark.parametrize("activation", [nn.ReLU6(), nn.SiLU()])
def test_images_stay_in_bfloat16_between_layers(activation, tmp_path):
    module, x = randomized(Block(activation)).eval(), torch.randn(2, 3, 13, 20)
    model = dt.export(module, (x,), precision="bfloat16", dynamic_shapes=(None,))
    narrow = 4 * ("bfloat16" in _core.features())
    for own, count in ((model, narrow), (as_with_bfloat16_products(model), 4)):
        with dnnact.Cache() as cache:
            got = own(x)
            dnnact.save_manifest(tmp_path / "manifest.json")
        dtypes = [entry.dtype for entry in cache.entries() if entry.op == "conv"]
        assert sorted(dtypes) == ["bfloat16"] * count + ["float32"] * (5 - count)
        assert got.dtype == torch.float32 and relative_error(got, module(x).detach()) < 0.012
        # A manifest keeps each result's dtype.
        with dnnact.Cache() as cache:
            dnnact.warm_up(tmp_path / "manifest.json")
            assert np.array_equal(own(x), got) and cache.info().misses == 0
    assert json.loads((tmp_path / "manifest.json").read_text())["version"] == 4


def test_an_exact_layer_reads_and_writes_float32():
    module, x = randomized(Block(nn.ReLU())).eval(), torch.randn(2, 3, 13, 20)
    model = dt.export(module, (x,), precision="int8", exact=["narrow"], dynamic_shapes=(None,))
    got, entries = entries_of(lambda: as_with_bfloat16_products(model)(x))
    assert [own["shapes"][1] for own in entries if own["dtype"] == "bfloat16"] == [(48, 16, 1, 1)]
    assert relative_error(got, module(x).detach()) < 0.012
