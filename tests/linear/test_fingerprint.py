"""The few values by which a frozen weight's copy notices a write."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnnact import _core


@st.composite
def arrays(draw, ranks):
    shape = [draw(st.sampled_from([1, 2, 5, 40])) for _ in range(draw(ranks))]
    dtype = draw(st.sampled_from([np.float32, np.float64, ml_dtypes.bfloat16]))
    steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    base = np.zeros([size * abs(step) for size, step in zip(shape, steps, strict=True)], dtype)
    order = draw(st.permutations(range(len(shape))))
    return base[tuple(slice(None, None, step) for step in steps)].transpose(order)


@given(arrays(st.integers(2, 4)), st.randoms(use_true_random=False))
def test_a_write_of_one_value_in_each_row_shows(weight, draw):
    before = _core.fingerprint((weight, None))
    assert _core.fingerprint((weight, None)) == before
    for row in weight:
        row[tuple(map(draw.randrange, row.shape))] = 1
    assert _core.fingerprint((weight, None)) != before


@given(arrays(st.just(1)), st.randoms(use_true_random=False))
def test_any_write_to_a_vector_shows(vector, draw):
    before = _core.fingerprint((vector,))
    vector[draw.randrange(len(vector))] = 1
    assert _core.fingerprint((vector,)) != before


def test_it_is_short_and_tells_layouts_apart():
    weight = np.zeros((3000, 3000), np.float32)
    assert len(_core.fingerprint((weight,))) < 2 * weight[0].nbytes
    views = weight, weight.T, weight[1:], weight[:0], weight[:, :0], weight[0, 0, ...]
    assert len({_core.fingerprint((view,)) for view in views}) == len(views)
    with pytest.raises(TypeError, match="weight"):
        _core.fingerprint(("text",))
