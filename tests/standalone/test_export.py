"""What `export` takes, keeps and refuses."""

import collections
import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import dnnact
import dnnact.torch as dt
from tests.standalone.modules import Encoder, Function, texts
from tests.support.int8 import relative_error
from tests.support.networks import assert_like, dense, operations, residual


def test_it_describes_itself():
    model = dt.export(Encoder(), texts(1, 5))
    assert model.inputs == (("tokens", np.int64, (None, None)), ("mask", np.int64, (None, None)))
    assert model.outputs == (("vectors", np.float32, (None, 16)), ("lengths", np.int64, (None,)))
    assert model.precision is None
    assert 1 <= model.nbytes / sum(own.nbytes for own in Encoder().parameters()) < 1.5
    for part in ("tokens: int64 (None, None)", "vectors: float32 (None, 16)", str(model.nbytes)):
        assert part in repr(model)


def test_the_module_is_traced_in_eval_mode_and_stays_as_it_was():
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5)).train()
    module[0].eval()
    x, before = torch.randn(6, 4), copy.deepcopy(module)
    model = dt.export(module, (x,))
    assert [own.training for own in module.modules()] == [True, False, True, True]
    torch.testing.assert_close(module.state_dict(), before.state_dict(), atol=0, rtol=0)
    with torch.no_grad():
        for tensor in module.state_dict().values():
            tensor.zero_()
    y = model(x)
    assert_like(y, before.eval().double()(x.double()))
    assert not y.requires_grad


@pytest.mark.parametrize("options", [{}, {"precision": "int8"}, {"compile": True}])
@torch.no_grad()
def test_an_optimized_module_exports_as_the_plain_one_does(options):
    (module, x), plain = dense(), dense()[0].double()
    model = dt.export(dt.optimize(module, **options), (x,))
    assert_like(model(x[:, :7]), plain(x[:, :7].double()))
    assert {"linear:gelu", "gated_activation:silu"} <= operations()
    assert dt.summary(module).kinds


@torch.no_grad()
def test_norms_activations_and_residuals_fuse_into_convolutions():
    module, x = residual()
    assert_like(dt.export(module, (x,))(x), module.double()(x.double()))
    assert operations() == {"conv", "conv:relu", "max_pool"}


class Nested(nn.Module):
    def forward(self, pair, scale, *, named, absent=None):
        total = (pair[0] + pair[1]) * scale
        point = collections.namedtuple("Point", "x y")(total, named["a"])
        return [point, {"count": 3, "nothing": absent, "flags": total > 0, "again": total}]


def test_arguments_and_results_keep_their_arrangement():
    x = torch.ones(2, 3)
    model = dt.export(Nested(), ((x, x), 2.5), {"named": {"a": x}})
    assert [own.name for own in model.inputs] == ["pair.0", "pair.1", "named.a"]
    a, b, c = np.float32([[1, -4]] * 3), np.float32([[2, 2]] * 3), np.float32([[7, 8]] * 4)
    (total, same), others = model((a, b), named={"a": c})
    assert total.tolist() == others["again"].tolist() == [[7.5, -5]] * 3
    assert others["flags"].tolist() == [[True, False]] * 3 and others["flags"].dtype == bool
    assert (others["count"], others["nothing"], same.tolist()) == (3, None, c.tolist())
    assert not np.shares_memory(same, c) and not np.shares_memory(total, others["again"])


@torch.no_grad()
def test_dnnacts_own_functions_and_modules_export():
    def layers(module, x):
        hidden = dt.linear(x, module.weight, activation="gelu")
        return module.gate(module.biased(dt.layer_norm(hidden)), dt.softmax(x))

    members = {"gate": dt.GatedActivation(), "biased": dt.BiasActivation(4, "relu")}
    module, x = Function(layers, weight=torch.randn(4, 4), **members), torch.randn(5, 4)
    hidden = functional.layer_norm(functional.gelu(x.double() @ module.weight.double().T), (4,))
    exact = functional.silu((hidden + module.biased.bias).relu()) * x.double().softmax(-1)
    assert_like(dt.export(module, (x[:2],))(x), exact)
    assert {"linear:gelu", "gated_activation:silu"} <= operations()


def test_hooks_are_part_of_the_model():
    module = nn.Linear(3, 2)
    module.register_forward_hook(lambda _module, _inputs, y: y * 2)
    x = torch.randn(4, 3)
    torch.testing.assert_close(dt.export(module, (x,))(x), module(x))


def multiplied_in_place(module, x):
    h = x
    h @= module.weight
    return x + h


def partly_overwritten(_, x):
    y = x * 2
    first = y[:, :1]
    y[:, :2] += 1
    return y + first


def attends_to_a_parameter(module, x):
    key = module.weight.expand(2, 3, 4, 4).reshape(2, 3, 4, 4)
    return functional.scaled_dot_product_attention(x.expand(2, 3, -1, -1), key, key)


