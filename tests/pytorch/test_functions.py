"""dnnact.torch's functions: autograd, the compiler, and the rest of PyTorch's machinery."""

import inspect
import itertools
import pickle

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import dnnact
import dnnact.torch as dt
from dnnact._ops.binding import bind
from dnnact.torch._ops.operators import BACKWARD, FORWARD
from tests.support.networks import needs_jit
from tests.support.reference import ACTIVATIONS

# A function's name, its inputs' shapes, and its other arguments.
CALLS = [
    *((name, [(2, 3)], spec.cases[0]) for name, spec in ACTIVATIONS.items()),
    *(
        (name, [(2, 3, 2), (3, 1)], {})
        for name in ("add", "sub", "mul", "div", "maximum", "minimum")
    ),
    ("gelu", [(2, 3)], {"approximate": "tanh"}),
    ("rrelu", [(2, 3)], {"seed": 2**63 + 5}),
    ("softplus", [(2, 3)], {"beta": -2.0}),
    ("clip", [(2, 3)], {"min": -0.5}),
    ("mul", [(2, 3), (2, 3, 4)], {"axis": 0}),
    ("prelu", [(2, 3, 2), (3,)], {}),
    ("prelu", [(4,), (1,)], {}),
    ("bias_activation", [(2, 3), (3,)], {"activation": "elu", "alpha": 2.0}),
    ("gated_activation", [(2, 3), (2, 3)], {}),
    ("sum_to_shape", [(2, 3, 2)], {"shape": (3, 1)}),
]
every_call = pytest.mark.parametrize(
    ("name", "shapes", "params"), CALLS, ids=[call[0] for call in CALLS]
)


def make(name, shapes):
    torch.manual_seed(0)
    # Transposed, so that strides matter.
    inputs = [
        torch.randn(shape[::-1], dtype=torch.float64).permute(*reversed(range(len(shape))))
        for shape in shapes
    ]
    return [
        (x.abs() + 0.5 if name in ("sqrt", "log", "pow") else x).requires_grad_() for x in inputs
    ]


@every_call
def test_first_and_second_derivatives(name, shapes, params):
    def function(*inputs):
        return getattr(dt, name)(*inputs, **params)

    inputs = make(name, shapes)
    plain = getattr(dnnact, name)(*[x.detach().numpy() for x in inputs], **params)
    assert torch.equal(function(*inputs), torch.from_numpy(plain))
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs)


@every_call
def test_opcheck(name, shapes, params):
    own, inputs, values = bind(
        name, make(name, shapes), params | ({"seed": 5} if "seed" in params else {})
    )
    assert set(torch.library.opcheck(FORWARD[own], (*inputs, *values, None)).values()) == {
        "SUCCESS"
    }
    if own in BACKWARD:
        incoming = torch.ones_like(FORWARD[own](*inputs, *values, None))
        arguments = (
            incoming,
            *[x.detach() for x in inputs],
            *values,
            None,
            False,
            [True] * len(inputs),
        )
        assert set(torch.library.opcheck(BACKWARD[own], arguments).values()) == {"SUCCESS"}


def block(x, bias):
    hidden = dt.bias_activation(x, bias, "gelu", approximate="tanh")
    return dt.add(dt.gated_activation(dt.relu(hidden), dt.mul(x, 0.5), dnnact.silu), bias)


def block_in_torch(x, bias):
    return functional.silu(functional.gelu(x + bias, approximate="tanh").relu()) * (x * 0.5) + bias


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        lambda f: torch.compile(f, fullgraph=True),
        lambda f: torch.compile(f, fullgraph=True, dynamic=True, backend="aot_eager"),
        lambda f: lambda *a: checkpoint(f, *a, use_reentrant=False),
        lambda f: lambda *a: checkpoint(f, *a, use_reentrant=True),
        lambda f: torch.vmap(f, in_dims=(0, None)),
        pytest.param(
            lambda f: torch.jit.trace(f, (torch.ones(2, 9), torch.ones(9))), marks=needs_jit
        ),
    ],
    ids=["eager", "compile", "dynamic", "checkpoint", "reentrant", "vmap", "trace"],
)
@pytest.mark.filterwarnings("ignore:.*jit.*deprecated", "ignore::torch.jit.TracerWarning")
def test_a_block_matches_pytorch(wrap):
    torch.compiler.reset()
    function = wrap(block)
    for rows in (5, 7):
        inputs = [torch.randn(9, rows).t().requires_grad_(), torch.randn(9, requires_grad=True)]
        ours, theirs = function(*inputs), block_in_torch(*inputs)
        ours.sum().backward()
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(
            [x.grad for x in inputs], list(torch.autograd.grad(theirs.sum(), inputs))
        )


