"""The reference itself, against PyTorch's values and autograd, kinks included."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from dnnact._ops.traits import PUBLIC_NAMES
from tests.support import reference, rows
from tests.support.rules import assert_elementwise, assert_sum, assert_tail

_IN_TORCH = {
    "log_sigmoid": functional.logsigmoid,
    "clip": lambda x: functional.hardtanh(x, -np.inf, np.inf),
    "pow": lambda x: x**2.5,
    "affine": lambda x: 1 * x + 0,
}


def test_every_operation_has_a_reference():
    special = {
        "bias_activation",
        "gated_activation",
        "sum_to_shape",
        "linear",
        "conv",
        "attention",
        *rows.PARAMETERS,
    }
    assert set(PUBLIC_NAMES) == {*reference.ACTIVATIONS, *reference.TWO_INPUT, *special}


@pytest.mark.parametrize("name", reference.ACTIVATIONS)
def test_activation(name):
    x = torch.arange(-64, 65, dtype=torch.float64).div(8)
    if name == "hardswish" and torch.__version__ < "2.8":  # when its kinks changed sides
        x = x[x.abs() != 3]
    x.requires_grad_()
    y = (_IN_TORCH.get(name) or getattr(functional, name, None) or getattr(torch, name))(x)
    y.sum().backward()
    for theirs, ours in zip(
        (y, x.grad), reference.activation(name, x.detach().numpy()), strict=True
    ):
        # PyTorch's float64 hardsigmoid gradient is a float32 constant.
        np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-7, atol=1e-14)


@pytest.mark.parametrize("name", reference.TWO_INPUT)
def test_two_input(name):
    x, y = (
        torch.tensor(v, dtype=torch.float64, requires_grad=True)
        for v in ([-2, 0, 1, 3], [4, 2, 1, -1])
    )
    z = functional.prelu(x[None], y)[0] if name == "prelu" else getattr(torch, name)(x, y)
    z.sum().backward()
    for theirs, ours in zip(
        (z, x.grad, y.grad), reference.two_input(name, x.detach(), y.detach()), strict=True
    ):
        np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-14)


@pytest.mark.parametrize(
    ("check", "got", "exact"),
    [
        (assert_elementwise, 1 + 1e-5, 1),
        (assert_elementwise, np.nan, 1),
        (assert_elementwise, 1, np.nan),
        (assert_elementwise, np.inf, 1e38),
        (assert_elementwise, 3e38, np.inf),
        (assert_elementwise, -np.inf, np.inf),
        (assert_tail, 0, 1e-20),
        (assert_sum, 1 + 3e-6, 1),
    ],
)
def test_the_rules_can_fail(check, got, exact):
    with pytest.raises(AssertionError):
        check(np.float32([got]), np.float64([exact]))
