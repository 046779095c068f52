"""The torch.compile backend against eager PyTorch, on written and on random graphs."""

import math
import os
import random

import pytest
import torch
from torch.nn import functional

import dnnact
import dnnact.torch as dt
from tests.conftest import needs_onednn, run_python
from tests.support.networks import assert_like, dense, operations, residual

GRAPHS = int(os.environ.get("DNNACT_TEST_EXAMPLES", "200")) // 5


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, freeze=False, **keywords):
    return torch.compile(
        function, backend="dnnact", fullgraph=True, options={"freeze": freeze}, **keywords
    )


def layer_norm(x, w, b):
    centered = x - x.mean(-1, keepdim=True)
    return w[0] * (centered / torch.sqrt(centered.pow(2).mean(dim=-1, keepdim=True) + 1e-3)) + b


def tanh_gelu(x):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))


@pytest.mark.parametrize(
    ("function", "used"),
    [
        (lambda x, w, b: functional.silu(x + (x @ w.T + b)), {"linear:silu"}),
        (lambda x, w, b: tanh_gelu(torch.addmm(b, x, w).view(1, -1, 8)), {"linear:gelu"}),
        (
            lambda x, w, b: (x @ w).relu() * functional.linear(x, w, b),
            {"linear", "gated_activation:relu"},
        ),
        (lambda x, w, b: x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * b, {"rms_norm"}),
        (layer_norm, {"layer_norm"}),
        (
            lambda x, w, b: x / (x.square().mean(0, keepdim=True) + 1).sqrt(),
            {"square", "sum_to_shape", "div", "add", "sqrt"},
        ),
        (lambda x, w, b: functional.linear(x, w) + x[:, :1], {"linear", "add"}),
        (
            lambda x, w, b: torch.add(functional.linear(x, w), x, alpha=2).softmax(0),
            {"linear", "mul", "softmax"},
        ),
        (lambda x, w, b: dt.GELU()(functional.linear(x, w)), {"linear:gelu"}),
    ],
)
@torch.no_grad()
def test_what_is_fused(function, used):
    inputs = torch.randn(5, 8), torch.randn(8, 8), torch.randn(8)
    exact = function(*(x.double() for x in inputs))
    dnnact.cache_clear()
    assert_like(compiled(function)(*inputs), exact)
    assert operations() == used


@pytest.mark.parametrize("rows", [3, 100])
@torch.no_grad()
def test_frozen_products_that_share_an_input(rows):
    def attend(x):
        heads = (layer(x).view(1, rows, -1, 4).transpose(1, 2) for layer in layers)
        return functional.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(x.shape)

    layers, x = [torch.nn.Linear(8, 8, bias=i != 1) for i in range(3)], torch.randn(1, rows, 8)
    for layer in layers:
        layer.eval()
    torch.testing.assert_close(compiled(attend, True)(x), attend(x))
    products = [entry for entry in dnnact.cache_entries() if entry.op == "linear"]
    assert {entry.shapes[1] for entry in products} == {(24 if rows > 3 else 8, 8)}


# Each makes a value from earlier ones, `a` and `b`, or edits one.
COMMON = [
    *("{a} + {b}", "{a} * {b}", "functional.gelu({a})", "{a}.relu()", "{a} * {a}.sigmoid()"),
    *("{a}.add_({b}.clone())", "functional.relu({a}, inplace=True)", "{a}.mul_(0.5)", "{a}[:]"),
    *("{a}.transpose(-1, -2)", "functional.dropout({a}, 0.5, False)", "{a} + {b}[:1]"),
]
STATEMENTS = {
    "dense": [
        *["functional.linear({a}, weight, bias)", "{a} @ weight", "{a} + bias"] * 3,
        "functional.layer_norm({a}, (10,), bias)",
        "{a} * torch.rsqrt({a}.pow(2).mean(-1, keepdim=True) + 0.1)",
        "{a}.softmax(1)",
    ],
    "images": [
        *["functional.conv2d({a}, weight, bias, padding=1)"] * 7,
        *["functional.batch_norm({a}, bias, bias, bias, bias)"] * 3,
        "functional.max_pool2d({a}, 3, 1, 1)",
        "{a}.contiguous(memory_format=torch.channels_last)",
    ],
}


def random_function(kind, seed):
    draw, lines, names = random.Random(seed), ["v0 = x.clone()"], ["v0"]
    for i in range(1, draw.randint(5, 14)):
        operands = {
            "a": names[-1] if draw.random() < 0.8 else draw.choice(names),
            "b": draw.choice(names),
        }
        lines.append(f"v{i} = " + draw.choice(STATEMENTS[kind] + COMMON).format(**operands))
        names.append(f"v{i}")
    lines.append(f"return {names[-1]}, {draw.choice(names)}")
    source, scope = "\n    ".join(["def function(x, weight, bias):", *lines]), dict(globals())
    exec(source, scope)
    return scope["function"], source


@pytest.mark.parametrize("kind", ["dense", pytest.param("images", marks=needs_onednn)])
def test_random_graphs(kind):
    def outcome(function, inputs, trains):
        with torch.set_grad_enabled(trains):
            results = function(*inputs)
        if not trains:
            return results, [y.stride() for y in results]
        return results, torch.autograd.grad(
            sum(y.sum() for y in results), inputs[:2], allow_unused=True
        )

    for seed in range(GRAPHS):
        torch.compiler.reset()
        torch.manual_seed(seed)
        function, source = random_function(kind, seed)
        shapes = ((2, 10, 10), (10, 10)) if kind == "dense" else ((2, 10, 6, 6), (10, 10, 3, 3))
        x, weight = torch.randn(shapes[0]), torch.randn(shapes[1]) / math.prod(shapes[1][1:]) ** 0.5
        inputs = *map(torch.nn.Parameter, (x, weight)), torch.rand(10) + 0.5
        trains = seed % 4 == 3
        try:
            expected = outcome(function, inputs, trains)
        except RuntimeError:  # autograd needed a value that was edited
            continue
        got = outcome(compiled(function, seed % 2 == 0), inputs, trains)
        torch.testing.assert_close(
            got, expected, atol=1e-3, rtol=1e-3, msg=lambda m, s=source: f"{s}\n{m}"
        )
    assert {"linear", "conv"} & operations() and {"linear:relu", "conv:relu"} & operations()


@pytest.mark.parametrize("make", [dense, pytest.param(residual, marks=needs_onednn)])
@torch.no_grad()
def test_changing_sizes_compile_twice_at_most(make):
    model, x = make()
    fast = compiled(dt.optimize(make()[0]), True)
    for i, size in enumerate((10, 12, 14, 20, 26)):
        given = torch.randn(*x.shape[:-2], size, 12)
        with torch.compiler.set_stance("default" if i < 2 else "fail_on_recompile"):
            torch.testing.assert_close(fast(given), model(given), atol=1e-4, rtol=1e-4)
    assert {"linear:gelu", "conv:relu"} & operations()


def test_it_needs_no_import_and_no_compiler_and_names_a_bad_option():
    done = run_python(
        """
        import sys, torch
        torch.set_grad_enabled(False)
        model, x = torch.nn.Linear(4, 4), torch.ones(3, 4)
        torch.testing.assert_close(torch.compile(model, backend="dnnact")(x), model(x))
        print(sys.modules["dnnact"].cache_entries()[0].op, flush=True)
        torch.compile(lambda x: x + 1, backend="dnnact", options={"frozen": True})(x)
        """,
        env={"PATH": "", "CXX": "false"},
        check=False,
    )
    assert done.stdout == "linear\n" and "has two options, freeze" in done.stderr
