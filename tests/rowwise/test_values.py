"""Both passes of the row operations against a wider reference. test_isa.py repeats it."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnact
from tests.conftest import needs_onednn
from tests.support import rows
from tests.support.calls import every_dtype, passes
from tests.support.layouts import fenced, gaps_are_untouched, relaid, shapes
from tests.support.rows import PARAMETERS, check_backward, check_forward
from tests.support.rules import DTYPES, assert_same_bits, assert_tail, normal

every_operation = pytest.mark.parametrize("name", PARAMETERS)
every_norm = pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
# One for each sweep: rows in lanes, a short row, and a row of several segments.
every_sweep = pytest.mark.parametrize("length", [6, 150, 40_000])


def inputs_for(name, x):
    return x, *(normal(x.shape[-1], x.dtype, 5 + i) for i in range(PARAMETERS[name]))


def check_both(name, inputs, **params):
    forward, backward = passes(name)
    dy = normal(inputs[0].shape, inputs[0].dtype, 9)
    check_forward(name, forward(*inputs, **params), *inputs, **params)
    check_backward(name, backward(dy, *inputs, **params), dy, *inputs, **params)


@given(data=st.data())
def test_any_arrays(data):
    name = data.draw(st.sampled_from(list(PARAMETERS)))
    shape = data.draw(shapes(least=data.draw(st.sampled_from([2, 2, 30_000]))))
    dtypes = st.sampled_from([data.draw(st.sampled_from(DTYPES))] * 8 + DTYPES)
    x, dy = (data.draw(relaid(normal(shape, data.draw(dtypes), seed))) for seed in (0, 1))
    inputs = [x]
    for seed in range(PARAMETERS[name]):
        inputs.append(data.draw(st.none() | relaid(normal(shape[-1], data.draw(dtypes), 2 + seed))))
    params = {} if inputs[1:] else {"axis": data.draw(st.integers(-len(shape), len(shape) - 1))}
    sources = [np.array(array) for array in (*inputs, dy)]
    forward, backward = passes(name)
    dnnact.configure(num_threads=data.draw(st.sampled_from([1, 2, 5])))

    y = dnnact.forward(name, *inputs, **params)
    check_forward(name, y, *inputs, **params)
    out = data.draw(relaid(np.zeros_like(y)))
    assert forward(*inputs, **params, out=out) is out and gaps_are_untouched(out)
    assert_same_bits(out, y)

    outs = [
        None if a is None else data.draw(relaid(normal(a.shape, a.dtype.name, 7))) for a in inputs
    ]
    accumulate = data.draw(st.booleans())
    before = [out.copy() if accumulate and out is not None else None for out in outs]
    options = {"out": outs if inputs[1:] else outs[0], "accumulate": accumulate}
    if inputs[1:]:
        options["needs"] = data.draw(st.tuples(*[st.booleans()] * len(inputs)))
    if data.draw(st.booleans()):
        got = dnnact.backward(y, dy, **options)
    else:
        got = backward(dy, *inputs, **params, **options)
    if inputs[1:]:
        wanted = [n and a is not None for n, a in zip(options["needs"], inputs, strict=True)]
        assert [g is not None for g in got] == wanted
    check_backward(name, got, dy, *inputs, before=before, **params)
    assert all(gaps_are_untouched(out) for out in outs if out is not None)
    for array, source in zip((*inputs, dy), sources, strict=True):
        assert array is None or np.array(array).tobytes() == source.tobytes()


@every_operation
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_tail_up_to_the_end_of_a_page(name, dtype):
    forward, backward = passes(name)
    for length in (*range(1, 11), 16, 17, 32, 33, 47, 64, 81, 2049, 16_385):
        for count, turn in ((3, np.asarray), (19, np.asarray), (19, np.transpose)):
            x, dy, out = (turn(fenced(turn(normal((count, length), dtype, i)))) for i in range(3))
            inputs = x, *map(fenced, inputs_for(name, x)[1:])
            check_forward(name, forward(*inputs, out=out), *inputs)
            outs = (out, *map(fenced, inputs[1:])) if inputs[1:] else out
            check_backward(name, backward(dy, *inputs, out=outs), dy, *inputs)


@pytest.mark.parametrize(
    ("name", "row", "params", "expected"),
    [
        ("softmax", np.float32([1000, 1000, -np.inf]), {}, [0.5, 0.5, 0]),
        ("log_softmax", np.float32([0, -200]), {}, [0, -200]),
        ("layer_norm", np.float32([4e6 - 2, 4e6 + 2]), {"eps": 0}, [-1, 1]),
        ("layer_norm", np.full(1000, 0.3, np.float32), {}, [0] * 1000),
        ("rms_norm", np.float32([1e25, -1e25]), {}, [1, -1]),
        ("rms_norm", np.float16([300, -300]), {}, [1, -1]),
    ],
)
def test_known_values(name, row, params, expected):
    np.testing.assert_allclose(getattr(dnnact, name)(row, **params), expected, rtol=1.2e-7)


@every_operation
@every_sweep
@every_dtype
def test_no_finite_row_overflows_or_cancels(name, length, dtype):
    info, noise = ml_dtypes.finfo(dtype), normal(length, np.float64).clip(-3, 3)
    largest, tiny, place = float(info.max), float(info.tiny), float(info.eps)
    lone = np.arange(length) == 2
    extremes = [largest / 4 * noise, largest * np.sign(noise), np.full(length, -largest / 3)]
    cancelling = [noise + 0.1 / place, 0.3 + lone * place, 0.3 + 0 * noise, noise + lone * 1e4]
    small = [tiny * noise, tiny / 64 * np.sign(noise), tiny**0.5 * noise, 0 * noise]
    x = np.array([*extremes, *cancelling, *small, noise]).astype(dtype)
    if PARAMETERS[name]:
        check_both(name, inputs_for(name, x), eps=2.0**-17)
        check_forward(name, getattr(dnnact, name)(x, eps=0), x, eps=0)
    else:
        check_both(name, (x,))


@every_operation
def test_one_row_of_a_million_like_values(name):
    x = np.resize(np.float32([0.3, -0.3, 0.1]), (1, 1_000_003))
    check_both(name, inputs_for(name, x))


@every_sweep
def test_softmax_keeps_its_tail_and_masks(length):
    x = np.linspace(-70, 0, length, dtype=np.float32) + np.float32([[0], [300]])
    x[:, 1] = -np.inf
    y = dnnact.softmax(x)
    assert_tail(y, rows.forward("softmax", x))
    assert not y[:, 1].any() and not dnnact.softmax_backward(normal(x.shape), x)[:, 1].any()
    check_both("log_softmax", (x,))


@every_operation
@every_sweep
def test_a_spoilt_row_spoils_no_other(name, length):
    x, params = normal((5, length)), {"eps": 0} if PARAMETERS[name] else {}
    forward, backward = passes(name)
    expected = forward(x, **params)
    x[1, -1], x[3], expected[1::2] = np.nan, 0 if params else -np.inf, np.nan
    assert_same_bits(forward(x, **params), expected)
    dx = backward(np.ones_like(x), x, **params)
    assert_same_bits(np.isnan(dx[0] if params else dx), np.isnan(expected))


@every_operation
@pytest.mark.parametrize("length", [3, 32, 33, 700, 40_000])
def test_a_row_has_the_same_bits_in_any_batch_layout_and_team(name, length):
    x, dy = (normal((min(300, 800_000 // length), length), seed=seed) for seed in (0, 1))
    x[2] += 1000  # which takes the norms' careful way
    forward, backward = passes(name)
    rest = inputs_for(name, x)[1:]

    def both(x, dy):
        dx = backward(dy, x, *rest)
        return np.stack([forward(x, *rest), dx[0] if rest else dx])

    whole = both(x, dy)
    for threads, part in enumerate([np.s_[1:2], np.s_[2:3], np.s_[1:4], np.s_[3:]], start=1):
        dnnact.configure(num_threads=threads)
        for order in "CF":
            assert_same_bits(both(x[part].copy(order), dy[part].copy(order)), whole[:, part])


@every_norm
@pytest.mark.parametrize("shape", [(70_000, 5), (3000, 100), (9, 40_000)])
def test_parameter_gradients_repeat_and_do_not_drift(name, shape):
    inputs, dy = inputs_for(name, normal(shape)), np.full(shape, 0.1, np.float32)
    found = []
    for threads in (1, 2, 7):
        dnnact.configure(num_threads=threads)
        found.append(passes(name)[1](dy, *inputs))
    check_backward(name, found[0], dy, *inputs)
    np.testing.assert_equal(found[1:], found[:2])


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("shape", [(2, 21, 30, 31), (2, 150, 9, 11), (500, 3, 2)])
def test_channels_in_place_and_from_the_output(name, shape):
    x, dy = normal(shape), normal(shape, seed=1)
    forward, backward = passes(name)
    y = x.copy()
    assert forward(y, 1, out=y) is y
    check_forward(name, y, x, axis=1)
    check_backward(name, backward(dy, y, 1, from_output=True), dy, x, axis=1)
    assert dnnact.cache_info()[:2] == (1, 1)


@every_operation
@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (2, 0, 4)])
def test_empty_rows_and_batches(name, shape):
    inputs = inputs_for(name, normal(shape))
    y = dnnact.forward(name, *inputs)
    gradients = dnnact.backward(y, y) if inputs[1:] else [dnnact.backward(y, y)]
    assert y.shape == shape and [g.shape for g in gradients] == [a.shape for a in inputs]
    assert not any(g.any() for g in gradients)


@needs_onednn
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "layer_norm"])
def test_onednn_by_name(name):
    for shape, dtype in [((70, 5), "f4"), ((3, 35, 100), "f4"), ((2, 9000), "f2"), ((4, 1), "f4")]:
        for x in (normal(shape, dtype), normal(shape[::-1], dtype).T):
            for inputs in ((x,), inputs_for(name, x)):
                check_forward(name, getattr(dnnact, name)(*inputs, backend="onednn"), *inputs)
    assert {entry.backend for entry in dnnact.cache_entries()} == {"onednn"}
    with pytest.raises(dnnact.UnsupportedError, match="only the forward pass"):
        passes(name)[1](x, x, backend="onednn")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: dnnact.softmax(x, 2), ValueError, r"axis 2 is out of range .* \(2, 3\)"),
        (lambda x: dnnact.log_softmax(x, -3), ValueError, "axis -3 is out of range"),
        (lambda x: dnnact.softmax(x, None), TypeError, "axis must be an integer"),
        (lambda x: dnnact.softmax(1.0), ValueError, "x has no axis"),
        (lambda x: dnnact.layer_norm(x, x[:, 0]), ValueError, r"weight has shape \(2,\), but x"),
        (lambda x: dnnact.layer_norm(x, None, x), ValueError, r"bias has shape \(2, 3\)"),
        (lambda x: dnnact.rms_norm(x, eps=-1e-60), ValueError, "eps .* not negative"),
        (lambda x: dnnact.layer_norm(x, eps=np.nan), ValueError, "eps must be a finite"),
        (lambda x: dnnact.rms_norm(x, backend="onednn"), dnnact.UnsupportedError, "oneDNN"),
        (lambda x: dnnact.softmax(x, backend="cuda"), dnnact.UnsupportedError, "CPU only"),
        (lambda x: dnnact.rms_norm_backward(x.T, x), ValueError, r"dy has shape \(3, 2\)"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call(np.ones((2, 3), np.float32))
    assert dnnact.cache_info()[:4] == (0, 0, 1024, 0)


def test_a_manifest(tmp_path):
    def traffic():
        for name in PARAMETERS:
            getattr(dnnact, name)(*inputs_for(name, normal((3, 4)))[:2])

    traffic()
    dnnact.save_manifest(tmp_path / "m.json")
    with dnnact.Cache() as cache:
        assert dnnact.warm_up(tmp_path / "m.json") == 4
        traffic()
    assert cache.info()[:2] == (4, 0)
    assert dnnact.explain("layer_norm", [1.0], eps=0.5).params == {"eps": 0.5}


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [4, 7, 8, 9, 16, 21, 32])
def test_short_dense_rows_from_the_output(name, dtype, length):
    backward = getattr(dnnact, f"{name}_backward")
    for count in (1, 19, 6001):
        x, dy = (normal((count, length), dtype, seed) for seed in (0, 1))
        y = getattr(dnnact, name)(x)
        out = fenced(np.zeros_like(x))
        backward(fenced(dy), fenced(y), from_output=True, out=out)
        check_backward(name, out, dy, x)
        assert_same_bits(backward(*map(np.asfortranarray, (dy, y)), from_output=True), out)
