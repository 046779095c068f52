"""The row operations of dnnact.torch beside PyTorch's own."""

import pytest
import torch
from torch import nn

import dnnact.torch as dt
from dnnact._ops.binding import bind
from dnnact.torch._ops.operators import FORWARD
from tests.support import rows

MODULES = [
    ("Softmax", {"dim": 1}),
    ("LogSoftmax", {"dim": -1}),
    ("LayerNorm", {"normalized_shape": 5}),
    ("LayerNorm", {"normalized_shape": (3, 5), "bias": False, "eps": 0.1}),
    ("RMSNorm", {"normalized_shape": 5}),
    ("RMSNorm", {"normalized_shape": 5, "elementwise_affine": False, "eps": 0.1}),
]
every_module = pytest.mark.parametrize(("kind", "options"), MODULES)


def twins(kind, options):
    torch.manual_seed(0)
    ours, theirs = getattr(dt, kind)(**options), getattr(nn, kind)(**options)
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def with_gradients(module, x):
    y = module(x)
    weights = torch.linspace(-1, 2, y.numel()).view(y.shape)
    return y, torch.autograd.grad((y * weights).sum(), [x, *module.parameters()])


@pytest.mark.parametrize("name", rows.PARAMETERS)
def test_derivatives_operators_and_the_reference(name):
    torch.manual_seed(0)
    shapes = (3, 5), *[(5,)] * rows.PARAMETERS[name]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    function = getattr(dt, name)
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs)
    each = torch.vmap(lambda row: function(row, *inputs[1:]))(inputs[0])  # PyTorch's own kernels
    rows.check_forward(name, each.detach().numpy(), *[x.detach().numpy() for x in inputs])
    for given in (inputs, [inputs[0].detach().t()]):
        _, tensors, params = bind(name, given, {})
        results = torch.library.opcheck(FORWARD[name], (*tensors, *params, None))
        assert set(results.values()) == {"SUCCESS"}


@every_module
def test_modules_eager_and_compiled(kind, options):
    ours, theirs = twins(kind, options)
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for batch in (2, 7):
        x = torch.randn(batch, 3, 5, requires_grad=True)
        for module in (ours, compiled):
            torch.testing.assert_close(with_gradients(module, x), with_gradients(theirs, x))


@every_module
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_autocast_gives_pytorchs_dtypes(kind, options):
    ours, theirs = twins(kind, options)
    x = torch.randn(2, 3, 5).bfloat16().requires_grad_()
    with torch.autocast("cpu"):
        got, expected = with_gradients(ours, x), with_gradients(theirs, x)
        assert dt.layer_norm(x, torch.ones(5)).dtype == torch.bfloat16
    torch.testing.assert_close(got, expected, atol=0.06, rtol=0.03)


def test_softmax_needs_only_its_result():
    x = torch.randn(3, 4, requires_grad=True)
    logits = x * 1
    y = dt.softmax(logits)
    logits.zero_()
    expected = torch.autograd.grad(x.softmax(-1)[0, 0], x)
    torch.testing.assert_close(torch.autograd.grad(y[0, 0], x), expected)
