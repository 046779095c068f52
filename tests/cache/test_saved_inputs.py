import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import dnnact
from tests.conftest import run_python
from tests.support.rules import assert_same_bits, normal

DY = normal((8, 9), seed=7)


def test_equal_layers_share_an_entry_and_keep_their_own_inputs(backend):
    inputs = [normal(DY.shape, seed=seed) for seed in range(2)]
    results = [dnnact.forward(dnnact.gelu, x, backend=backend) for x in inputs]
    gradients = [dnnact.backward(y, DY) for y in results]
    info = dnnact.cache_info()
    assert (info.misses, info.hits, info.backward_hits, info.saved_inputs) == (1, 3, 2, 2)
    for x, gradient in zip(inputs, gradients, strict=True):
        assert_same_bits(gradient, dnnact.gelu_backward(DY, x, backend=backend))


@pytest.mark.parametrize(
    ("op", "rest", "params"),
    [
        ("pow", (3,), {}),
        ("rrelu", (), {"seed": 4}),
        ("affine", (), {"scale": 3}),
        ("sub", (DY[0],), {}),
        ("add", (2.0,), {}),
        ("mul", (DY[:, 0],), {"axis": 0}),
        ("bias_activation", (DY[0].tolist(), "elu"), {"alpha": 2}),
    ],
)
def test_backward_returns_what_op_backward_would(op, rest, params):
    x = normal(DY.shape)
    y = dnnact.forward(op, x, *rest, **params)
    assert_same_bits(y, getattr(dnnact, op)(x, *rest, **params))
    np.testing.assert_equal(
        dnnact.backward(y, DY), getattr(dnnact, op + "_backward")(DY, x, *rest, **params)
    )


def test_keywords():
    x, total = normal(DY.shape), np.ones(9, np.float32)
    y = dnnact.forward("mul", x, x[0])
    assert dnnact.backward(y, DY, needs=(False, True), out=(None, total), accumulate=True) == (
        None,
        total,
    )
    np.testing.assert_allclose(total, 1 + (DY * x).sum(0), atol=1e-5)
    y = dnnact.forward("exp", x)
    assert_same_bits(dnnact.backward(y, DY, from_output=True, backend="simd"), DY * y)


def test_a_record_survives_eviction_and_clearing_and_changes_thread(backend):
    x = normal(DY.shape)
    with dnnact.Cache(1) as cache:
        y = dnnact.forward("tanh", x, backend=backend)
        dnnact.relu(x)
        dnnact.cache_clear()
    with ThreadPoolExecutor(4) as pool:
        gradients = list(pool.map(lambda _: dnnact.backward(y, DY), range(8)))
    assert (cache.info().backward_hits, dnnact.cache_info()[:2]) == (8, (0, 0))
    for gradient in gradients:
        assert_same_bits(gradient, dnnact.tanh_backward(DY, x, backend=backend))


def test_inputs_are_held_by_reference_unless_copied():
    x = np.ones(3)
    shared, copied = dnnact.forward("square", x), dnnact.forward("square", x, copy=True)
    x *= 5
    assert dnnact.backward(copied, np.ones(3)).tolist() == [2] * 3
    with pytest.raises(RuntimeError, match=r"square's input x has changed.*copy=True"):
        dnnact.backward(shared, np.ones(3))
    x /= 5
    assert dnnact.backward(shared, np.ones(3)).tolist() == [2] * 3


def test_a_record_holds_only_what_backward_reads_and_dies_with_its_result():
    read, unread = np.ones(3), np.ones(3)
    watches = [weakref.ref(read), weakref.ref(unread)]
    results = [dnnact.forward("mul", read, 2), dnnact.forward("add", unread, 2)]
    del read, unread
    assert [watch() is None for watch in watches] == [False, True]
    results.clear()
    assert watches[0]() is None and dnnact.cache_info().saved_inputs == 0


class Tagged(np.ndarray):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.full((3,), 2.0),
        lambda: torch.full((9,), 2.0)[::3],
        lambda: torch.nn.Parameter(torch.full((3,), 2.0)),
        lambda: np.full(3, 2.0).view(Tagged),
    ],
    ids=["tensor", "view", "parameter", "subclass"],
)
def test_an_input_that_refers_to_its_result_is_collected(make):
    with torch.no_grad():
        x = make()
        y = x.result = dnnact.forward("square", x)
        watches = [weakref.ref(x), weakref.ref(y)]
        del x
        gc.collect()
        assert dnnact.backward(y, y).tolist() == [16] * 3
    del y
    gc.collect()
    assert [watch() for watch in watches] == [None, None]
    assert dnnact.cache_info().saved_inputs == 0


def test_a_tensor_is_held_by_reference():
    x = torch.ones(3)
    y = dnnact.forward("square", x)
    x.data = torch.full((3,), 5.0)
    with pytest.raises(RuntimeError, match="input x has changed"):
        dnnact.backward(y, torch.ones(3))


def test_refusals():
    x = np.ones(4)
    y = dnnact.forward("gelu", x)
    for stranger in (y[:], y.copy(), dnnact.gelu(x), None):
        with pytest.raises(LookupError, match=r"call dnnact\.forward"):
            dnnact.backward(stranger, x)
    with pytest.raises(TypeError, match="from_output is not available"):
        dnnact.backward(y, x, from_output=True)
    with pytest.raises(TypeError, match="needs is for two-input"):
        dnnact.backward(y, x, needs=(True, True))
    with pytest.raises(TypeError, match="out is not allowed"):
        dnnact.forward("gelu", x, out=x)
    with pytest.raises(ValueError, match="has no backward"):
        dnnact.forward("sum_to_shape", x, ())
    x.resize((2, 2), refcheck=False)
    with pytest.raises(
        ValueError, match=r"x was float64\(4,\) in forward and is now float64\(2, 2\)"
    ):
        dnnact.backward(y, np.ones(4))


def test_a_long_chain_is_released_without_recursion():
    done = run_python("""
        import numpy as np, dnnact
        def chain():
            y = np.ones(1)
            for _ in range(50_000):
                y = dnnact.forward("relu", y)
            return y
        chain()
        print(dnnact.cache_info().saved_inputs)
        alive_at_exit = chain()
    """)
    assert (done.stdout, done.stderr) == ("0\n", "")
