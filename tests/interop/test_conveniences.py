"""Types, help, suggestions, shapes in place of arrays, tables and masks."""

import doctest
import functools
import importlib.util
import inspect
import subprocess
import sys
from typing import get_args

import dask.array as da
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch

import dnnact
import dnnact.torch as dt
from dnnact._ops.traits import PUBLIC_NAMES, TRAITS
from dnnact._types import ActivationName
from tests.conftest import ROOT
from tests.support import reference
from tests.support.rules import normal

X = normal((3, 4))
MASK = normal(4, seed=1) > 0


@pytest.mark.skipif(not importlib.util.find_spec("mypy"), reason="needs the lint extra")
@pytest.mark.resources
def test_an_arrays_type_carries_through():
    program = """if True:
    import jax, numpy as np, torch, dnnact
    from numpy.typing import NDArray
    from typing import Any
    from typing_extensions import assert_type
    def use(a: NDArray[np.float32], t: torch.Tensor, j: jax.Array) -> None:
        assert_type(dnnact.gelu(a), NDArray[np.float32])
        assert_type(dnnact.softmax(j), jax.Array)
        assert_type(dnnact.mul(2, t), torch.Tensor)
        assert_type(dnnact.relu([1.0]), NDArray[Any])
        assert_type(dnnact.linear(t, dnnact.pack(a), None, "gelu"), torch.Tensor)
        assert_type(dnnact.add_backward(t, t, 1)[0], torch.Tensor | None)
        dnnact.linear(a, a, None, "gleu")  # type: ignore[arg-type]
        dnnact.relu(a, ot=a)  # type: ignore[call-arg]
    """
    subprocess.run(
        [
            sys.executable,
            "-m",
            "mypy",
            "--config-file=",
            "--strict",
            "--follow-imports=silent",
            "-c",
            program,
        ],
        cwd=ROOT,
        check=True,
    )


def test_the_literal_lists_every_activation_that_fuses():
    assert set(get_args(ActivationName)) == {name.partition(":")[2] for name in TRAITS} - {""}


def test_help_has_each_argument_and_an_example_that_holds():
    names = [n for n in dir(dnnact) if n.removesuffix("_backward") in (*PUBLIC_NAMES, "pack")]
    for function in [getattr(dnnact, name) for name in (*names, "explain", "forward")]:
        text = inspect.getdoc(function)
        assert all(f"{name}: " in text for name in inspect.signature(function).parameters)
        example = doctest.DocTestParser().get_doctest(
            text, {"dnnact": dnnact, "np": np}, function.__name__, None, 0
        )
        result = doctest.DocTestRunner().run(example)
        assert result.attempted and not result.failed


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda: dnnact.linear(X, X, None, "gleu"), "gelu"),
        (lambda: dnnact.explain("SoftMax", X), "softmax"),
        (lambda: dnnact.linear(X, X, None, "swish"), "silu"),
        (lambda: dnnact.forward("HardTanh", X), "clip"),
        (lambda: dnnact.bias_activation(X, X, "gelu_new"), "gelu' with approximate='tanh"),
        (lambda: dnnact.linear(X, X, residul=X), "residual"),
        (lambda: dnnact.conv(X, X, None, "elu", strides=2), "stride"),
        (lambda: dnnact.relu(X, backend="oneDNN"), "onednn"),
        (lambda: dt.layer_norm(torch.ones(2), esp=1), "eps"),
    ],
)
def test_did_you_mean(call, meant):
    with pytest.raises((TypeError, ValueError), match=f"did you mean '{meant}'"):
        call()


@pytest.mark.parametrize(
    "call", [dnnact.gelu, functools.partial(dnnact.forward, "gelu"), dnnact.softmax]
)
def test_an_unknown_keyword_is_named(call):
    with pytest.raises(TypeError, match="unexpected keyword argument 'aproximate'"):
        call(X, aproximate="tanh")


def test_explaining_shapes():
    assert dnnact.explain("gelu", (8, 3072)).shapes == ((2,),)
    for dtype in ("float16", np.float16, np.dtype("f2"), torch.float16):
        entry = dnnact.explain("gelu", shapes=(8, 2**40), dtype=dtype)
        assert (entry.shapes, entry.dtype) == (((8, 2**40),), "float16")
    dnnact.linear(X, X, None, "relu")
    dnnact.linear(X, X, None, "relu")
    assert dnnact.explain("linear", "relu", shapes=[(3, 4), (3, 4), None]).hits == 1
    for keywords in (
        {"shapes": 3},
        {"shapes": [(-1,)]},
        {"shapes": "ab"},
        {"shapes": (2,), "dtype": int},
    ):
        with pytest.raises(ValueError, match="explain: "):
            dnnact.explain("gelu", **keywords)


def test_objects_with_an_array_method():
    class Masked:
        def __array__(self, dtype=None, copy=None):
            return np.ma.masked_less(X, 0)

    for table, values in ((pd.DataFrame(X), X), (pd.Series(X[0]), X[0])):
        got = dnnact.relu(table)
        assert type(got) is np.ndarray and np.array_equal(got, np.maximum(values, 0))
    assert np.array_equal(dnnact.mul(pd.DataFrame(X), pd.DataFrame(X) > 0), np.maximum(X, 0))
    for call, words in [
        (lambda: dnnact.relu(da.from_array(X)), "x.map_blocks"),
        (lambda: dnnact.relu(Masked()), "mask"),
        (lambda: dnnact.relu(X, out=pd.DataFrame(X)), "out must be an array"),
    ]:
        with pytest.raises(TypeError, match=words):
            call()


@pytest.mark.parametrize("make", [np.asarray, torch.tensor, jnp.asarray])
@pytest.mark.parametrize("op", ["mul", "sub", "maximum"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_mask_counts_as_0_and_1_and_has_no_gradient(make, op, order):
    x, mask, dz = make(X), make(MASK), make(np.ones_like(X))
    value, *partials = reference.two_input(op, *(X, MASK.astype(np.float32))[::order])
    y = dnnact.forward(op, *(x, mask)[::order])
    for got in (y, getattr(dnnact, op)(*(x, mask)[::order])):
        assert got.dtype == x.dtype
        np.testing.assert_allclose(np.asarray(got), value, atol=1e-6)
    for pair in (
        dnnact.backward(y, dz),
        getattr(dnnact, f"{op}_backward")(dz, *(x, mask)[::order]),
    ):
        dx, dmask = pair[::order]
        assert dmask is None
        np.testing.assert_allclose(np.asarray(dx), np.ones_like(X) * partials[::order][0])


def test_a_mask_under_autograd_and_without_a_float():
    x, mask = torch.tensor(X, requires_grad=True), torch.tensor(MASK)
    compiled = torch.compile(lambda x, mask: dt.mul(x, mask), backend="aot_eager", fullgraph=True)
    for mul in (dnnact.mul, dt.mul, compiled):
        assert torch.equal(torch.autograd.grad(mul(x, mask).sum(), x)[0], mask.float().expand(3, 4))
    assert dnnact.mul(MASK, 2.0).tolist() == (MASK * 2.0).tolist()
    for other in (MASK, np.arange(4), 2, x):
        with pytest.raises(TypeError):
            dnnact.mul(MASK, other)
