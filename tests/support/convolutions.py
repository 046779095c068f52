"""`conv` in float64, tap by tap, the bound of docs/backends.md on its error, and cases to try."""

import numpy as np
from hypothesis import strategies as st

from tests.support import reference
from tests.support.layouts import relaid
from tests.support.reference import as_float64
from tests.support.rules import assert_within, tolerance

# The shapes of x and the weight, and options under which most taps fall on zeros.
MOSTLY_ZEROS = [
    ((1, 16, 8, 8), (16, 16, 3, 3), {"padding": 200, "dilation": 200}),
    ((2, 64, 33, 33), (32, 64, 3, 3), {"padding": 36, "dilation": 36}),
    ((2, 96, 33, 33), (64, 96, 3, 3), {"padding": 24, "dilation": 24}),
    ((1, 32, 5, 6), (32, 8, 3, 2), {"padding": (90, 70), "stride": (2, 3), "groups": 4}),
    ((3, 24, 9), (20, 24, 4), {"padding": 5000, "dilation": 1700, "stride": 3}),
    ((1, 24, 2), (20, 24, 2), {"padding": 3000, "dilation": 5999, "stride": 3}),
    ((1, 16, 3, 4, 5), (16, 16, 3, 3, 3), {"padding": 20, "dilation": (20, 19, 18)}),
]


@st.composite
def geometries(draw):
    """The shapes of x and the weight, and the options."""
    rank = draw(st.sampled_from([1, 2, 2, 3]))

    def per_axis(*values):
        return np.array([draw(st.sampled_from(values)) for _ in range(rank)])

    kernel, dilation = per_axis(1, 1, 2, 3, 3, 4, 5), per_axis(1, 1, 1, 1, 2, 3)
    padding = draw(st.sampled_from(["same", "valid", None, None, None]))
    stride = per_axis(1) if padding == "same" else per_axis(1, 1, 1, 2, 2, 3)
    zeros = per_axis(0) if padding else per_axis(0, 0, 1, 1, 2, 5)
    least = 1 if padding == "same" else np.maximum((kernel - 1) * dilation + 1 - 2 * zeros, 1)
    sizes = least + per_axis(0, 1, 2, 6, 13, *[(60, 700), (30, 57), ()][rank - 1])
    groups = draw(st.sampled_from([1, 1, 1, 1, 2, 3, 19, 32]))
    widths = st.sampled_from([1, 2, 3, 16, 19, 64, 67, 200] if groups < 4 else [1, 1, 1, 2, 8])
    counts = [draw(st.sampled_from([1, 1, 2, 3, 11])), draw(widths), draw(widths)]
    for i in (0, 2, 1):
        work = np.prod(counts) * groups * np.prod(kernel) * np.prod(sizes + 2 * zeros)
        if work > 1.5e7 or work / min(counts[1:]) / np.prod(kernel) > 3e5:
            counts[i] = 1
    batch, channels, filters = counts
    options = {
        "stride": stride.tolist(),
        "padding": padding or zeros.tolist(),
        "dilation": dilation.tolist(),
        "groups": groups,
    }
    shapes = (batch, channels * groups, *sizes), (filters * groups, channels, *kernel)
    return *(tuple(map(int, shape)) for shape in shapes), options


def any_layout(values):
    return relaid(values) | relaid(np.moveaxis(values, 1, -1)).map(lambda a: np.moveaxis(a, -1, 1))


def channels_last(images):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(images, 1, -1)), -1, 1)