def test_every_function_compiles_without_a_break():
    torch.compiler.reset()
    for name, shapes, params in CALLS:
        inputs = make(name, shapes)
        compiled = torch.compile(getattr(dt, name), fullgraph=True, backend="eager")
        torch.testing.assert_close(
            compiled(*inputs, **params), getattr(dt, name)(*inputs, **params)
        )


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_fake_results_have_the_cores_layout_and_symbolic_sizes(order):
    def function(x, y):
        z = dt.mul(y, x, axis=1)
        return z, dt.sum_to_shape(z, (x.shape[1], 1)), dt.prelu(x, y[:, 0])

    def inputs(a, b, c):
        sizes = [(a, b, c)[axis] for axis in order]
        return torch.randn(sizes).permute(*np.argsort(order).tolist()), torch.randn(b, 1)

    graph = make_fx(function, tracing_mode="symbolic")(*inputs(3, 4, 5))
    fakes = [node.meta["val"] for node in list(graph.graph.nodes)[-1].args[0]]
    assert all(isinstance(size, torch.SymInt) for size in fakes[0].shape)
    for fake, real in zip(fakes, function(*inputs(3, 4, 5)), strict=True):
        assert (fake.shape, fake.stride()[0]) == (real.shape, real.stride()[0])
    torch.testing.assert_close(graph(*(other := inputs(6, 2, 7))), function(*other))


def test_a_transform_compiles_without_a_break():
    torch.compiler.reset()
    x, bias = torch.randn(5, 3, 4), torch.randn(3)
    mapped = torch.vmap(lambda row: dt.bias_activation(row, bias, "elu", axis=0, alpha=2.0))
    compiled = torch.compile(mapped, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x), functional.elu(x + bias[:, None], 2.0))


def test_inference_mode():
    weight = torch.randn(9, requires_grad=True)
    with torch.inference_mode():
        x = torch.randn(4, 9)
        torch.testing.assert_close(block(x, weight), block_in_torch(x, weight))
        assert dt.ReLU(inplace=True)(x) is x and x.min() == 0
    with pytest.raises(ValueError, match="inference tensor"):
        dnnact.relu(x, out=x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["gelu", "softplus", "exp", "log", "prelu", "mul"])
def test_autocast_gives_pytorchs_dtypes(name, dtype):
    inputs = [torch.rand(2, 3, dtype=dtype), torch.rand(3, requires_grad=True)][
        : 2 if name in ("prelu", "mul") else 1
    ]
    with torch.autocast("cpu"):
        theirs = (getattr(functional, name, None) or getattr(torch, name))(*inputs)
        torch.testing.assert_close(getattr(dt, name)(*inputs), theirs)


def test_autograd_uses_forwards_cache_and_entry():
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last).requires_grad_()
    with dnnact.Cache() as cache:
        y = dt.add(dt.relu(x), x[0, 0, 0])
    y.sum().backward()
    assert (cache.info().misses, cache.info().backward_hits, dnnact.cache_info()[:2]) == (
        2,
        2,
        (0, 0),
    )


def test_changing_a_saved_input_is_detected():
    x = torch.randn(3, requires_grad=True) * 1
    y = dt.gelu(x)
    with torch.no_grad():
        dnnact.relu(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_one_tensor_as_both_inputs_and_a_third_derivative():
    x = torch.tensor(2.0, requires_grad=True)
    value, found = dt.mul(dt.mul(x, x), x), []
    for _ in range(3):
        (value,) = torch.autograd.grad(value, x, create_graph=True)
        found.append(value.item())
    assert found == [12, 12, 6]


def test_functions_pickle_and_refuse_bad_calls():
    assert pickle.loads(pickle.dumps(dt.gelu)) is dt.gelu
    assert list(inspect.signature(dt.elu).parameters) == ["x", "alpha", "backend"]
    x = torch.ones(2)
    for call in (
        lambda: dt.pow(x),
        lambda: dt.relu(x, 1),
        lambda: dt.elu(x, 1, alpha=1),
        lambda: dt.relu(x, out=x),
        lambda: dt.relu(x.numpy()),
    ):
        with pytest.raises(TypeError):
            call()


def test_forward_mode_over_backward():
    x, ones = torch.tensor([0.5, -1.0], requires_grad=True), torch.ones(2)
    y = dt.mul(dt.sigmoid(x), x)
    (expected,) = torch.autograd.grad(y, x, ones, retain_graph=True)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(ones, ones)
        (gradient,) = torch.autograd.grad(y, x, dual)
        torch.testing.assert_close(forward_ad.unpack_dual(gradient).tangent, expected)
        assert forward_ad.unpack_dual(dnnact.square_backward(ones, dual)).tangent.tolist() == [2, 2]


def test_autograd_accepts_and_refuses_what_plain_calls_do():
    x = torch.ones(2, 3, requires_grad=True)
    for call in (
        lambda t: dnnact.mul(t, 1e50),
        lambda t: dnnact.mul(t, 2**70),
        lambda t: dnnact.sum_to_shape(t, np.int64(3)),
        lambda t: dnnact.rrelu(-t, seed=np.uint64(2**63 + 1)),
    ):
        assert torch.equal(call(x), call(x.detach()))
    with pytest.raises(ValueError, match="alpha must be a finite"):
        torch.vmap(lambda t: dt.elu(t, np.nan))(x)
    y = dnnact.forward("add", x.detach().t(), x.detach().t())
    assert dnnact.backward(y, x.t().contiguous())[0].stride() == y.stride()
    with pytest.raises(TypeError, match="dy must be of y's library"):
        dnnact.backward(y, np.ones((3, 2)))
