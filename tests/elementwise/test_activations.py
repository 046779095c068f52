"""Operations x dtypes x backends, against the reference. test_isa.py repeats it for each ISA."""

import numpy as np
import pytest

import dnnact
from tests.conftest import needs_onednn
from tests.support import reference
from tests.support.calls import every_dtype, hard_values, passes
from tests.support.reference import ACTIVATIONS
from tests.support.rules import assert_elementwise, assert_same_bits, assert_tail, normal

FROM_OUTPUT = ["relu", "leaky_relu", "elu", "sigmoid", "tanh", "sqrt", "exp"]
every_activation = pytest.mark.parametrize("name", ACTIVATIONS)


def lacks(backend, name, dtype):
    """Whether the backend lacks the case, after checking that it says so."""
    if backend != "onednn" or (ACTIVATIONS[name].in_onednn and dtype != np.float64):
        return False
    with pytest.raises(dnnact.UnsupportedError, match="oneDNN has no"):
        passes(name)[0](np.ones(3, dtype), backend=backend, **ACTIVATIONS[name].cases[0])
    return True


@every_dtype
@every_activation
def test_values_and_gradients(name, dtype, backend):
    if lacks(backend, name, dtype):
        return
    forward, backward = passes(name)
    x, spec = hard_values(dtype), ACTIVATIONS[name]
    for params in spec.cases:
        value, slope = reference.activation(name, x, **params)
        y = forward(x, backend=backend, **params)
        dx = backward(np.ones_like(x), x, backend=backend, **params)
        assert y.dtype == dx.dtype == dtype
        assert_elementwise(y, value, x)
        linear = spec.piecewise_linear or params.get("exponent") in (0, 1)
        promised = ~np.isnan(reference.as_float64(x)) if linear else slice(None)
        assert_elementwise(dx[promised], slope[promised], x[promised])
        if spec.keeps_tail and backend != "onednn":
            assert_tail(y, value, x)


@every_activation
def test_defaults_and_a_varying_gradient(name, backend):
    if lacks(backend, name, np.float32):
        return
    forward, backward = passes(name)
    required = ACTIVATIONS[name].cases[0] if name == "pow" else {}
    x, dy = normal(500) * 3, np.tanh(normal(500, seed=1))
    value, slope = reference.activation(name, x)
    assert_elementwise(forward(x, backend=backend, **required), value)
    assert_elementwise(backward(dy, x, backend=backend, **required), dy * slope)


@every_dtype
@every_activation
def test_value_does_not_depend_on_position_length_or_layout(name, dtype, backend):
    if lacks(backend, name, dtype):
        return
    x = np.random.default_rng(2).permutation(hard_values(dtype))[:17000]
    x[:8000] = normal(8000, dtype)
    dy = normal(x.shape, dtype, seed=3)
    params = {**ACTIVATIONS[name].cases[0], "backend": backend}
    forward, backward = passes(name)
    y, dx = forward(x, **params), backward(dy, x, **params)
    edges = [1, 2, *(n + d for n in (8, 16, 32, 64, 256, 1024, 4096, 16384) for d in (-1, 0, 1))]
    for part in [*(slice(n % 7, n % 7 + n) for n in edges), slice(None, None, -3)]:
        assert_same_bits(forward(x[part], **params), y[part])
        assert_same_bits(backward(dy[part], x[part], **params), dx[part])


@every_dtype
@pytest.mark.parametrize("name", FROM_OUTPUT)
def test_from_output_after_forward_in_place(name, dtype, backend):
    if lacks(backend, name, dtype):
        return
    forward, backward = passes(name)
    y, dy = normal(3000, dtype) * dtype.type(2), np.ones(3000, dtype)
    forward(y, out=y, backend=backend)
    r = reference.as_float64(y)
    with np.errstate(all="ignore"):
        slope = {
            "relu": 1.0 * (r > 0),
            "leaky_relu": np.where(r > 0, 1, 0.01),
            "elu": np.where(r > 0, 1, r + 1),
            "sigmoid": r - r * r,
            "tanh": 1 - r * r,
            "sqrt": 0.5 / r,
            "exp": r,
        }[name]
    assert_elementwise(backward(dy, y, from_output=True, backend=backend), slope)


@pytest.mark.parametrize("name", ["elu", "sigmoid", "tanh", "sqrt", "exp"])
def test_from_output_keeps_nan_and_limits(name, backend):
    forward, backward = passes(name)
    x = np.float32([np.nan, -np.inf, np.inf, 0])
    dx = backward(np.ones_like(x), forward(x, backend=backend), from_output=True, backend=backend)
    assert_elementwise(dx, reference.activation(name, x)[1])


