"""The few values by which a frozen weight's copy notices a write."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dnnact import _core


def fingerprint(arrays):
    """PyTorch counts no write that is made through NumPy."""
    tensors = [torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in arrays]
    return _core.derived("use", tuple(tensors), lambda key, stamp, tensors: stamp)


@st.composite
def arrays(draw, ranks):
    shape = [draw(st.sampled_from([1, 2, 5, 40])) for _ in range(draw(ranks))]
    dtype = draw(st.sampled_from([np.float32, np.float64, np.float16]))
    steps = [draw(st.sampled_from([1, 1, 2])) for _ in shape]
    base = np.zeros([size * step for size, step in zip(shape, steps, strict=True)], dtype)
    order = draw(st.permutations(range(len(shape))))
    return base[tuple(slice(None, None, step) for step in steps)].transpose(order)


@given(arrays(st.integers(2, 4)), st.randoms(use_true_random=False))
def test_a_write_of_one_value_in_each_row_shows(weight, draw):
    before = fingerprint((weight, None))
    assert fingerprint((weight, None)) == before
    for row in weight:
        row[tuple(map(draw.randrange, row.shape))] = 1
    assert fingerprint((weight, None)) != before


@given(arrays(st.just(1)), st.randoms(use_true_random=False))
def test_any_write_to_a_vector_shows(vector, draw):
    before = fingerprint((vector,))
    vector[draw.randrange(len(vector))] = 1
    assert fingerprint((vector,)) != before


def test_it_is_short_and_tells_layouts_apart():
    weight = np.zeros((3000, 3000), np.float32)
    assert len(fingerprint((weight,))) < 2 * weight[0].nbytes
    views = weight, weight.T, weight[1:], weight[:1], weight[:, :1], weight[:0], weight[0, 0, ...]
    assert len({fingerprint((view,)) for view in views}) == len(views)
    with pytest.raises(TypeError, match="weight"):
        fingerprint(("text",))