class Convolution:
    """The three products for given shapes. Arrays of images have a batch axis."""

    def __init__(self, x_shape, weight_shape, stride=1, padding=0, dilation=1, groups=1):
        kernel, sizes = np.array(weight_shape[2:]), np.array(x_shape[2:])
        stride, dilation = (np.broadcast_to(v, kernel.shape) for v in (stride, dilation))
        reach = (kernel - 1) * dilation
        if isinstance(padding, str):
            total = reach * (padding == "same")
        else:
            total = 2 * np.broadcast_to(padding, kernel.shape)
        outputs = (sizes + total - reach - 1) // stride + 1
        self.shape = (x_shape[0], weight_shape[0], *map(int, outputs))
        self._weight_shape, self._groups = weight_shape, groups
        self._padded = (*x_shape[:2], *(sizes + total))
        self._inside = (..., *map(slice, total // 2, total // 2 + sizes))
        self._taps = [
            ((..., *tap), (..., *map(slice, start, start + (outputs - 1) * stride + 1, stride)))
            for tap in np.ndindex(*kernel)
            for start in [tap * dilation]
        ]

    def _pad(self, x):
        padded = np.zeros(self._padded)
        padded[self._inside] = x
        return padded

    def _images(self, array):
        return array.reshape(len(array), self._groups, array.shape[1] // self._groups, -1)

    def _filters(self, array):
        return array.reshape(self._groups, -1, array.shape[1])

    def forward(self, x, weight):
        padded = self._pad(x)
        return sum(
            np.einsum("ngcp,goc->ngop", self._images(padded[seen]), self._filters(weight[tap]))
            for tap, seen in self._taps
        ).reshape(self.shape)

    def input_gradient(self, dz, weight):
        padded = self._pad(0)
        for tap, seen in self._taps:
            terms = np.einsum("ngop,goc->ngcp", self._images(dz), self._filters(weight[tap]))
            padded[seen] += terms.reshape(padded[seen].shape)
        return padded[self._inside]

    def weight_gradient(self, dz, x):
        padded, result = self._pad(x), np.zeros(self._weight_shape)
        for tap, seen in self._taps:
            sums = np.einsum("ngop,ngcp->goc", self._images(dz), self._images(padded[seen]))
            result[tap] = sums.reshape(result[tap].shape)
        return result


def _argument(x, weight, bias, residual, options):
    """The activation's argument, and its allowed error."""
    convolution = Convolution(x.shape, weight.shape, **options)
    x, weight = as_float64(x), as_float64(weight)
    z, sizes = convolution.forward(x, weight), convolution.forward(np.abs(x), np.abs(weight))
    for addend in (bias if bias is None else bias.reshape(-1, *[1] * (x.ndim - 2)), residual):
        if addend is not None:
            z, sizes = z + as_float64(addend), sizes + np.abs(as_float64(addend))
    return z, (weight[0].size + 2) * 2.0**-24 * sizes


def check_forward(got, x, weight, bias=None, activation=None, residual=None, **options):
    got = np.asarray(got)
    exact, allowed = _argument(x, weight, bias, residual, options)
    assert got.shape == exact.shape
    if activation is not None:
        # The function may move as far as it does between the ends of the argument's error.
        ends = [reference.activation(activation, exact + d)[0] for d in (allowed, -allowed)]
        exact = reference.activation(activation, exact)[0]
        allowed = np.fmax(*np.abs(ends - exact)) + tolerance(got.dtype) * (1 + np.abs(exact))
    assert_within(got, exact, allowed)


def check_backward(
    got, dy, x, weight, bias=None, activation=None, residual=None, before=(None,) * 4, **options
):
    """A gradient that is None is passed over. `activation` has a slope that changes gently."""
    convolution = Convolution(x.shape, weight.shape, **options)
    dz, unsure = as_float64(dy), np.zeros(dy.shape)
    if activation is not None:
        z, error = _argument(x, weight, bias, residual, options)
        error += 3 * tolerance(np.dtype(np.float32))
        dz, unsure = dz * reference.activation(activation, z)[1], np.abs(dz) * error
    positions = dz[:, 0].size
    products = [
        (convolution.input_gradient, as_float64(weight), weight.size // x.shape[1]),
        (convolution.weight_gradient, as_float64(x), positions),
        (lambda d, _: d.sum(axis=(0, *range(2, d.ndim))), 1, positions),
        (lambda d, _: d, 1, 1),
    ]
    for gradient, operand, old, (product, factor, terms) in zip(
        got, (x, weight, bias, residual), before, products, strict=True
    ):
        if gradient is None:
            continue
        gradient = np.asarray(gradient)
        assert (gradient.shape, gradient.dtype.name) == (operand.shape, operand.dtype.name)
        per_size, old = (terms + 2) * 2.0**-24, 0 if old is None else as_float64(old)
        allowed = product(per_size * np.abs(dz) + unsure, np.abs(factor)) + per_size * np.abs(old)
        assert_within(gradient, product(dz, factor) + old, allowed)