@pytest.mark.parametrize(
    ("name", "params"), [("relu", {}), ("relu6", {}), ("clip", {"min": 0, "max": 6})]
)
def test_inactive_gradient_is_zero_even_for_infinite_dy(name, params, backend):
    dy, x = np.float32([np.inf, -np.inf, np.nan, 2, np.inf]), np.float32([-1, 0, -5, 1, 1])
    assert passes(name)[1](dy, x, backend=backend, **params).tolist() == [0, 0, 0, 2, np.inf]


@pytest.mark.parametrize(
    ("name", "x", "dy", "params"),
    [
        ("exp", 95, 1e-5, {}),
        ("square", 3e38, 0.25, {}),
        ("reciprocal", 1e-25, 1e-20, {}),
        ("log", 1e-42, 1e-6, {}),
        ("pow", 1e25, 1e-20, {"exponent": 3.0}),
        ("pow", 1e30, 1e-20, {"exponent": 2.5}),
        ("selu", -5, 3e38, {}),
        ("hardswish", 0, 3e38, {}),
    ],
)
def test_gradient_does_not_overflow_on_the_way(name, x, dy, params, backend):
    if not lacks(backend, name, np.float32):
        x, dy = np.float32([x]), np.float32([dy])
        exact = dy * reference.activation(name, x, **params)[1]
        assert_elementwise(passes(name)[1](dy, x, backend=backend, **params), exact)


@every_dtype
def test_accumulate_rounds_once(dtype, backend):
    if not lacks(backend, "silu", dtype):
        x, before = normal(1001, dtype), normal(1001, dtype, seed=5)
        out = before.copy()
        assert (
            dnnact.silu_backward(np.ones_like(x), x, out=out, accumulate=True, backend=backend)
            is out
        )
        assert_elementwise(out, reference.as_float64(before) + reference.activation("silu", x)[1])


@needs_onednn
@pytest.mark.parametrize("name", ["abs", "square", "sqrt"])
def test_exact_operations_stay_on_simd_and_give_onednns_bits(name):
    forward, backward = passes(name)
    x = np.tile(hard_values(np.dtype(np.float32)), 20)
    assert dnnact.explain(name, x).backend == "simd"
    assert_same_bits(forward(x), forward(x, backend="onednn"))
    assert_same_bits(backward(x, x), backward(x, x, backend="simd"))


@pytest.mark.parametrize(
    ("name", "params", "error", "words"),
    [
        ("softplus", {"beta": 0}, ValueError, "beta must not be 0"),
        ("softplus", {"beta": 1e-60}, ValueError, "beta must not be 0"),
        ("celu", {"alpha": 0}, ValueError, "alpha must not be 0"),
        ("elu", {"alpha": np.nan}, ValueError, "alpha must be a finite float32, got nan"),
        ("affine", {"scale": 1e300}, ValueError, "scale must be a finite float32"),
        ("affine", {"shift": 10**400}, ValueError, "shift must be finite"),
        ("clip", {"min": 2, "max": 1}, ValueError, "min must not exceed max, got 2 and 1"),
        ("clip", {"min": np.nan}, ValueError, "min must be"),
        ("rrelu", {"lower": 0.5, "upper": 0.1}, ValueError, "lower must not exceed upper"),
        ("rrelu", {"seed": 1.5}, TypeError, "seed must be an integer, got 1.5"),
        ("rrelu", {"seed": 2**64}, ValueError, "seed must fit in 64 bits"),
        (
            "gelu",
            {"approximate": "erf"},
            ValueError,
            "approximate must be 'none' or 'tanh', got 'erf'",
        ),
        ("silu", {"beta": "1"}, TypeError, "beta must be a real number, got '1'"),
        ("pow", {"exponent": np.ones(2)}, TypeError, "exponent must be a real number"),
        ("relu", {"backend": "gpu"}, ValueError, "backend must be .* got 'gpu'"),
    ],
)
def test_senseless_parameters_are_refused(name, params, error, words):
    x = np.ones(3, np.float32)
    with pytest.raises(error, match=f"^{name}: {words}"):
        passes(name)[0](x, **params)
    with pytest.raises(error, match=f"^{name}_backward: {words}"):
        passes(name)[1](x, x, **params)
    assert dnnact.cache_info()[:2] == (0, 0)


def test_from_output_refuses_an_ambiguous_output():
    x = np.ones(3)
    with pytest.raises(ValueError, match="ambiguous with a negative negative_slope"):
        dnnact.leaky_relu_backward(x, x, -0.1, from_output=True)
    with pytest.raises(ValueError, match="ambiguous with a negative alpha"):
        dnnact.elu_backward(x, x, -1, from_output=True)
