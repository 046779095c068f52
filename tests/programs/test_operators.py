"""Each operator of the table, in each kind of dtype that PyTorch allows, beside PyTorch."""

import math

import pytest
import torch
from torch.nn import functional

from dnnact.torch._lowering import reading
from dnnact.torch._lowering.operators import OPERATORS
from tests.support.lowered import run_lowered

# x and y have the shape (2, 3, 4), and y has no zero. i has positions below 3, and m is a mask.
EXPRESSIONS = """
x.clone(); x.to(torch.int16); x.type_as(y * 0.5); x.clone().copy_(y[0])
functional.dropout(x, 0.5, False); x.mT.reshape(6, 4); x[:1].squeeze(); x[:, :1].expand(2, 5, 4)
x.permute(2, 0, 1); x[0].t(); x[:, 1:, ::2]; x[:, -1]; x.split([1, 2], 1)[1]; x.chunk(2, 2)[1]
x.unbind(1)[2]; torch.cat([x, y * 0.5], 1); torch.stack([x, y], -1); x.repeat(2, 1, 2, 1)
x.slice_scatter(y[:, :1], 1, 1, 2); x.select_scatter(y[0], 0, -1); x.roll(1, 2); x.flip(0, 2)
x.triu(1); functional.pad(x, (1, 2, 0, 1), value=1); functional.pad(x, (2, 1), "reflect")
torch.constant_pad_nd(x, (1, 0), 1); x + y; x.add(y, alpha=2); x + 0.5; x - y; 3 - x; x * y
x * True; x / y; x // y; x.div(y, rounding_mode="trunc"); x % y; x.fmod(y); -x; x.minimum(y)
x.maximum(y); x.clamp(-1, 2); x.clamp(y, y + 1); x.clamp_min(0.5); x**2; x**3; y.abs() ** -0.5; 2**i
x.square(); x.abs(); torch.where(m, x, y); torch.where(m, x, 0.5); x.masked_fill(m, 1); ~x; x & y
x | y; x ^ y; x.logical_not(); x.logical_and(y); x.isnan(); x == y; x != 1; x < 0.5; x <= y; x > -1
x >= y; x.sign(); x.floor(); x.ceil(); x.round(); x.sin(); x.erf(); y.rsqrt(); x.log(); x.log1p()
x.relu(); x.sigmoid(); x.tanh(); x.exp(); x.sqrt(); y.reciprocal(); functional.silu(x)
functional.hardsigmoid(x); functional.gelu(x, approximate="tanh"); functional.leaky_relu(x, 0.2)
functional.celu(x, 2.0); functional.elu(x, 0.5); functional.softplus(x, 2.0, 40)
functional.prelu(x, y[0, :, 0]); torch.zeros_like(x); x.new_ones(3); torch.full_like(x, 1)
x.new_full((2,), 1); x + torch.scalar_tensor(2); x + torch.arange(4); x + torch.arange(1, 5)
x * torch.arange(2, 0, -0.5); x.sum(); x.sum((0, 2), keepdim=True); x.mean(); x.mean(1)
x[None].mean((2, 3)); x.var(1); x.std(2); x.norm(dim=1); x.norm(1, 2); x.norm(math.inf); x.amax(1)
x.min(); x.argmax(2); x.max(1)[1]; x.min(0)[0]; x.prod(1); x.any(1); x.all(); x.cumsum(1)
functional.embedding(i, x[0]); x[:, i]; x[i % 2, :, i - 3]; x.index_select(2, i[0])
x.gather(1, i[..., None]); x.index_put((m,), y[0, 0, 0])
""".strip()
ON_FLOATS = """
functional.linear(x, y[0], y[1, :, 0]); x @ y.mT; x[0, 0] @ y.mT; x @ y[0, 0]
torch.baddbmm(x[..., :3], x, y.mT, beta=2, alpha=0.5); torch.einsum("abc,adc->abd", x, y)
functional.conv1d(x, y[..., :2], y[:, 0, 0], padding=1); x.softmax(1); x.log_softmax(0)
functional.batch_norm(x, y[0, :, 0], y[0, :, 1].abs()); functional.layer_norm(x, (3, 4), y[0], y[1])
functional.rms_norm(x, (4,), eps=0.1)
torch._native_batch_norm_legit_no_training(x, None, None, y[0, :, 0], y[0, :, 1] ** 2, 0, 0.1)[0]
functional.group_norm(x, 3, y[0, :, 0]); torch._weight_norm(y, x[:, :1, :1], 0)
functional.normalize(x); functional.glu(x)
functional.scaled_dot_product_attention(x, y, y, m[0, :, :3] | True)
functional.max_pool2d(x.repeat(2, 1, 1), 2); functional.avg_pool2d(x.repeat(2, 1, 1), 2, 1, 1)
functional.adaptive_avg_pool2d(x, (1, 2))
""".strip()
DTYPES = [torch.float32, torch.bfloat16, torch.int64, torch.int8, torch.bool]


def listed(text):
    return [own.strip() for own in text.replace("\n", ";").split(";")]


def inputs_in(dtype):
    torch.manual_seed(0)
    x, y = 3 * torch.randn(2, 2, 3, 4)
    y = y + y.sign()
    return x.to(dtype), y.to(dtype), torch.randint(3, (2, 3)), torch.randn(2, 3, 4) > 0


def function_of(expression):
    # A view alone would not become a program.
    scope = {"torch": torch, "functional": functional, "math": math}
    return eval(f"lambda x, y, i, m: [({expression}).clone()]", scope)


@pytest.mark.filterwarnings("ignore::UserWarning")
@torch.no_grad()
def test_every_lowering_agrees_with_pytorch(monkeypatch):
    used = set()
    noting = type(
        "Noting", (dict,), {"__getitem__": lambda _, key: used.add(key) or OPERATORS[key]}
    )
    monkeypatch.setattr(reading, "OPERATORS", noting(OPERATORS))
    cases = [(own, dtype) for own in listed(EXPRESSIONS) for dtype in DTYPES]
    for expression, dtype in cases + [(own, torch.float32) for own in listed(ON_FLOATS)]:
        function, inputs = function_of(expression), inputs_in(dtype)
        try:
            (expected,) = function(*inputs)
        except (RuntimeError, TypeError):
            assert dtype is not torch.float32 or expression[:3] in ("~x", "x &", "x |", "x ^")
            continue
        (got,), totals = run_lowered(function, inputs)
        tolerance = {"atol": 0.02, "rtol": 0.02} if got.dtype is torch.bfloat16 else {}
        message = f"{expression} in {dtype}: {{}}".format
        torch.testing.assert_close(got, expected, equal_nan=True, msg=message, **tolerance)
        if dtype is torch.float32:
            assert not totals.left_to_pytorch and not totals.programs.fallbacks, expression
    names = {lowering.__name__ for lowering in OPERATORS.values()}
    assert names - {OPERATORS[own].__name__ for own in used} <= {"checked_by_tracing", "asserted"}
