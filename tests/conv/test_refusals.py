"""What conv cannot do gets an error that names the argument, and changes nothing."""

import numpy as np
import pytest

import dnnact
from dnnact import UnsupportedError
from tests.conftest import HAS_ONEDNN, needs_onednn


def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"stride": 0}, ValueError, "stride must be from 1 to 65535, got 0"),
        ({"stride": (1, 2, 3)}, ValueError, "stride must be an integer, or one for each"),
        ({"stride": ()}, ValueError, "stride"),
        ({"stride": 1.5}, TypeError, "stride"),
        ({"stride": 2, "padding": "same"}, ValueError, "padding='same' needs a stride of 1"),
        ({"padding": -1}, ValueError, "padding is out of range, got -1"),
        ({"padding": 2**40}, ValueError, "padding must be from 0 to 65535"),
        ({"padding": "full"}, ValueError, "padding.*'full'"),
        ({"padding": ()}, ValueError, "padding"),
        ({"dilation": (1, 0)}, ValueError, "dilation must be from 1"),
        ({"dilation": 4}, ValueError, r"kernel of weight .* spans 9 .* has only 8 along axis 2"),
        ({"groups": 0}, ValueError, "groups must be at least 1"),
        ({"groups": 3}, ValueError, "groups=3 does not divide the 4 channels of x"),
        ({"groups": 4}, ValueError, "groups=4 does not divide the 6 output channels"),
        ({"groups": 2}, ValueError, r"\(2, 4, 8, 8\) and weight of shape \(6, 4, 3, 3\) do not"),
        ({"groups": (1,)}, TypeError, "groups"),
        ({"weight": dnnact.pack(ones(6, 4))}, ValueError, r"8\) and weight of shape \(6, 4\)"),
        ({"weight": ones(6, 4, 0, 3)}, ValueError, "weight of shape .* is empty"),
        ({"x": ones(2, 4, 0, 8), "padding": 2}, ValueError, "x of shape .* empty spatial axis"),
        ({"bias": ones(4)}, ValueError, r"bias has shape \(4,\), but weight"),
        ({"residual": ones(2, 6, 8, 8)}, ValueError, r"the result has shape \(2, 6, 6, 6\)"),
        ({"bias": np.ones(6)}, UnsupportedError, "no float64"),
        ({"backend": "cuda"}, UnsupportedError, "CPU only"),
        pytest.param(
            {"x": ones(1, 4, 4, 2**30)}, UnsupportedError, "too large", marks=needs_onednn
        ),
        ({"x": ones(2**40, 4, 8, 8)}, MemoryError, "cannot allocate"),
    ],
)
def test_refusals(changes, error, words):
    with pytest.raises(error, match=f"^conv: .*{words}"):
        dnnact.conv(**{"x": ones(2, 4, 8, 8), "weight": ones(6, 4, 3, 3)} | changes)
    assert dnnact.cache_info()[:4] == (0, 0, 1024, 0)


@pytest.mark.skipif(HAS_ONEDNN, reason="this build has oneDNN")
def test_a_build_without_onednn_says_so():
    with pytest.raises(UnsupportedError, match="no oneDNN"):
        dnnact.conv(ones(1, 1, 3), ones(1, 1, 3), backend="onednn")
