"""Calling a model: its inputs and errors, the cache, threads, forks and memory."""

import copy
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import dnnact
import dnnact.torch as dt
from tests.conftest import run_python
from tests.standalone.modules import Encoder, Function, texts


@pytest.fixture(scope="module")
def model():
    return dt.export(Encoder(), texts(2, 4))


def deep(layers, width):
    return dt.export(
        nn.Sequential(*[nn.Linear(width, width), nn.Tanh()] * layers), (torch.ones(2, width),)
    )


def vectors(tokens, mask):
    with torch.no_grad():
        return Encoder().double()(tokens, mask)["vectors"].numpy()


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.numpy(),
        lambda x: x.tolist(),
        lambda x: x.numpy().astype(np.int32),
        lambda x: x.numpy().astype(np.uint8),
        lambda x: x.numpy().astype(">i8"),
        lambda x: np.asfortranarray(x.numpy()),
        lambda x: x.numpy()[::-1].copy()[::-1],
        lambda x: x.repeat_interleave(2, 1).numpy()[:, ::2],
    ],
)
def test_inputs_as_users_have_them(model, convert):
    tokens, mask = texts(3, 7)
    y = model(mask=convert(mask), tokens=convert(tokens))
    assert type(y["vectors"]) is np.ndarray and y["vectors"].flags.c_contiguous
    np.testing.assert_allclose(y["vectors"], vectors(tokens, mask), atol=1e-6)
    assert y["lengths"].tolist() == [7, 4, 3] and y["lengths"].dtype == np.int64


def test_tensors_give_tensors_and_a_mask_may_be_bool(model):
    tokens, mask = texts(3, 7)
    y = model(tokens, mask.bool())
    assert y["lengths"].dtype == torch.int64
    np.testing.assert_allclose(y["vectors"].numpy(), vectors(tokens, mask), atol=1e-6)


def test_floats_of_another_dtype_are_converted():
    model = dt.export(Function(lambda _, x: x * 2), (torch.ones(3),))
    for x in (np.float64([1, 2]), np.float16([1, 2]), [1, 2]):
        assert model(x).tolist() == [2, 4] and model(x).dtype == np.float32


TOKENS, MASK = (x.numpy() for x in texts(2, 5))


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ((TOKENS,), {}, TypeError, "mask is missing"),
        ((TOKENS,), {"masks": MASK}, TypeError, "'masks' is unknown.*mask"),
        ((TOKENS, MASK, MASK), {}, TypeError, "got 3 arguments"),
        ((TOKENS, MASK), {"tokens": TOKENS}, TypeError, "tokens is given twice"),
        ((TOKENS * 1.0, MASK), {}, TypeError, "tokens has dtype float64.*integers"),
        ((None, MASK), {}, TypeError, "tokens"),
        (("text", MASK), {}, TypeError, "tokens"),
        (([[1, 2], [3]], MASK), {}, ValueError, "tokens"),
        ((TOKENS, torch.tensor(MASK)), {}, TypeError, "library|torch"),
        ((TOKENS * 0 + 50, MASK), {}, IndexError, "50"),
        ((TOKENS * 0 - 1, MASK), {}, IndexError, "-1"),
        ((TOKENS * 0 + 2**62, MASK), {}, IndexError, str(2**62)),
        ((TOKENS.astype(np.uint64) + 2**63, MASK), {}, IndexError, "tokens"),
    ],
)
def test_a_bad_call_says_why_and_the_next_one_works(model, args, kwargs, error, message):
    with pytest.raises(error, match=message):
        model(*args, **kwargs)
    np.testing.assert_allclose(model(TOKENS, MASK)["vectors"], vectors(*texts(2, 5)), atol=1e-6)


def test_a_model_never_changes(model):
    with pytest.raises(AttributeError):
        model.precision = "int8"
    with pytest.raises(TypeError, match="export"):
        dnnact.Model()
    assert copy.deepcopy(model) is model
    constant = dt.export(Function(lambda m, _: m.table, table=torch.ones(3)), (torch.ones(2),))
    constant(np.ones(2, np.float32))[:] = 5
    assert constant(np.ones(2, np.float32)).tolist() == [1, 1, 1]


def test_calls_are_counted_timed_and_explained_in_the_selected_cache():
    model, x = deep(5, 16), np.ones((3, 16), np.float32)
    assert dnnact.cache_info()[:2] == (0, 0)
    with dnnact.Cache() as own:
        model(x), model(x), model(x[:2])
    assert own.info()[:2] == (13, 2) and dnnact.cache_info()[:2] == (0, 0)
    assert all(entry["run_seconds"] > 0 for entry in own.snapshot()["entries"])
    assert "shape" in str(own.snapshot())
    with dnnact.Cache(0) as off:
        model(x)
    assert off.info()[:2] == (0, 5) and off.snapshot()["plan_bytes"] == 0


