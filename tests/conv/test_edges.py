"""Images that are small beside their kernel, padding or dilation."""

import itertools

import numpy as np
import pytest

import dnnact
from tests.conftest import needs_onednn, run_python
from tests.support.convolutions import (
    MOSTLY_ZEROS,
    Convolution,
    channels_last,
    check_backward,
    check_forward,
)
from tests.support.rules import BFLOAT16, normal

pytestmark = needs_onednn


def check_all_passes(x_shape, weight_shape, dtype=np.float32, given_as=np.asarray, **options):
    shape = Convolution(x_shape, weight_shape, **options).shape
    x, dy = (channels_last(normal(s, dtype, seed)) for seed, s in enumerate([x_shape, shape]))
    weight, bias = normal(weight_shape, dtype, 2), normal(weight_shape[0], dtype, 3)
    y = dnnact.conv(x, given_as(weight), bias, "tanh", residual=dy, **options)
    check_forward(y, x, weight, bias, "tanh", dy, **options)
    got = dnnact.conv_backward(dy, x, given_as(weight), bias, **options)
    check_backward(got, dy, x, weight, bias, **options)


def test_a_depth_equal_to_the_kernels():
    check_all_passes((2, 3, 7, 32, 32), (64, 3, 7, 7, 7), stride=2, padding=3)


@pytest.mark.parametrize("channels", [3, 16])
@pytest.mark.parametrize(("rank", "axis"), [(r, a) for r in (1, 2, 3) for a in range(r)])
def test_short_axes(rank, axis, channels):
    def along(value, others):
        return tuple(value if i == axis else others for i in range(rank))

    for kernel, stride in itertools.product([2, 3, 7], [1, 2, 3]):
        for padding, size in itertools.product(
            {0, 1, kernel // 2}, {1, kernel - 1, kernel, kernel + 1, kernel + stride}
        ):
            if size + 2 * padding >= kernel:
                shapes = (2, channels, *along(size, 4)), (16, channels, *along(kernel, 2))
                check_all_passes(*shapes, stride=along(stride, 1), padding=along(padding, 0))


@pytest.mark.parametrize("given_as", [np.asarray, dnnact.pack])
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16], ids=str)
@pytest.mark.parametrize(("x_shape", "weight_shape", "options"), MOSTLY_ZEROS)
def test_taps_that_mostly_fall_on_zeros(x_shape, weight_shape, options, dtype, given_as):
    check_all_passes(x_shape, weight_shape, dtype, given_as, **options)


@pytest.mark.resources
def test_memory_follows_the_taps_that_touch_the_image():
    done = run_python(
        """
        import numpy as np, dnnact
        from tests.support.memory import peak_growth
        from tests.support.rules import normal

        x, weight = normal((1, 16, 8, 8)), normal((16, 16, 3, 3), seed=1)
        options = {"padding": 2000, "dilation": 2000}
        dnnact.conv_backward(x, x, weight, padding=1)
        print(peak_growth(lambda: dnnact.conv_backward(x, x, weight, None, "relu", **options)))
        exact = np.einsum("nchw,oc->nohw", x, weight[..., 1, 1], dtype="f8")
        np.testing.assert_allclose(dnnact.conv(x, weight, **options), exact, atol=1e-4)
        """
    )
    assert int(done.stdout) < 8 << 20
