"""Rows of every length at which the CPU loop changes its way of working."""

import numpy as np
import pytest

import dnnact
from tests.support import reference
from tests.support.calls import check_gradient, every_dtype, passes
from tests.support.layouts import fenced
from tests.support.reference import TWO_INPUT, as_float64
from tests.support.rules import assert_elementwise, assert_same_bits, assert_sum, normal

# Around a register, a block, a stretch of a sum, and the longest row of a tile.
LENGTHS = [3, 4, 7, 8, 9, 16, 17, 31, 32, 33, 49, 65, 128, 129, 263, 513, 1031, 8193, 16_389]
# For x and y: a column is constant along a row, and a row repeats.
FORMS = [
    ("full", "column"),
    ("column", "full"),
    ("full", "row"),
    ("row", "column"),
    ("column", "row"),
    ("full", "one"),
]


def operands(form, length, dtype):
    rows = 3 if length > 2000 else 37
    shapes = {"full": (rows, length), "column": (rows, 1), "row": (1, length), "one": (1, 1)}
    kinds = ("full", *form)
    return [fenced(normal(shapes[kind], dtype, seed)) for seed, kind in enumerate(kinds)]


@every_dtype
@pytest.mark.parametrize("name", TWO_INPUT)
def test_every_form_and_length(name, dtype):
    forward, backward = passes(name)
    for form in [form for form in FORMS if name != "prelu" or form[0] == "full"]:
        for length in LENGTHS:
            dz, x, y = operands(form, length, dtype)
            value, *partials = reference.two_input(name, x, y)
            z = forward(x, y, out=fenced(np.zeros_like(dz)))
            assert_elementwise(z, value)
            gradients = backward(dz, x, y, out=(fenced(x), fenced(y)))

            dense = [np.broadcast_to(operand, dz.shape).copy() for operand in (x, y)]
            assert_same_bits(z, forward(*dense))
            for i, (operand, unsummed) in enumerate(zip((x, y), backward(dz, *dense), strict=True)):
                if operand.shape == dz.shape:
                    assert_same_bits(gradients[i], unsummed)
                check_gradient(gradients[i], operand, dz, partials[i])
                alone = backward(dz, x, y, needs=(i == 0, i == 1))[i]
                check_gradient(alone, operand, dz, partials[i])


@every_dtype
@pytest.mark.parametrize("partner", ["column", "row", "one"])
def test_overlapping_registers_are_applied_once(partner, dtype):
    for length in LENGTHS:
        dz, x, y = operands(("full", partner), length, dtype)
        value, for_x, for_y = reference.two_input("mul", x, y)
        target = fenced(x)
        assert_elementwise(dnnact.mul(target, y, out=target), value)

        totals = fenced(x), fenced(y)
        dnnact.mul_backward(dz, x, y, out=totals, accumulate=True)
        check_gradient(totals[0], x, dz, for_x, before=x)
        check_gradient(totals[1], y, dz, for_y, before=y)

        target = fenced(dz)
        _, dy = dnnact.mul_backward(target, x, y, out=(target, None))
        check_gradient(target, x, dz, for_x)
        check_gradient(dy, y, dz, for_y)


@pytest.mark.parametrize("length", [9, 49, 1031])
def test_an_infinity_counts_once_and_in_its_own_row(length):
    dz = np.ones((length + 1, length), np.float32)
    np.fill_diagonal(dz, np.inf)
    _, dy = dnnact.mul_backward(dz, np.ones_like(dz), np.ones((length + 1, 1), np.float32))
    assert dy.ravel().tolist() == [np.inf] * length + [length]


@every_dtype
@pytest.mark.parametrize("rows", [2, 5, 33, 70])
def test_long_rows_are_added_where_they_lie(rows, dtype):
    for length in (8200, 16_384 + 5, 32_768):
        x = fenced(normal((2, rows, length), dtype))
        for source in (x, x[:, ::-1], x[:, 1:], np.broadcast_to(x[:, :1], x.shape)):
            for shape in ((length,), (2, 1, length), ()):
                assert_sum(dnnact.sum_to_shape(source, shape), as_float64(source))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("length", [48, 64, 1001, 10_000_003])
def test_results_that_outgrow_the_cache(length, dtype):
    """Those are written with streaming stores, which fault on a misaligned address."""
    x = np.resize(normal(10_007, dtype), (10_000_003 // length, length))
    for y in (x[:, :1].copy(), x[::-1, ::-1].copy()):
        product = (x.astype(np.float32) * y).astype(dtype)
        assert np.array_equal(dnnact.mul(x, y), product)
        assert np.array_equal(dnnact.mul_backward(x, x, y)[0], product)