def test_a_manifest_warms_a_model_up(model, tmp_path):
    model(TOKENS, MASK)
    dnnact.save_manifest(tmp_path / "manifest.json")
    dnnact.cache_clear()
    dnnact.warm_up(tmp_path / "manifest.json")
    model(TOKENS, MASK)
    assert dnnact.cache_info().misses == 0 < dnnact.cache_info().hits


def test_threads_share_a_model_while_its_plans_are_evicted(model):
    expected = {length: vectors(*texts(2, length)) for length in range(1, 21)}
    dnnact.configure(cache_size=16)

    def serve(length):
        y = model(*(x.numpy() for x in texts(2, length)))["vectors"]
        np.testing.assert_allclose(y, expected[length], atol=1e-6)

    with ThreadPoolExecutor(4) as pool:
        [*pool.map(serve, [*expected] * 20)]
    assert dnnact.cache_info().evictions > 0


def test_other_threads_go_on_during_a_call():
    """None of its operations is long enough to release the GIL for itself."""
    model, x, seen, done = deep(100, 8), np.ones((2, 8), np.float32), set(), threading.Event()

    def watch():
        while not done.is_set():
            seen.add(sum(dnnact.cache_info()[:2]) % 100)

    (watcher := threading.Thread(target=watch)).start()
    for _ in range(5000):
        model(x)
        if seen - {0}:
            break
    done.set()
    watcher.join()
    assert seen - {0}


@pytest.mark.resources
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_that_is_forked_beside_running_calls_works():
    model, x, done = deep(3, 256), np.ones((200, 256), np.float32), threading.Event()
    expected = model(x)

    def serve():
        while not done.is_set():
            model(x[: np.random.default_rng().integers(1, 200)])

    def child():
        sys.exit(not np.allclose(model(x), expected, atol=1e-6))

    (server := threading.Thread(target=serve)).start()
    try:
        for _ in range(10):
            (process := multiprocessing.get_context("fork").Process(target=child)).start()
            process.join(30)
            process.kill()
            assert process.exitcode == 0
    finally:
        done.set()
        server.join()


@pytest.mark.resources
def test_ctrl_c_ends_a_long_call(tmp_path):
    deep(200, 1024).save(tmp_path / "model")
    done = run_python(
        f"""
        import os, signal, threading, time, dnnact, numpy as np
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        model, x = dnnact.load({str(tmp_path / "model")!r}), np.ones((8192, 1024), np.float32)
        def interrupt():
            while not dnnact.cache_info().hits:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt).start()
        try:
            model(x)
        except KeyboardInterrupt:
            print(dnnact.cache_info().hits, np.isfinite(model(x[:1])).all())
        """
    )
    calls, works = done.stdout.split()
    assert 0 < int(calls) < 199 and works == "True"


@pytest.mark.resources
def test_ten_thousand_shapes_level_off(tmp_path):
    dt.export(Encoder(positions=100), texts(2, 4)).save(tmp_path / "model")
    done = run_python(
        f"""
        import itertools, random, dnnact, numpy as np
        from tests.support.memory import resident
        model = dnnact.load({str(tmp_path / "model")!r})
        shapes = [*itertools.product(range(1, 101), repeat=2)]
        random.Random(0).shuffle(shapes)
        for i, shape in enumerate(shapes, 1):
            model(np.zeros(shape, int), np.ones(shape, int))
            if i % 5000 == 0:
                print(resident())
        """
    )
    halfway, at_the_end = map(int, done.stdout.split())
    assert at_the_end - halfway < 8 << 20


@pytest.mark.resources
def test_a_call_takes_no_more_memory_than_pytorch_does():
    done = run_python(
        """
        import torch, dnnact, dnnact.torch as dt
        from tests.support.architectures import inputs_for, tiny
        from tests.support.memory import peak_growth
        torch.set_grad_enabled(False)
        module = tiny("BertModel", num_hidden_layers=3, intermediate_size=256)
        given = inputs_for(module, 128, 256)
        model = dt.export(module, kwargs=inputs_for(module, 2))
        print(peak_growth(lambda: model(**given)), peak_growth(lambda: module(**given)))
        """,
        env={"MALLOC_MMAP_THRESHOLD_": "65536"},
    )
    ours, theirs = map(int, done.stdout.split())
    assert 8 << 20 < ours <= theirs
