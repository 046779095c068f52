"""A program beside the rest of its process: threads, forks, signals, memory and diagnostics."""

import logging
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import dnnact
import dnnact.torch as dt
from tests.conftest import run_python
from tests.support.networks import assert_like, dense, fused, operations


def deep(layers, width):
    """It becomes one program."""
    layer = nn.Linear(width, width)
    return fused(nn.Sequential(*[layer, nn.Tanh()] * layers).eval())


@torch.no_grad()
def test_equal_layers_are_built_once_and_each_call_is_counted_timed_and_logged(caplog):
    model, x = deep(5, 16), torch.randn(3, 16)
    with caplog.at_level(logging.DEBUG, "dnnact"):
        model(x), model(x)
    (entry,) = dnnact.cache_entries()
    assert dnnact.cache_info()[:2] == (9, 1) and entry.params == {"activation": "tanh"}
    assert [r.message[:26] for r in caplog.records] == ["cache miss (new operation)"]
    with dnnact.Cache() as own:
        model(x)
    assert own.snapshot()["entries"][0]["run_seconds"] > 0 and dnnact.cache_info().hits == 9
    with dnnact.Cache(0) as off:
        model(x)
    assert off.snapshot()["misses"] == 5


@torch.no_grad()
def test_a_manifest_warms_a_program_up(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.MaxPool2d(2), nn.Linear(3, 3), nn.LayerNorm(3))
    model, x = fused(model.eval(), freeze=True), torch.randn(2, 3, 6, 6)
    model(x)
    dnnact.save_manifest(tmp_path / "manifest.json")
    dnnact.cache_clear()
    dnnact.warm_up(tmp_path / "manifest.json")
    model(x)
    assert dnnact.cache_info().misses == 0 and "layer_norm" in operations()


@torch.no_grad()
def test_a_refused_program_has_run_nothing_twice():
    model = fused(nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(5, 4)).eval())
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        model(torch.ones(2, 4))
    assert dnnact.cache_info()[:2] == (0, 1)
    (row,) = (kind for kind in dt.summary(model).kinds if kind.name == "Linear")
    assert row.calls == sum(row.fallbacks.values()) == 1


def test_threads_share_a_program():
    (model, x), plain = dense(), dense()[0].double()
    fused(model, freeze=True)

    def serve(length):
        with torch.inference_mode():
            assert_like(model(x[:, :length]), plain(x[:, :length].double()))

    with ThreadPoolExecutor(4) as pool:
        [*pool.map(serve, [*range(1, 51)] * 4)]
    assert "gated_activation:silu" in operations()


@torch.no_grad()
def test_other_threads_go_on_between_its_first_call_and_its_last():
    """None of its calls is long enough to release the GIL for itself."""
    model, x, seen, done = deep(1000, 8), torch.randn(2, 8), set(), threading.Event()

    def watch():
        while not done.is_set():
            seen.add(sum(dnnact.cache_info()[:2]) % 1000)

    (watcher := threading.Thread(target=watch)).start()
    for _ in range(2000):
        model(x)
        if seen - {0}:
            break
    done.set()
    watcher.join()
    assert seen - {0}


@pytest.mark.resources
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@torch.no_grad()
def test_a_forked_child_runs_its_parents_program():
    model, x = deep(3, 256), torch.randn(200, 256)
    expected = model(x).numpy()

    def child():
        hits = dnnact.cache_info().hits
        assert (model(x).numpy() == expected).all() and dnnact.cache_info().hits == hits + 3

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


@pytest.mark.resources
def test_ctrl_c_ends_a_long_program():
    done = run_python(
        """
        import os, signal, threading, time, torch, dnnact
        from tests.programs.test_running import deep
        torch.set_grad_enabled(False)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        model = deep(2000, 1024)
        def interrupt():
            while not dnnact.cache_info().hits:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt).start()
        try:
            model(torch.ones(2048, 1024))
        except KeyboardInterrupt:
            print(dnnact.cache_info().hits, model(torch.ones(1, 1024)).isfinite().all().item())
        """
    )
    calls, works = done.stdout.split()
    assert 0 < int(calls) < 1000 and works == "True"


@pytest.mark.resources
@torch.no_grad()
def test_each_value_is_freed_after_its_last_use():
    model, x = deep(40, 64), torch.randn(4096, 64)
    model(x)
    assert dnnact.cache_info().pool_misses <= 4 and dnnact.cache_info().hits == 39
