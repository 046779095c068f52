"""dnnact.torch.conv beside PyTorch's own, in float64."""

import pytest
import torch
from torch.nn import functional

import dnnact
import dnnact.torch as dt
from dnnact._ops.binding import bind
from dnnact.torch._ops.operators import BACKWARD, FORWARD, for_schema
from tests.conftest import needs_onednn

pytestmark = [needs_onednn, pytest.mark.filterwarnings("ignore:Using padding='same'")]
CASES = [
    (1, None, {"stride": 2, "padding": 1}),
    (2, "gelu", {"padding": "same", "dilation": (1, 2), "groups": 2}),
    (3, "tanh", {"stride": (1, 2, 3), "padding": "valid"}),
]
every_case = pytest.mark.parametrize(("rank", "activation", "options"), CASES)


def tensors(rank, options, size=7):
    torch.manual_seed(size)
    x = torch.randn(2, *[size] * rank, 4).movedim(-1, 1)
    weight = torch.randn(6, 4 // options.get("groups", 1), *[2] * rank) / 4
    return [t.requires_grad_() for t in (x, weight, torch.randn(6))]


def theirs(activation, options, *inputs):
    convolve = getattr(functional, f"conv{inputs[1].dim() - 2}d")
    z = convolve(*[x.double() for x in inputs], **options)
    return (getattr(functional, activation)(z) if activation else z).float()


def derivatives(y, inputs, order=1):
    found = [y]
    for left in reversed(range(order)):
        loss = sum(value.square().mean() for value in found)
        found = torch.autograd.grad(loss, inputs, create_graph=left > 0)
    return y, found


def assert_close(got, expected, tolerance=1e-4):
    torch.testing.assert_close(got, expected, atol=tolerance, rtol=tolerance)


@every_case
@pytest.mark.parametrize("order", [1, 2])
def test_derivatives(rank, activation, options, order):
    x, weight, bias = inputs = tensors(rank, options)
    for given, wanted in ((weight, inputs), (dnnact.pack(weight), [x, bias])):
        y = dt.conv(x, given, bias, activation, **options)
        assert y.movedim(1, -1).is_contiguous()
        expected = theirs(activation, options, *inputs)
        assert_close(derivatives(y, wanted, order), derivatives(expected, wanted, order))


@every_case
def test_opcheck(rank, activation, options):
    name, inputs, params = bind("conv", (*tensors(rank, options), activation), options)
    params, keep = for_schema(name, params), [True] if activation else []
    plain = [None if x is None else x.detach() for x in inputs]
    dy = dt.conv(*plain[:3], **options)
    needs = [True, True, True, False]
    for operator, arguments in (
        (FORWARD[name], (*inputs, *params, None, *keep)),
        (BACKWARD[name], (dy, *plain, *params, None, False, needs, *[None] * len(keep))),
    ):
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


@every_case
def test_compiling_once_for_any_size(rank, activation, options):
    torch.compiler.reset()

    @torch.compile(fullgraph=True, dynamic=True, backend="inductor" if rank == 2 else "aot_eager")
    def function(x, weight, bias):
        return dt.conv(x, weight, bias, activation, **options).flatten(2)

    for size, stance in ((9, "default"), (12, "fail_on_recompile")):
        inputs = tensors(rank, options, size)
        with torch.compiler.set_stance(stance):
            got = function(*inputs)
        expected = theirs(activation, options, *inputs).flatten(2)
        assert_close(derivatives(got, inputs), derivatives(expected, inputs))


def test_autocast_and_vmap():
    x, weight, bias = inputs = tensors(2, {})
    expected = theirs("gelu", {}, *inputs)
    assert_close(torch.vmap(lambda image: dt.conv(image, weight, bias, "gelu"))(x), expected)
    with torch.autocast("cpu"):
        got = dt.conv(*inputs, "gelu")
    assert got.dtype == torch.bfloat16
    assert_close(derivatives(got.float(), inputs), derivatives(expected, inputs), 0.03)


def test_a_bad_option_is_named():
    with pytest.raises(ValueError, match=r"^conv: stride must be from 1"):
        dt.conv(*tensors(2, {}), stride=0)
    with pytest.raises(ValueError, match=r"^conv: padding must be 'same'"):
        dt.conv(*tensors(2, {}), padding="full")