@pytest.mark.parametrize("way", ["export", "compile"])
@pytest.mark.parametrize(
    "function",
    [
        multiplied_in_place,
        partly_overwritten,
        attends_to_a_parameter,
        lambda module, x: functional.elu_(x @ module.weight, 1.0, 2.0),
    ],
)
@torch.no_grad()
def test_a_call_means_what_its_schema_says(function, way):
    module, x = Function(function, weight=torch.randn(4, 4)).eval(), torch.randn(5, 4)
    before, exact = x.clone(), copy.deepcopy(module).double()(x.double())
    model = dt.export(module, (x,)) if way == "export" else dt.optimize(module, compile=True)
    assert_like(model(x), exact)
    assert torch.equal(x, before) and operations()


def test_all_missing_operators_are_named_with_their_modules():
    module = nn.Sequential(
        collections.OrderedDict(
            spectrum=Function(lambda _, x: torch.lgamma(x)),
            middle=nn.Linear(4, 4),
            ranking=Function(lambda _, x: x.sort()[0] + torch.digamma(x)),
        )
    )
    with pytest.raises(dnnact.UnsupportedError) as raised:
        dt.export(module, (torch.ones(2, 4),))
    assert str(raised.value).splitlines()[1:] == [
        "  lgamma, in spectrum (Function)",
        "  sort, in ranking (Function)",
        "  digamma, in ranking (Function)",
    ]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _, x: x + 1 if x.sum() > 0 else x, r"branches on a tensor's values.*test_export"),
        (lambda module, x: x + module.total.add_(1), "writes to.* total"),
        (lambda _, x: x.mul_(2) + 1, "writes to.* x"),
        (lambda _, x: x[0].zero_() + x, "writes to.* x"),
        (lambda _, x: x[x > 0], "depends on values"),
        (lambda _, x: x + torch.rand_like(x), "rand_like"),
        (lambda _, x: x * float(np.random.default_rng().normal(9)), "may be random"),
        (lambda _, x: (x, object()), "no tensor"),
        (lambda _, x: functional.adaptive_avg_pool2d(x[None], 2), "windows that differ"),
        (lambda _, x: torch.complex(x, x), "complex"),
        (lambda _, x: x @ x, "tracing failed.*test_export"),
    ],
)
def test_what_cannot_be_exported_says_why_and_changes_nothing(function, message):
    module, x = Function(function, total=torch.zeros(())), torch.ones(2, 3)
    with pytest.raises(dnnact.UnsupportedError, match=message):
        dt.export(module, (x,))
    assert module.total == 0 and (x == 1).all()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"model": torch.relu}, TypeError, "Module"),
        ({"args": torch.ones(2, 4)}, TypeError, r"as in \(x,\)"),
        ({"args": ()}, TypeError, "does not fit forward"),
        ({"args": (np.ones((2, 4)),)}, TypeError, "no tensor"),
        ({"kwargs": [1]}, TypeError, "kwargs"),
        ({"precision": "int4"}, ValueError, "precision"),
        ({"exact": "0"}, TypeError, "list"),
        ({"exact": ["head"]}, ValueError, "matches no module"),
        ({"dynamic_shapes": {"y": None}}, ValueError, "no input"),
        ({"dynamic_shapes": ({5: None},)}, ValueError, "no axis 5"),
        ({"dynamic_shapes": ({0: "batch"},)}, TypeError, "Dim"),
        ({"dynamic_shapes": (7,)}, TypeError, "dynamic_shapes"),
    ],
)
def test_bad_arguments(arguments, error, message):
    given = {"model": nn.Sequential(nn.Linear(4, 4)), "args": (torch.ones(2, 4),)}
    with pytest.raises(error, match=message):
        dt.export(**given | arguments)


@pytest.mark.parametrize(
    ("precision", "share", "error"), [("int8", 0.3, 0.03), ("bfloat16", 0.52, 0.01)]
)
@torch.no_grad()
def test_a_precision_shrinks_the_products_and_the_large_tables(precision, share, error):
    module, given = Encoder(words=2000, width=128), texts(3, 9)
    model = dt.export(module, texts(2, 4), precision=precision)
    assert model.precision == precision
    assert model.nbytes < share * sum(own.nbytes for own in module.parameters())
    assert 1e-4 < relative_error(model(*given)["vectors"], module(*given)["vectors"]) < error


@torch.no_grad()
def test_exact_modules_keep_their_precision():
    module, given = Encoder(words=2000, width=128), texts(3, 9)
    model = dt.export(module, given, precision="int8", exact=["words", "project", "[ud]*"])
    assert relative_error(model(*given)["vectors"], module(*given)["vectors"]) < 1e-6


@torch.no_grad()
def test_a_precision_that_ruins_the_example_is_refused():
    module = nn.Linear(64, 64, bias=False)
    module.weight[:, 0] = 1000
    x = torch.randn(4, 64).index_fill(1, torch.tensor(0), 0)
    with pytest.raises(dnnact.UnsupportedError, match="int8 harms some layer"):
        dt.export(module, (x,), precision="int8")


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
@torch.no_grad()
def test_a_module_keeps_its_dtype(dtype):
    module, given = Encoder().to(dtype), texts(3, 9)
    y = dt.export(module, texts(2, 4))(*given)["vectors"]
    exact = copy.deepcopy(module).double()(*given)["vectors"]
    assert y.dtype == dtype and (y - exact).abs().max() < 4 * torch.finfo(dtype).eps
