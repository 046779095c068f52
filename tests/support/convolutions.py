"""`conv` in float64, tap by tap, and the bound of docs/backends.md on its error."""

import numpy as np

from tests.support import reference
from tests.support.reference import as_float64
from tests.support.rules import assert_within, tolerance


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
