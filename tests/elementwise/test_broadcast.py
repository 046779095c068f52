"""Two-input operations: any pattern, any layout, both passes."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnact
from tests.conftest import needs_onednn
from tests.support import reference
from tests.support.calls import check_gradient, every_dtype, hard_values, passes
from tests.support.layouts import operand_shape, relaid, shapes
from tests.support.reference import ACTIVATIONS, TWO_INPUT, as_float64
from tests.support.rules import (
    BFLOAT16,
    DTYPES,
    assert_elementwise,
    assert_same_bits,
    assert_sum,
    normal,
)

ARITHMETIC = [name for name in TWO_INPUT if name != "prelu"]


def check_both_passes(name, x, y, backend, *activation, **params):
    forward, backward = passes(name)
    value, for_x, for_y = reference.two_input(name, x, y, *activation, **params)
    z = forward(x, y, *activation, backend=backend, **params)
    assert_elementwise(z, value)
    dz = normal(z.shape, z.dtype, seed=9)
    dx, dy = backward(dz, x, y, *activation, backend=backend, **params)
    check_gradient(dx, x, dz, for_x)
    check_gradient(dy, y, dz, for_y)
    return z


@every_dtype
@given(data=st.data())
def test_random_patterns_layouts_and_options(dtype, complete_backend, data):
    name = data.draw(st.sampled_from(["mul", "sub", "maximum"]))
    full = data.draw(shapes(6000 if complete_backend == "cuda" else 150_000))
    x, y = (
        data.draw(relaid(normal(data.draw(operand_shape(full)), dtype, seed))) for seed in (1, 2)
    )
    value, *partials = reference.two_input(name, x, y)
    forward, backward = passes(name)
    out = data.draw(st.none() | relaid(np.zeros(value.shape, dtype)))
    assert_elementwise(forward(x, y, out=out, backend=complete_backend), value)

    dz = data.draw(relaid(normal(value.shape, dtype, 3)))
    needs = data.draw(st.sampled_from([(True, True), (True, False), (False, True)]))
    accumulate = data.draw(st.booleans())
    outs = [data.draw(st.none() | relaid(normal(a.shape, dtype, 4))) for a in (x, y)]
    before = [out.copy() if accumulate and out is not None else None for out in outs]
    got = backward(dz, x, y, out=outs, needs=needs, accumulate=accumulate, backend=complete_backend)
    for i, operand in enumerate((x, y)):
        if not needs[i]:
            assert got[i] is None
            continue
        assert outs[i] is None or got[i] is outs[i]
        check_gradient(got[i], operand, dz, partials[i], before[i])


@pytest.mark.parametrize("full", [(3, 5, 7, 3), (9, 2, 33, 12), (37, 41, 2, 70), (3, 19, 23, 1100)])
def test_every_four_dimensional_pattern(full):
    for holders in itertools.product(["x", "y", "xy"], repeat=4):
        x, y = (
            normal(
                [n if who in h else 1 for n, h in zip(full, holders, strict=True)], seed=ord(who)
            )
            for who in "xy"
        )
        if len(set(holders)) > 2 or np.prod(full) < 1e5:
            dz = normal(full, seed=3)
            for got, other in zip(dnnact.mul_backward(dz, x, y), (y, x), strict=True):
                assert_sum(got, as_float64(dz * other))
        assert_same_bits(dnnact.mul(x, y), x * y)


@every_dtype
@pytest.mark.parametrize("name", TWO_INPUT)
def test_each_operation(name, dtype, complete_backend):
    check_both_passes(name, normal((6, 35, 12), dtype), normal((35, 1), dtype, 1), complete_backend)


@pytest.mark.parametrize("fusion", ["bias_activation", "gated_activation"])
@pytest.mark.parametrize("name", [name for name in ACTIVATIONS if name != "rrelu"])
def test_each_fused_activation(fusion, name, complete_backend):
    # One dtype each on the emulation, which compiles slowly; the rotation covers all four.
    position = list(ACTIVATIONS).index(name)
    for dtype in [DTYPES[position % 4]] if complete_backend == "cuda" else DTYPES:
        random = np.random.default_rng(0)
        # Eighths add exactly, so the reference sees the same sum.
        low = 1 if name in ("sqrt", "log", "pow", "reciprocal") else -16
        x, y = ((random.integers(low, 17, shape) / 8).astype(dtype) for shape in [(9, 70), (70,)])
        for params in ACTIVATIONS[name].cases[:2]:
            check_both_passes(fusion, x, y, complete_backend, name, **params)


def test_a_fused_operation_keeps_subnormal_inputs(complete_backend):
    gate, up = np.float32([3e38, np.inf]), np.float32([1e-38, 1e-40])
    assert_same_bits(dnnact.gated_activation(gate, up, backend=complete_backend), gate * up)


@pytest.mark.parametrize("name", ARITHMETIC)
def test_special_values(name, backend):
    marks = np.float32([np.nan, np.inf, 3e38, 1e20, 2, 1, 1e-30, 1e-42, 0])
    x, y = (a.ravel() for a in np.meshgrid(*[np.concatenate([marks, -marks])] * 2))
    value, for_x, for_y = reference.two_input(name, x, y)
    forward, backward = passes(name)
    assert_elementwise(forward(x, y, backend=backend), value)
    if backend == "onednn":
        with pytest.raises(dnnact.UnsupportedError, match="no backward"):
            backward(x, x, y, backend=backend)
        return
    promised = ~(np.isnan(x) | np.isnan(y)) if name in ("maximum", "minimum") else slice(None)
    for got, exact in zip(
        backward(np.ones_like(x), x, y, backend=backend), (for_x, for_y), strict=True
    ):
        assert_elementwise(got[promised], exact[promised])


@needs_onednn
@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
def test_exact_operations_stay_on_simd_and_give_onednns_bits(name):
    x = np.tile(hard_values(np.dtype(np.float32)), 20)
    y = np.roll(x, 1)
    assert dnnact.explain(name, x, y).backend == "simd"
    assert_same_bits(passes(name)[0](x, y), passes(name)[0](x, y, backend="onednn"))


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(DTYPES, 2)), ids=str)
def test_mixed_dtypes_promote(first, second, complete_backend):
    z = check_both_passes("mul", normal((40, 30), first), normal(30, second, 1), complete_backend)
    assert z.dtype == (np.float64 if np.float64 in (first, second) else np.float32)


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(DTYPES, 2)), ids=str)
def test_unaligned_arrays_convert(first, second):
    def unaligned(values):
        return np.frombuffer(bytearray(b"\0" + values.tobytes()), values.dtype, offset=1)

    x, y, dz = normal(70, first), normal(70, second, 1), normal(70, np.float64, 2)
    totals = unaligned(x), unaligned(y)
    dnnact.mul_backward(*map(unaligned, (dz, x, y)), out=totals, accumulate=True)
    check_gradient(totals[0], x, dz, as_float64(y), before=x)
    check_gradient(totals[1], y, dz, as_float64(x), before=y)


@pytest.mark.parametrize("half", [np.dtype(np.float16), BFLOAT16], ids=str)
def test_a_float64_gradient_rounds_to_a_half_once(half, complete_backend):
    step = float(np.nextafter(half.type(1), half.type(2))) - 1
    y = np.array([1 + step / 2 + 1e-12, 1 + 1.5 * step - 1e-12])
    dx, _ = dnnact.mul_backward(np.ones(2), np.ones(2, half), y, backend=complete_backend)
    assert as_float64(dx).tolist() == [1 + step] * 2


@pytest.mark.parametrize("half", [np.dtype(np.float16), BFLOAT16], ids=str)
def test_every_nan_stays_one_as_a_half(half, complete_backend):
    payloads = np.uint32(1) << np.arange(23, dtype=np.uint32)
    dz = np.concatenate([payloads | 0x7F800000, payloads | 0xFF800000, ~payloads[:-1]]).view(
        np.float32
    )
    x = np.ones(dz.shape, half)
    assert np.isnan(dnnact.relu_backward(dz, x, backend=complete_backend)).all()
    assert np.isnan(dnnact.add_backward(dz, x, dz, backend=complete_backend)[0]).all()


@every_dtype
def test_python_numbers_are_weak(dtype, complete_backend):
    x = normal(50, dtype)
    assert dnnact.mul(x, 3, backend=complete_backend).dtype == dtype
    assert_elementwise(dnnact.sub(0.1, x, backend=complete_backend), 0.1 - as_float64(x))
    dx, dy = dnnact.mul_backward(np.ones_like(x), x, 2.0, backend=complete_backend)
    assert (dx == 2).all() and (dy.shape, dy.dtype) == ((), dtype)
    assert_sum(dy, as_float64(x))
    assert dnnact.mul(x, np.float64(3)).dtype == np.float64
    assert dnnact.add(1, 2, backend=complete_backend) == np.float64(3)


def test_axis_places_the_lower_rank_operand(complete_backend):
    x, y = normal((4, 5, 4, 5)), normal((4, 5), seed=1)
    for axis, placed in [(0, y[:, :, None, None]), (-4, y[:, :, None, None]), (2, y), (-2, y)]:
        assert_same_bits(dnnact.sub(x, y, axis=axis, backend=complete_backend), x - placed)
        assert_same_bits(dnnact.sub(y, x, axis=axis, backend=complete_backend), placed - x)
        _, dy = dnnact.add_backward(x, x, y, axis=axis, backend=complete_backend)
        assert dy.shape == y.shape
        assert_sum(dy.reshape(placed.shape), as_float64(x))


@pytest.mark.parametrize(
    ("weight", "axis", "placed"),
    [
        ((), 1, ()),
        ((1,), 9, ()),
        ((1,) * 5, 1, ()),
        ((4,), 1, (4, 1)),
        ((4,), 0, (4, 1, 1)),
        ((4,), -1, (4,)),
        ((4, 1), 0, (4, 1)),
        ((4, 4, 4), 1, (4, 4, 4)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16], ids=str)
def test_prelu_weights(weight, axis, placed, dtype, backend):
    x, w, dz = normal((4, 4, 4), dtype), normal(weight, dtype, 1), normal((4, 4, 4), dtype, 2)
    x[0, 0, 0] = 0
    value, for_x, for_w = reference.two_input("prelu", x, w.reshape(placed))
    assert_elementwise(dnnact.prelu(x, w, axis=axis, backend=backend), value)
    dx, dw = dnnact.prelu_backward(dz, x, w, axis=axis, backend=backend)
    assert dw.shape == w.shape
    check_gradient(dx, x, dz, for_x)
    check_gradient(dw.reshape(placed), w.reshape(placed), dz, for_w)


def test_prelu_keeps_nan_and_limits(backend):
    x, w = np.float32([np.nan, -np.inf, -np.inf, np.inf]), np.float32([1, 0, -2, 0])
    assert_same_bits(
        dnnact.prelu(x, w, axis=0, backend=backend), np.float32([np.nan, 0, np.inf, np.inf])
    )
    dx, dw = dnnact.prelu_backward(np.ones(3, np.float32), x[1:], w[1:], axis=0, backend=backend)
    assert (dx.tolist(), dw.tolist()) == ([0, -2, 1], [-np.inf, -np.inf, 0])


@pytest.mark.parametrize(
    ("name", "activation"),
    [
        *((name, ()) for name in TWO_INPUT),
        ("bias_activation", ("mish",)),
        ("gated_activation", ("gelu",)),
    ],
)
def test_finite_differences(name, activation):
    forward, backward = passes(name)
    inputs = [normal((3, 4, 2), np.float64), normal((4, 1), np.float64, 1)]
    dz = normal((3, 4, 2), np.float64, 2)
    for operand, gradient in zip(inputs, backward(dz, *inputs, *activation), strict=True):
        for index in np.ndindex(operand.shape):
            losses = []
            for step in (1e-6, -2e-6):
                operand[index] += step
                losses.append(np.sum(dz * forward(*inputs, *activation)))
            operand[index] += 1e-6
            assert gradient[index] == pytest.approx(
                (losses[0] - losses[1]) / 2e-6, rel=1e-6, abs=1e-7
            )


def test_halves_of_one_array(complete_backend):
    both, dz = normal((70, 600)), normal((70, 300), seed=1)
    gate, up = np.split(both, 2, axis=1)
    expected = dnnact.gated_activation_backward(
        dz, gate.copy(), up.copy(), backend=complete_backend
    )
    dnnact.gated_activation_backward(dz, gate, up, out=(gate, up), backend=complete_backend)
    assert_same_bits(both, np.hstack(expected))


def test_an_empty_operand_gives_its_partner_zeros(complete_backend):
    x, y = np.ones((0, 3), np.float32), np.ones(3, np.float32)
    dx, dy = dnnact.mul_backward(x, x, y, backend=complete_backend)
    assert dx.shape == (0, 3) and dy.tolist() == [0, 0, 0]
    dnnact.mul_backward(x, x, y, out=(None, y), accumulate=True, backend=complete_backend)
    assert y.tolist() == [1, 1, 1]
    assert dnnact.mul_backward(y, y, y, needs=(False, False)) == (None, None)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (
            lambda x: dnnact.add(x, x[0, :2]),
            ValueError,
            r"add: x of shape \(2, 3\) and y of shape \(2,\) do not",
        ),
        (lambda x: dnnact.add(x, x[0], axis=2), ValueError, "axis=2 cannot place"),
        (lambda x: dnnact.add(x, x[0], axis=-3), ValueError, "axis=-3 cannot place"),
        (lambda x: dnnact.add(x, x[0], axis=1.0), TypeError, "axis must be an integer"),
        (
            lambda x: dnnact.prelu(x, x[:, 0]),
            ValueError,
            r"weight of shape \(2,\) does not match axis=1",
        ),
        (lambda x: dnnact.prelu(x[:1], x), ValueError, "does not broadcast to x"),
        (lambda x: dnnact.bias_activation(x, x, "rrelu"), ValueError, "'rrelu' cannot be fused"),
        (lambda x: dnnact.bias_activation(x, x, "swish"), ValueError, "'swish' is no operation"),
        (lambda x: dnnact.bias_activation(x, x, np.tanh), TypeError, "must be a dnnact function"),
        (
            lambda x: dnnact.gated_activation(x, x, alpha=1),
            TypeError,
            "silu has no parameter 'alpha'",
        ),
        (
            lambda x: dnnact.gated_activation(x, x, dnnact.pow),
            TypeError,
            "needs the parameter 'exponent'",
        ),
        (lambda x: dnnact.mul_backward(x[0], x, x), ValueError, r"dz has shape \(3,\)"),
        (lambda x: dnnact.mul_backward(x, x, x, out=x), TypeError, "out must be a pair"),
        (lambda x: dnnact.mul_backward(x, x, x, needs=True), TypeError, "needs must be a pair"),
        (lambda x: dnnact.mul_backward(x, x, x, out=(x, x[::-1])), ValueError, "overlap"),
        (lambda x: dnnact.mul_backward(x, x, x[0], out=(x, x)), ValueError, r"out\[1\] has shape"),
        (lambda x: dnnact.sum_to_shape(x, (2,)), ValueError, "does not broadcast to x"),
        (lambda x: dnnact.sum_to_shape(x, (-1, 3)), ValueError, "shape is out of range"),
    ],
)
def test_refusals(call, error, words):
    x = np.full((2, 3), 2.0)
    with pytest.raises(error, match=words):
        call(x)
    assert (x == 2).all() and dnnact.cache_info()[:2] == (0, 0)


@pytest.mark.parametrize("length", [2**22, 2**40])
def test_a_result_too_large_for_memory(length):
    column = np.broadcast_to(np.float32(1), (length, 1))
    with pytest.raises(MemoryError, match=r"^add: "):
        dnnact.add(column, column.T)
