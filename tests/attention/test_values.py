"""attention against float64, on every kernel, dtype, layout and kind of mask."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnact
from dnnact import _core
from tests.support import layouts
from tests.support.attention import check, operands
from tests.support.rules import DTYPES, assert_same_bits, normal

# The queries and keys of calls that take each kernel, with the keys whole and in segments.
FORMS = [(1, 70), (2, 700), (21, 70), (11, 700), (150, 200)]


@st.composite
def masks(draw, scores):
    shape = draw(layouts.operand_shape(scores))
    random = np.random.default_rng(draw(st.integers(0, 99)))
    kind = draw(st.sampled_from(["sparse", "dense", "window"]))
    seen = random.random(shape) < (0.03 if kind == "sparse" else 0.8)
    if kind == "window" and shape:
        ends = np.sort(
            random.integers(0, shape[-1] + 1, (2, *shape[:-2], *[1] * len(shape[-2:]))), 0
        )
        seen = np.broadcast_to((ends[0] <= (at := np.arange(shape[-1]))) & (at < ends[1]), shape)
    dtype = draw(st.sampled_from([np.dtype(bool)] * 2 + DTYPES))
    terms = normal(shape, seed=7) * draw(st.sampled_from([0, 3]))
    values = seen if dtype.kind == "b" else np.where(seen, terms + 0.0, -np.inf).astype(dtype)
    return draw(layouts.relaid(np.asarray(values)))


@given(st.data())
def test_any_call(data):
    def size(*choices):
        return data.draw(st.sampled_from(choices))

    outer = size(None, (), (2,), (1,), (2, 1, 2))
    key_heads, sharing = (1, 1) if outer is None else (size(1, 2, 3), size(1, 1, 2, 3, 5))
    queries, keys = size(1, 2, 3, 7, 9, 16, 33, 70, 130), size(1, 2, 7, 16, 63, 64, 65, 200, 600)
    depth, value_depth = (size(1, 3, 8, 16, 20, 32, 64, 72) for _ in range(2))
    dtype = size(*DTYPES)
    lead = [() if outer is None else (*outer, n) for n in (key_heads * sharing, key_heads)]
    shapes = (*lead[0], queries, depth), (*lead[1], keys, depth), (*lead[1], keys, value_depth)
    inputs = [data.draw(layouts.relaid(normal(s, dtype, i))) for i, s in enumerate(shapes)]
    inputs.append(data.draw(st.none() | masks((*lead[0], queries, keys))))
    options = {"causal": size(False, False, True), "scale": size(None, None, 0.0, -0.2, 1.25)}
    got = dnnact.attention(*inputs, **options)
    check(got, *inputs, **options)
    out = data.draw(layouts.relaid(np.zeros_like(got)))
    assert dnnact.attention(*inputs, **options, out=out) is out
    assert np.array_equal(out, got) and layouts.gaps_are_untouched(out)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("queries", "keys"), FORMS)
def test_nothing_is_read_past_an_array(dtype, queries, keys):
    for depth in (5, 32):
        inputs = operands(1, 2, 1, queries, keys, depth, dtype)
        for mask in (normal((queries, keys)) > -1, normal((queries, keys), dtype)):
            check(dnnact.attention(*map(layouts.fenced, (*inputs, mask))), *inputs, mask)


@pytest.mark.parametrize("axis", range(7))
def test_empty_axes(axis):
    b, g, n, queries, keys, depth, wide = (0 if i == axis else 3 for i in range(7))
    shapes = (b, g * n, queries, depth), (b, g, keys, depth), (b, g, keys, wide)
    inputs = [*map(normal, shapes), np.ones((queries, keys), bool)]
    check(dnnact.attention(*inputs), *inputs)
    first = [x[..., :1, :1, :] for x in inputs[:1]] + [x[..., :1, :, :] for x in inputs[1:3]]
    check(dnnact.attention(*first), *first)


@pytest.mark.parametrize(("queries", "keys"), FORMS)
class TestEachKernel:
    def test_scores_up_to_30(self, queries, keys):
        query, key, value = operands(2, 2, 1, queries, keys, 64)
        query *= 30 / np.abs(query @ key.swapaxes(-1, -2) / 8).max()
        check(dnnact.attention(query, key, value), query, key, value)

    @pytest.mark.parametrize(("size", "scale"), [(1.5e19, 1), (3e19, 0.25), (1e-5, 1e38)])
    def test_no_finite_score_overflows(self, queries, keys, size, scale):
        query = np.full((queries, 1), size if scale <= 1 else 1e5, "f4")
        key = np.linspace(-size, size, keys, dtype="f4")[:, None]
        value = normal((keys, 4))
        assert (dnnact.attention(query, key, value, scale=scale) == value[-1]).all()
        assert (dnnact.attention(-query, key, value, scale=scale) == value[0]).all()

    def test_a_nan_spoils_its_own_row(self, queries, keys):
        query, key, value = operands(1, 2, 1, queries, keys, 16)
        clean = dnnact.attention(query, key, value)
        query[0, 1, queries // 2, 3] = clean[0, 1, queries // 2] = np.nan
        np.testing.assert_array_equal(dnnact.attention(query, key, value), clean)

    @pytest.mark.parametrize("as_float", [False, True])
    def test_a_query_that_sees_no_key_gives_zeros(self, queries, keys, as_float):
        query, key, value = operands(1, 2, 1, queries, keys, 16)
        seen = np.ones((2, queries, keys), bool)
        seen[1, 0], query[0, 1, 0], value[0, 0, 5] = False, np.nan, np.inf
        got = dnnact.attention(query, key, value, np.where(seen, 0, -np.inf) if as_float else seen)
        assert (got[0, 1, 0] == 0).all() and np.isinf(got[0, 0]).all()

    def test_the_lowest_float_is_added_and_hides_nothing(self, queries, keys):
        query, key, value = operands(1, 1, 1, queries, keys, 16)
        got = dnnact.attention(query, key, value, np.full(keys, np.finfo("f4").min, "f4"))
        np.testing.assert_allclose(got[0, 0], [value[0, 0].mean(0)] * queries, atol=1e-5)

    @pytest.mark.parametrize("dtype", DTYPES)
    @pytest.mark.parametrize("causal", [False, True])
    def test_a_float64_mask_keeps_its_range_and_digits(self, queries, keys, dtype, causal):
        inputs = operands(1, 2, 1, queries, keys, 16, dtype)
        lowest, low = np.finfo("f8").min, float(np.finfo("f4").min)
        pairs = [(lowest, lowest), (lowest, 0), (lowest, -1e300), (lowest, low), (-np.inf, lowest)]
        pairs += [(0, -lowest), (1e39, 1e300), (-1e39, -1.0000001e39), (0, 64), (-128, -130)]
        if dtype != np.float64:  # whose bound is tighter than the reference's own rounding here
            pairs += [(-1e9, -1e9 - 1), (0, 1e7)]
        for usual, rare in pairs:
            mask = np.full((2, queries, keys), usual, "f8")
            mask[0, :, -3:] = mask[1, ::2, 1:3] = rare
            for given_mask in (mask, mask[0, 0].astype(mask.dtype.newbyteorder())):
                got = dnnact.attention(*inputs, given_mask, causal=causal)
                check(got, *inputs, given_mask, causal=causal)

    @pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
    def test_a_float32_mask_keeps_its_range_beside_halves(self, queries, keys, dtype):
        inputs = operands(1, 2, 1, queries, keys, 16, dtype)
        mask = np.full((2, 1, keys), np.finfo("f4").min, "f4")
        mask[1, 0, 5] = -1e30
        check(dnnact.attention(*inputs, mask), *inputs, mask)

    @pytest.mark.parametrize("as_float", [False, True])
    def test_padding_is_never_multiplied(self, queries, keys, as_float):
        query, key, value = operands(2, 2, 1, queries, keys, 16)
        seen = np.ones((2, 1, queries, keys), bool)
        seen[0, ..., :33] = seen[1, ..., -37:] = False
        mask = np.where(seen, 0, -np.inf).astype("f4") if as_float else seen
        spoilt = [np.where(seen[:, :, 0, :, None], x, np.nan) for x in (key, value)]
        check(dnnact.attention(query, *spoilt, mask), query, key, value, mask)

    def test_keys_after_the_last_query_are_never_multiplied(self, queries, keys):
        query, key, value = operands(1, 2, 1, queries, keys, 16)
        spoilt = np.where(np.arange(keys)[:, None] < queries, value, np.nan)
        check(dnnact.attention(query, key, spoilt, causal=True), query, key, value, causal=True)

    @pytest.mark.parametrize("causal", [False, True])
    def test_same_bits_alone_and_at_any_thread_count(self, queries, keys, causal):
        inputs = [*operands(5, 4, 2, queries, 4 * keys, 64), normal((5, 1, queries, 4 * keys)) > 1]
        dnnact.configure(num_threads=1)
        expected = dnnact.attention(*inputs, causal=causal)
        for threads in (1, 2, 7, 64):
            dnnact.configure(num_threads=threads)
            assert_same_bits(dnnact.attention(*inputs, causal=causal), expected)
            assert_same_bits(dnnact.attention(*(x[3] for x in inputs), causal=causal), expected[3])


@pytest.mark.parametrize("queries", [1, 80])
def test_long_sums_keep_their_digits(queries):
    shape = 500_000, 4
    value = np.broadcast_to(np.float32([0.1, 0.7, -0.33, 0.9]), shape)
    got = dnnact.attention(np.zeros((queries, 4), "f4"), np.broadcast_to(value[0], shape), value)
    np.testing.assert_allclose(got, value[:queries], rtol=0, atol=0.9e-5)


@pytest.mark.parametrize(
    "shape", [(1, 32, 1, 1, 8192, 128), (1, 9, 3, 1, 8192, 64), (1, 1, 1, 2048, 2048, 64)]
)
def test_one_item_gives_work_to_many_threads(shape):
    dnnact.configure(num_threads=16)
    inputs = operands(*shape)
    ((members, tasks),) = _core.splits_during(lambda: dnnact.attention(*inputs))
    assert members >= 12 and tasks >= 2 * members
