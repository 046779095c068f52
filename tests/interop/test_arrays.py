"""What counts as an array, what `out` may be, and what is refused."""

import inspect
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import dnnact
from dnnact._ops.traits import PUBLIC_NAMES, TRAITS
from tests.conftest import run_python
from tests.support.layouts import relaid, shapes
from tests.support.rules import DTYPES, assert_same_bits, normal


@given(data=st.data())
def test_any_layout_gives_the_same_bits(backend, data):
    dtype = data.draw(
        st.sampled_from([d for d in DTYPES if backend != "onednn" or d != np.float64])
    )
    shape = data.draw(shapes(5000 if backend == "cuda" else 200_000))
    x, dy = normal(shape, dtype), normal(shape, dtype, 1)
    out = data.draw(st.none() | relaid(x))
    assert_same_bits(
        dnnact.silu(data.draw(relaid(x)), out=out, backend=backend), dnnact.silu(x, backend=backend)
    )
    got = dnnact.silu_backward(
        data.draw(relaid(dy)), data.draw(relaid(x)), out=out, backend=backend
    )
    assert_same_bits(got, dnnact.silu_backward(dy, x, backend=backend))


@pytest.mark.parametrize("length", [127, 128, 129, 300, 1000, 5000])
def test_row_slices_and_repeated_rows(length, backend):
    wide = normal((3, 50, length + 9))
    for x in (wide[:, :40, 3:-6], wide[:, ::-2], np.broadcast_to(wide[:, :1], wide.shape)):
        assert_same_bits(dnnact.gelu(x, backend=backend), dnnact.gelu(x.copy(), backend=backend))


def test_results_beyond_the_cache_are_whole():
    x = np.tile(normal(4099), (1100, 2))
    for view in (x, x[:, :4099], x[:, :4096], x.astype(np.float16).repeat(2, 0)):
        assert np.array_equal(dnnact.relu(view), np.maximum(view, 0))


def test_a_result_follows_its_inputs_memory_order(backend):
    for order in itertools.permutations(range(3)):
        x = normal((4, 5, 6)).transpose(order)
        assert dnnact.relu(x, backend=backend).strides == x.strides
        assert dnnact.relu_backward(x.copy(), x, backend=backend).strides == x.strides
        assert dnnact.add(x[0], x, backend=backend).strides == x.strides


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,) * 31 + (2,), (2,) * 12])
def test_ranks(shape, backend):
    x = normal(shape).T
    y = dnnact.abs(x, backend=backend)
    assert type(y) is np.ndarray and y.flags.writeable
    assert_same_bits(y, np.abs(x))


def test_the_highest_rank():
    if np.lib.NumpyVersion(np.__version__) < "2.0.0":
        pytest.skip("NumPy 1 stops at 32 axes")
    x = normal((2,) * 10 + (1,) * 54).T
    assert np.array_equal(dnnact.add(x, x.T[..., :1, :1]), x + x.T)


@pytest.mark.parametrize("value", [-2, -2.0, [-2, 1], (-2.0, 1), [[np.float32(-2)]], [], [2**70]])
def test_lists_and_numbers_become_float64(value):
    assert_same_bits(dnnact.abs(value), np.abs(np.asarray(value, np.float64)))


def test_numpy_scalars_and_subclasses_keep_their_dtype():
    assert dnnact.abs(np.float16(-2)).dtype == np.float16
    assert dnnact.abs(np.float32([-2]).view(np.recarray)) == 2


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.ones(2, np.int32), "x has dtype int32; convert it to float32"),
        (np.ones(2, bool), "x has dtype bool"),
        (True, "x has dtype bool"),
        (np.ones(2, complex), "x has dtype complex128"),
        (np.ones(2, object), "x has dtype object"),
        (np.ones(2, np.longdouble), "x has dtype float128"),
        (["a"], "x has dtype <U1"),
        (np.ma.ones(2), r"x: a masked array would lose its mask; pass its \.filled"),
        ([np.ma.ones(2)], "x: a masked array"),
        (None, "x: expected an array, a list or a number, got NoneType"),
        ("1.5", "x: expected an array, a list or a number, got str"),
    ],
)
def test_refused_inputs(value, words):
    out = np.full(2, 7.0)
    with pytest.raises(TypeError, match=f"^relu: {words}"):
        dnnact.relu(value, out=out)
    assert (out == 7).all() and dnnact.cache_info()[:4] == (0, 0, 1024, 0)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda m: m[:5], ValueError, r"has shape \(5,\), expected \(2, 3\)"),
        (
            lambda m: m.view(np.float32)[:6].reshape(2, 3),
            TypeError,
            "has dtype float32, expected float64",
        ),
        (lambda m: as_strided(m, (2, 3), (24, 8), writeable=False), ValueError, "is read-only"),
        (lambda m: as_strided(m, (2, 3), (0, 8)), ValueError, "overlaps itself"),
        (lambda m: as_strided(m, (2, 3), (16, 8)), ValueError, "overlaps itself"),
        (lambda m: as_strided(m, (2, 3), (24, 4)), ValueError, "overlaps itself"),
        (lambda m: [[0.0] * 3] * 2, TypeError, "must be an array"),
        (lambda m: 1.0, TypeError, "must be an array"),
    ],
)
def test_refused_outputs(make, error, words):
    memory, x = np.full(12, 7.0), np.ones((2, 3))
    with pytest.raises(error, match=f"^relu: out {words}"):
        dnnact.relu(x, out=make(memory))
    assert (memory == 7).all() and dnnact.cache_info()[:4] == (0, 0, 1024, 0)


