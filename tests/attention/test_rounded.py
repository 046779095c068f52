"""The attention of a model with a precision, against float64. test_isa.py repeats it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnnact
from dnnact import _core
from tests.attention.test_values import masks
from tests.support import layouts
from tests.support.attention import operands, reference
from tests.support.rules import assert_same_bits, normal

pytestmark = pytest.mark.skipif(_core.isa() not in ("avx2", "avx512"), reason="needs AVX2")


def rounded(query, key, value, mask=None, causal=False, scale=None):
    got = _core.forward("rounded_attention", (query, key, value, mask), (causal, scale), None, None)
    assert dnnact.cache_entries()[0].implementation.endswith(":int16")
    return got


def assert_close(got, expected, bound=3e-3):
    errors, sizes = (np.abs(own).max(-1) for own in (got.astype(float) - expected, expected))
    assert (errors <= bound * np.maximum(sizes, sizes.mean())).all()


@settings(max_examples=settings.default.max_examples // 2)
@given(st.data())
def test_any_call(data):
    def size(*choices):
        return data.draw(st.sampled_from(choices))

    key_heads, sharing = size(1, 2), size(1, 1, 3)
    queries, keys = size(64, 65, 70, 130, 300), size(64, 65, 67, 127, 200, 600)
    depth, value_depth = size(1, 3, 16, 21, 32, 72), size(1, 5, 16, 64)
    heads = key_heads * sharing
    shapes = (heads, queries, depth), (key_heads, keys, depth), (key_heads, keys, value_depth)
    inputs = [data.draw(layouts.relaid(normal(s, seed=i))) for i, s in enumerate(shapes)]
    inputs.append(data.draw(st.none() | masks((heads, queries, keys))))
    options = {"causal": size(False, False, True), "scale": size(None, None, 0.0, -0.2)}
    error = rounded(*inputs, **options) - reference(*inputs, **options)
    assert np.abs(error).max() <= 1e-3 * np.abs(inputs[2]).max()


@pytest.mark.parametrize("depth", [1, 2, 33, 64, 512])
@pytest.mark.parametrize("sign", [1, -1])
def test_no_sum_wraps_around(depth, sign):
    """Every word is at its limit. Half of the keys win, and then one alone."""
    query, value = np.ones((64, depth), "f4"), np.ones((128, 8), "f4")
    value[1::2] = -1
    for winners in (slice(None, None, 2), slice(77, 78)):
        key = np.full((128, depth), -1, "f4")
        key[winners] = 1
        inputs = sign * query, sign * key, sign * value
        assert_close(rounded(*inputs, scale=30 / depth), reference(*inputs, scale=30 / depth))


@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_each_row_has_its_own_scale(size):
    query, key, value = operands(1, 2, 2, 70, 90, 32)
    query, key, value = query / size, key * size, value * size
    query[..., ::2, :] *= 1e-4
    key[..., 40, :] *= 1e9
    value[..., 40, :] *= 1e9
    mask = np.arange(90) != 40
    assert_close(rounded(query, key, value, mask), reference(query, key, value, mask))


def test_a_nan_spoils_only_the_rows_that_see_it():
    query, key, value = operands(1, 2, 2, 70, 140, 16)
    seen = np.ones((2, 70, 140), bool)
    seen[..., :33] = seen[..., -37:] = seen[1, 9] = False
    expected = reference(query, key, value, seen)
    key[..., ~seen[0, 0], :] = value[..., ~seen[0, 0], :] = np.nan
    query[0, 0, 5, 3] = expected[0, 0, 5] = np.nan
    np.testing.assert_allclose(rounded(query, key, value, seen), expected, atol=2e-3)
    for spoilt in (key, value):
        before, spoilt[0, 0, 50, 0] = spoilt[0, 0, 50, 0], np.inf
        got = rounded(query, key, value, seen)
        assert np.isnan(got[0, 0]).all() and np.isfinite(got[0, 1]).all()
        spoilt[0, 0, 50, 0] = before


@pytest.mark.parametrize("causal", [False, True])
def test_same_bits_alone_and_at_any_thread_count(causal):
    window = np.abs(np.arange(300)[:, None] - np.arange(300)) < 38
    inputs = [*operands(3, 2, 1, 300, 300, 32), np.broadcast_to(window, (3, 1, 300, 300))]
    dnnact.configure(num_threads=1)
    expected = rounded(*inputs, causal=causal)
    for threads in (2, 7, 64):
        dnnact.configure(num_threads=threads)
        assert_same_bits(rounded(*inputs, causal=causal), expected)
        assert_same_bits(rounded(*(x[1] for x in inputs), causal=causal), expected[1])
