"""Rules 4 and 5 for sums."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnact
from tests.conftest import run_python
from tests.support.calls import every_dtype
from tests.support.layouts import operand_shape, relaid, shapes
from tests.support.reference import as_float64
from tests.support.rules import BFLOAT16, assert_same_bits, assert_sum, normal

PATTERNS = [
    ((1500, 1), (1, 1100)),
    ((40, 1, 700), (1, 50, 700)),
    ((300, 3, 1001), (3, 1)),
    ((200_001, 3), (3,)),
    ((20_001, 12), (20_001, 1)),
    ((70, 5001), (5001,)),
    ((1_000_003,), ()),
    ((9, 1, 31, 1, 5), (13, 1, 40, 1)),
]


@every_dtype
@given(data=st.data())
def test_sum_to_shape(dtype, complete_backend, data):
    x = data.draw(
        relaid(normal(data.draw(shapes(6000 if complete_backend == "cuda" else 300_000)), dtype))
    )
    shape = data.draw(operand_shape(x.shape))
    total = dnnact.sum_to_shape(x, shape, backend=complete_backend)
    assert (total.shape, total.dtype) == (shape, dtype)
    assert_sum(total, as_float64(x))


@pytest.mark.parametrize(
    ("dtype", "count"), [(BFLOAT16, 1600), (np.float16, 4100), (np.float32, 2**25)]
)
def test_ones_add_up_exactly(dtype, count, complete_backend):
    ones = np.broadcast_to(np.ones((), dtype), count)
    assert dnnact.sum_to_shape(ones, (), backend=complete_backend) == count
    assert (
        dnnact.add_backward(ones, ones, ones[:1], needs=(False, True), backend=complete_backend)[1]
        == count
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("left", "right"), PATTERNS, ids=str)
def test_long_sums_of_like_terms(left, right, dtype, complete_backend):
    x, y = np.ones(left, dtype), np.ones(right, dtype)
    equal = np.full(np.broadcast_shapes(left, right), 0.1, dtype)
    # Each small term is lost when it is added straight to the 1.
    lopsided = np.full_like(equal, np.finfo(dtype).eps / 2.01)
    lopsided.flat[0] = 1
    for dz in (equal, lopsided):
        for gradient in dnnact.mul_backward(dz, x, y, backend=complete_backend):
            assert_sum(gradient, as_float64(dz))


@pytest.mark.parametrize(("left", "right"), PATTERNS, ids=str)
def test_sums_repeat_at_any_thread_count(left, right):
    x, y, dz = normal(left), normal(right, seed=1), normal(np.broadcast_shapes(left, right), seed=2)
    results = []
    for threads in (1, 2, 3, 7):
        dnnact.configure(num_threads=threads)
        results.append(dnnact.mul_backward(dz, x, y))
    for result in results[1:]:
        assert_same_bits(result[0], results[0][0])
        assert_same_bits(result[1], results[0][1])


def test_infinities_and_nan_reach_their_own_sum_only(complete_backend):
    x = np.ones((40_000, 4), np.float32)
    x[5, 0], x[7, 1], x[9, 2], x[30_000, 2] = np.inf, np.nan, np.inf, -np.inf
    expected = np.float32([np.inf, np.nan, np.nan, 40_000])
    assert_same_bits(dnnact.sum_to_shape(x, 4, backend=complete_backend), expected)
    assert_same_bits(
        dnnact.sum_to_shape(x.T.copy(), (4, 1), backend=complete_backend)[:, 0], expected
    )


@pytest.mark.parametrize(
    ("left", "right"),
    [((4000, 1), (1, 4000)), ((64, 1, 4000), (1, 64, 4000)), ((64, 250_000), (250_000,))],
    ids=str,
)
@pytest.mark.resources
def test_no_full_size_temporary(left, right):
    done = run_python(f"""
        import numpy as np, dnnact
        from tests.support.memory import peak_growth
        x, y = np.ones({left}, np.float32), np.ones({right}, np.float32)
        dz, out = np.ones(np.broadcast_shapes(x.shape, y.shape), np.float32), (x + 1, y + 1)
        dnnact.mul_backward(*[np.ones(100_000, np.float32)] * 3)
        print(peak_growth(lambda: dnnact.mul_backward(dz, x, y, out=out)) / dz.nbytes)
    """)
    assert float(done.stdout) < 0.1
