"""Image and speech models: what is folded, what reaches dnnact, and what is left to PyTorch."""

import contextlib
import copy
from unittest import mock

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize

import dnnact
import dnnact.torch as dt
from dnnact import _core
from dnnact.torch._ops import frozen
from tests.conftest import needs_onednn
from tests.support.networks import assert_like, fused, kinds_of, operations, randomized, residual
from tests.support.pretrained import calibrated

pytestmark = needs_onednn
both_ways = pytest.mark.parametrize("compiles", [False, True])
_TINY = {
    "ResNet": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]},
    "MobileNetV1": {"depth_multiplier": 0.25},
    "MobileNetV2": {"depth_multiplier": 0.25},
    "EfficientNet": {"width_coefficient": 0.25, "depth_coefficient": 0.3, "hidden_dim": 320},
    "ConvNext": {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
}


@pytest.fixture(autouse=True)
def _without_grad():
    torch.compiler.reset()
    with torch.no_grad():
        yield


def tiny(name):
    torch.manual_seed(0)
    kind, x = getattr(transformers, f"{name}ForImageClassification"), torch.randn(2, 3, 64, 64)
    return calibrated(kind(kind.config_class(**_TINY[name])), torch.randn(16, 3, 64, 64)), x


def error(got, exact):
    return ((got.double() - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("name", _TINY)
def test_without_compiling_no_norm_is_folded(name):
    model, x = tiny(name)
    exact = copy.deepcopy(model).double()(x.double()).logits
    assert error(dt.optimize(model, freeze=True)(x).logits, exact) < 1e-3
    assert kinds_of(model)["Conv2d"].calls and "conv" in operations()
    if name != "ConvNext":
        assert "only a compiled model" in str(kinds_of(model)["BatchNorm2d"].reasons)


@pytest.mark.parametrize("name", [name for name in _TINY if name != "MobileNetV1"])
def test_every_norm_is_folded_or_runs_on_dnnact(name):
    model, x = tiny(name)
    exact = copy.deepcopy(model).double()(x.double()).logits
    assert error(fused(model, freeze=True)(x).logits, exact) < 1e-3
    norms = kinds_of(model)["ConvNextLayerNorm" if name == "ConvNext" else "BatchNorm2d"]
    summary = dt.summary(model)
    assert norms.calls == norms.count
    assert summary.programs == 1 and {*summary.left_to_pytorch} <= {"pad"}
    assert "average_pool" in operations() and not summary.program_fallbacks


@both_ways
@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_halves_are_folded_and_fused_like_float32(compiles, freeze, dtype, autocast):
    plain, x = residual()
    if not autocast:
        plain, x = plain.to(dtype), x.to(dtype)
    exact = copy.deepcopy(plain).double()(x.double())
    model = dt.optimize(copy.deepcopy(plain), freeze=freeze, compile=compiles)
    with torch.autocast("cpu", dtype) if autocast else contextlib.nullcontext():
        got, expected = model(x), plain(x)
    assert (got.dtype, got.stride()) == (expected.dtype, expected.stride())
    assert error(got, exact) < 2 * error(expected, exact)
    convolutions = [entry for entry in dnnact.cache_entries() if entry.op == "conv"]
    assert {entry.params.get("packed", False) for entry in convolutions} == {freeze}
    operands = {
        d for e in dnnact.cache_snapshot()["entries"] if e["op"] == "conv" for d in e["dtypes"][:2]
    }
    assert operands == {str(dtype).removeprefix("torch.")}
    assert kinds_of(model)["BatchNorm2d"].calls == 5 * compiles
    assert ("conv:relu" in operations()) == compiles
    assert not freeze or "freeze" not in dnnact.cache_report()


@pytest.mark.parametrize("freeze", [False, True])
def test_a_norms_offset_is_not_rounded_under_autocast(freeze):
    """It cancels all of the product but a part that bfloat16 cannot hold beside it."""
    model, x = (
        nn.Sequential(nn.Conv2d(1, 8, 1), nn.BatchNorm2d(8, eps=1)).eval(),
        torch.ones(2, 1, 4, 4),
    )
    model[0].weight.fill_(512), model[0].bias.zero_(), model[1].running_var.fill_(3)
    model[1].running_mean.fill_(511)
    exact = copy.deepcopy(model).double()(x.double())
    with torch.autocast("cpu"):
        got = fused(model, freeze=freeze)(x)
    assert got.dtype is torch.bfloat16 and torch.equal(got.double(), exact) and exact.all()
    assert "conv" in operations()


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
@pytest.mark.parametrize("features", [set(), {"bfloat16"}])
def test_a_convolution_is_rounded_only_where_that_gains(precision, features, monkeypatch):
    monkeypatch.setattr(_core, "features", lambda: features)
    model, x = residual()
    exact = copy.deepcopy(model).double()(x.double())
    got = dt.optimize(model, precision=precision)(x)
    used = {entry.params.get("precision") for entry in dnnact.cache_entries() if entry.op == "conv"}
    assert got.dtype is torch.float32 and used == (features or {None})
    assert error(got, exact) < (0.01 if features else 1e-5)


def test_a_depthwise_convolution_stays_exact(monkeypatch):
    monkeypatch.setattr(_core, "features", lambda: {"bfloat16"})
    model = nn.Sequential(nn.Conv2d(16, 16, 3, groups=16), nn.ReLU()).eval()
    x = torch.randn(2, 16, 9, 9)
    exact = copy.deepcopy(model).double()(x.double())
    assert error(fused(model, precision="bfloat16")(x), exact) < 1e-6
    (entry,) = dnnact.cache_entries()
    assert entry.op == "conv" and entry.params["packed"]


def _transposed(*shape):
    return torch.randn(shape).transpose(1, 2)


@both_ways
@pytest.mark.parametrize(
    ("layer", "x"),
    [
        (nn.Conv1d(6, 5, 3, padding=1), _transposed(2, 9, 6)),
        (nn.Conv1d(8, 8, 4, padding=3, groups=8), _transposed(1, 20, 8)),
        (nn.Conv2d(4, 5, 3).to(memory_format=torch.channels_last), torch.randn(2, 4, 6, 7)),
        *(
            (nn.Conv2d(4, 5, 3, padding=padding, padding_mode=mode), torch.randn(2, 4, 6, 7))
            for mode, padding in [("reflect", 2), ("replicate", (1, 2)), ("circular", "same")]
        ),
    ],
)
def test_these_convolutions_reach_dnnact(layer, x, compiles):
    model = dt.optimize(copy.deepcopy(layer).eval(), freeze=True, compile=compiles)
    got = model(x)
    assert_like(got, copy.deepcopy(layer).double()(x.double()))
    (row,) = kinds_of(model).values()
    assert got.stride() == layer(x).stride() and (row.calls, row.fallbacks) == (1, {})
    assert "gemm:jit" not in dnnact.cache_entries()[0].implementation or layer.groups == 1


@pytest.mark.parametrize("widths", [(1, 1, 2, 2), (0, 1, 0, 1)])
def test_zeros_before_a_convolution_do_not_keep_its_norm_apart(widths):
    model = randomized(
        nn.Sequential(nn.ZeroPad2d(widths), nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4))
    )
    x = torch.randn(2, 3, 8, 8)
    exact = copy.deepcopy(model).double()(x.double())
    assert_like(fused(model, freeze=True)(x), exact)
    assert kinds_of(model)["BatchNorm2d"].calls == 1


def test_a_weight_norm_is_computed_once_and_follows_its_parameters():
    layer = parametrizations.weight_norm(nn.Conv1d(4, 6, 3), dim=2).eval()
    plain, x = copy.deepcopy(layer).double(), torch.randn(2, 4, 9)
    fused(layer, freeze=True)
    with mock.patch.object(frozen, "packed", wraps=frozen.packed) as counted:
        for count, name in enumerate(["original0", "original1", "original0"], start=1):
            for _ in range(2):
                assert_like(layer(x), plain(x.double()))
            assert counted.call_count == count and dnnact.cache_entries()[0].params["packed"]
            for own in (layer, plain):
                getattr(own.parametrizations.weight, name).data.add_(0.5)
    for own in (layer, plain):
        parametrize.register_parametrization(own, "weight", nn.Tanh())
    assert_like(layer(x), plain(x.double()))


@pytest.mark.parametrize("bias", [False, True])
def test_a_pointwise_layer_on_one_image_is_a_product(bias):
    layer, x = nn.Conv2d(5, 7, 1, bias=bias), torch.randn(1, 5, 9, 4)
    exact = copy.deepcopy(layer).double()(x.double())
    y = dt.optimize(layer)(x)
    assert_like(y, exact)
    assert y.stride() == exact.stride() and y._base is None and operations() == {"linear"}


def test_a_weight_norm_trains():
    layer = parametrizations.weight_norm(nn.Conv1d(4, 6, 3)).eval()
    plain, x = copy.deepcopy(layer).double(), torch.randn(2, 4, 9)
    with torch.enable_grad():
        dt.optimize(layer, freeze=True)(x).square().sum().backward()
        plain(x.double()).square().sum().backward()
    for own, exact in zip(layer.parameters(), plain.parameters(), strict=True):
        assert_like(own.grad, exact.grad)
    assert kinds_of(layer)["ParametrizedConv1d"].reasons == {"it is parametrized": 1}


@both_ways
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(16, 16, 3, groups=4), (1, 16, 5, 5)),
        (nn.Conv3d(8, 8, 3, groups=8), (1, 8, 4, 4, 4)),
        (nn.Conv2d(8, 8, 3, groups=8), (1, 8, 5, 5)),
        (nn.MaxPool2d(2), (1, 3, 6, 6)),
    ],
)
def test_what_pytorch_runs_faster_stays_with_it(layer, shape, compiles):
    model, x = dt.optimize(copy.deepcopy(layer), compile=compiles), torch.randn(shape)
    assert torch.equal(model(x), layer(x)) and not operations()
    ((reason, count),) = kinds_of(model)[type(layer).__name__].fallbacks.items()
    assert "faster" in reason and count == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("channels", [4, 37, 300])
