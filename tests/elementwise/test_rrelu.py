import numpy as np
import pytest
from scipy import stats

import dnnact
from tests.conftest import needs_onednn
from tests.support.calls import every_dtype
from tests.support.reference import as_float64
from tests.support.rules import assert_elementwise, assert_same_bits, normal


def slopes(shape, seed, **options):
    return -dnnact.rrelu(-np.ones(shape, np.float32), seed=seed, **options)


def test_slopes_are_uniform_and_independent():
    draws = [slopes(200_000, seed, lower=0.1, upper=0.9) for seed in (0, 1, 2**32, -1)]
    for drawn in draws:
        assert drawn.min() >= np.float32(0.1) and drawn.max() <= np.float32(0.9)
        assert stats.kstest(drawn, stats.uniform(0.1, 0.8).cdf).pvalue > 1e-3
    shifted = [np.roll(draws[0], lag) for lag in (1, 2, 256)]
    assert np.abs(np.corrcoef([*draws, *shifted]) - np.eye(7)).max() < 0.01


@every_dtype
def test_backward_regenerates_the_slopes(dtype, complete_backend):
    x = normal((30, 70), dtype)
    exact = np.where(
        as_float64(x) > 0,
        1,
        dnnact.rrelu(-np.ones(x.shape, np.promote_types(dtype, "f")), seed=5) * -1.0,
    )
    exact = as_float64(exact)
    assert_elementwise(dnnact.rrelu(x, seed=5, backend=complete_backend), exact * as_float64(x))
    assert_elementwise(
        dnnact.rrelu_backward(np.ones_like(x), x, seed=5, backend=complete_backend), exact
    )


def test_a_slope_depends_only_on_seed_and_index(complete_backend):
    expected = slopes(105_000, 7).reshape(30, 50, 70)
    minus_one = np.float32(-1)
    for x in (
        np.full((70, 30, 50), minus_one).transpose(1, 2, 0),
        np.broadcast_to(minus_one, expected.shape),
    ):
        for threads in (1, 3):
            dnnact.configure(num_threads=threads)
            assert_same_bits(-dnnact.rrelu(x, seed=7, backend=complete_backend), expected)
    assert_same_bits(slopes((), 7, backend=complete_backend), expected[0, 0, 0])


def test_seeds_share_one_entry():
    for seed in range(5):
        slopes(4, seed)
    (entry,) = dnnact.cache_entries()
    assert (entry.hits, entry.params["seeded"]) == (4, True)


@needs_onednn
def test_onednn_refuses_a_seed():
    with pytest.raises(dnnact.UnsupportedError, match="seeded rrelu"):
        slopes(4, 0, backend="onednn")
