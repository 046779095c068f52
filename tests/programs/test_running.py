"""A program beside the rest of its process: threads, forks, memory and diagnostics."""

import logging
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import dnnact
import dnnact.torch as dt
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
    assert [r.message[:26] for r in caplog.records if r.name == "dnnact"] == [
        "cache miss (new operation)"
    ]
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
def test_a_call_that_a_program_refuses_gets_pytorchs_error_and_is_counted():
    model = fused(nn.Sequential(nn.Embedding(4, 4), nn.Linear(4, 4)).eval())
    with pytest.raises(IndexError, match="index out of range in self"):
        model(torch.tensor([1, 4]))
    model(torch.tensor([1, 3]))
    summary = dt.summary(model)
    (row,) = (kind for kind in summary.kinds if kind.name == "Linear")
    assert row.calls == sum(row.fallbacks.values()) == 1
    assert summary.programs == sum(summary.program_fallbacks.values()) == 1


def test_threads_share_a_program():
    (model, x), plain = dense(), dense()[0].double()
    fused(model, freeze=True)

    def serve(length):
        with torch.inference_mode():
            assert_like(model(x[:, :length]), plain(x[:, :length].double()))

    with ThreadPoolExecutor(4) as pool:
        [*pool.map(serve, [*range(1, 51)] * 4)]
    assert "gated_activation:silu" in operations()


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
@torch.no_grad()
def test_each_value_is_freed_after_its_last_use():
    model, x = deep(40, 64), torch.randn(4096, 64)
    model(x)
    assert dnnact.cache_info().pool_misses <= 4 and dnnact.cache_info().hits == 39