def test_max_pooling_keeps_nan_and_infinities(dtype, channels):
    x = torch.randn(2, channels, 9, 8).to(dtype)
    x[0, :, 3, 3], x[1, :, :4], x[1, -1, 8, 7] = torch.nan, -torch.inf, torch.inf
    got = dt.optimize(nn.MaxPool2d(3, 2, 1, ceil_mode=True))(x)
    exact = functional.max_pool2d(x.double(), 3, 2, 1, ceil_mode=True)
    torch.testing.assert_close(got.double(), exact, atol=0, rtol=0, equal_nan=True)
    assert operations() == {"max_pool"}


def test_a_changed_config_shows():
    model, x = tiny("MobileNetV2")
    plain = copy.deepcopy(model).double()
    dt.optimize(model)(x)
    model.config.tf_padding = plain.config.tf_padding = False
    stems = [own.mobilenet_v2.conv_stem for own in (model, plain)]
    assert_like(stems[0](x), stems[1](x.double()))


class _PaddedBetween(nn.Module):
    def __init__(self, kernel, mode):
        super().__init__()
        self.first, self.second = nn.Conv2d(8, 16, kernel), nn.Conv2d(16, 16, 3, 2, groups=16)
        self.mode = mode

    def forward(self, x):
        return self.second(functional.pad(self.first(x).relu(), (0, 1, 2, 1), self.mode))


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_a_convolution_that_writes_between_the_edges_of_a_padding(freeze, kernel, mode):
    model, x = _PaddedBetween(kernel, mode).eval(), torch.randn(2, 8, 13, 10)
    exact = copy.deepcopy(model).double()(x.double())
    assert error(fused(model, freeze=freeze)(x), exact) < 1e-6
    summary = dt.summary(model)
    assert kinds_of(model)["Conv2d"].calls == 2 and not summary.program_fallbacks
    assert not summary.left_to_pytorch