def test_refused_backward_arguments():
    x = np.ones(3)
    with pytest.raises(
        ValueError, match=r"^relu_backward: dy has shape \(1,\), but the result has"
    ):
        dnnact.relu_backward(x[:1], x)
    with pytest.raises(ValueError, match="accumulate=True needs out"):
        dnnact.relu_backward(x, x, accumulate=True)


@st.composite
def windows(draw, shape):
    """Strides in elements and an offset, within 400 elements."""
    strides = [draw(st.integers(-9, 9)) for _ in shape]
    return strides, draw(st.integers(180, 220))


@given(data=st.data())
def test_any_overlap_gives_what_a_separate_out_would(backend, data):
    shape = tuple(data.draw(st.lists(st.integers(1, 5), min_size=1, max_size=3)))
    memory, indices = normal(400), np.arange(400, dtype=np.float32)

    def view(array, window):
        return as_strided(array[window[1] :], shape, [4 * stride for stride in window[0]])

    dy, x = data.draw(windows(shape)), data.draw(windows(shape))
    out = data.draw(st.just(x) | windows(shape))
    accumulate = data.draw(st.booleans())
    expected = memory.copy()
    arguments = view(memory, dy), view(memory, x)
    if np.unique(view(indices, out)).size < np.prod(shape):
        with pytest.raises(ValueError, match="overlaps itself"):
            dnnact.gelu_backward(*arguments, out=view(memory, out), backend=backend)
    else:
        dnnact.gelu_backward(
            *arguments, out=view(expected, out), accumulate=accumulate, backend=backend
        )
        dnnact.gelu_backward(
            *arguments, out=view(memory, out), accumulate=accumulate, backend=backend
        )
    assert_same_bits(memory, expected)


@pytest.mark.parametrize("shift", [-1, 1, 50_000])
def test_a_shifted_out_across_threads(shift, backend):
    memory = normal(400_000)
    x, out = memory[100_000:300_000], memory[100_000 + shift : 300_000 + shift]
    expected = np.abs(x)
    assert dnnact.abs(x, out=out, backend=backend) is out
    assert_same_bits(out, expected)


def test_a_broadcast_input_inside_out(complete_backend):
    x = normal((300, 400))
    expected = x - x[0]
    assert_same_bits(dnnact.sub(x, x[0], out=x, backend=complete_backend), expected)


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_functions_are_plain_typed_documented_and_picklable(name):
    for full in [name] if name in ("sum_to_shape", "attention") else [name, name + "_backward"]:
        function = getattr(dnnact, full)
        parameters = inspect.signature(function).parameters
        assert inspect.isfunction(function) and function.__doc__
        assert function.__annotations__.keys() == {*parameters, "return"}
        assert pickle.loads(pickle.dumps(function)) is function
        if name in TRAITS and full != name:
            assert ("from_output" in parameters) == TRAITS[name]["has_from_output"]


def test_nothing_else_is_public():
    others = "Cache CacheEntry CacheInfo UnsupportedError available_backends backward"
    others += " cache_clear cache_entries cache_info cache_report cache_snapshot configure"
    others += " explain forward save_manifest warm_up PackedWeight pack Model ArraySpec load"
    public = {name.removesuffix("_backward") for name in dir(dnnact) if not name.startswith("_")}
    assert public - {"torch", "cuda", "prometheus", "asgi", "text"} == {
        *PUBLIC_NAMES,
        *others.split(),
    }


@pytest.mark.resources
@pytest.mark.parametrize(
    "first_use",
    [
        "import ml_dtypes; x = dnnact.relu(np.ones((2, 2), ml_dtypes.bfloat16))",
        "x = dnnact.PackedWeight._restore('bfloat16', (2, 2), 'bfloat16', b'\\x80?' * 4).unpack()",
    ],
)
def test_bfloat16_is_imported_when_it_is_first_needed(first_use):
    run_python(f"""
        import sys, numpy as np, dnnact
        dnnact.gelu(np.ones(3, np.float16))
        assert "ml_dtypes" not in sys.modules
        {first_use}
        assert x.dtype.name == "bfloat16" and x.astype(float).tolist() == [[1, 1], [1, 1]]
    """)
