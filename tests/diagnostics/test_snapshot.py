"""Times, bytes and advice."""

import json
import math
import re
import time

import numpy as np
import pytest

import dnnact
from dnnact._cache.advice import advise
from tests.conftest import needs_onednn, run_python
from tests.support.rules import normal

X = normal(64)


def advice_on(word):
    return [sentence for sentence in dnnact.cache_snapshot()["advice"] if word in sentence]


def test_a_snapshot_is_json_and_agrees_with_the_records():
    for _ in range(100):
        dnnact.relu(X)
    dnnact.clip(X, math.inf)
    snapshot = json.loads(json.dumps(dnnact.cache_snapshot(), allow_nan=False))
    assert snapshot.items() >= dnnact.cache_info()._asdict().items()
    assert [(e["op"], e["calls"], e["hits"]) for e in snapshot["entries"]] == [
        ("clip", 1, 0),
        ("relu", 100, 99),
    ]
    assert snapshot["misses_by_cause"] == {"new operation": 2} and snapshot["plan_bytes"] > 0
    for total in ("run_seconds", "build_seconds"):
        assert 0 < snapshot[total] == pytest.approx(sum(e[total] for e in snapshot["entries"]))
    # A first build is the slowest.
    assert 0 < snapshot["saved_seconds"] <= 99.001 * snapshot["entries"][1]["build_seconds"]


def test_totals_by_operation_include_evicted_entries():
    with dnnact.Cache(2) as cache:
        for length in range(1, 31):
            dnnact.gelu(X[:length])
            dnnact.linear(X[:length], np.ones((2, length), "f4"), activation="relu")
        dnnact.linear(X, np.ones((2, 64), "f4"))
    snapshot = cache.snapshot()
    operations = snapshot["operations"]
    assert {name: own["calls"] for name, own in operations.items()} == {"gelu": 30, "linear": 31}
    seconds = [own["run_seconds"] for own in operations.values()]
    assert seconds == sorted(seconds, reverse=True) and min(seconds) > 0
    assert sum(seconds) == pytest.approx(snapshot["run_seconds"], abs=1e-8)
    assert re.search(r"Time by operation\n.*\n(.*\n)?.* 30  gelu", cache.report())
    cache.clear()
    assert cache.snapshot()["operations"] == {}


def test_entries_that_differ_only_in_order_or_an_inputs_dtype_look_different():
    x = normal((4, 4))
    dnnact.add(x, x), dnnact.add(x.T, x), dnnact.add(x, x.T), dnnact.add(x, x.astype("f2"))
    assert sorted(re.findall(r"add +(.*?)  +simd", dnnact.cache_report())) == [
        "float32 (4, 4) (4, 4)",
        "float32 (4, 4) (4, 4) in order 1,0",
        "float32 (4, 4) float16 (4, 4)",
        "float32 (4, 4) in order 1,0 (4, 4)",
    ]


def test_time_is_within_the_calls_and_outlives_its_entry():
    assert dnnact.cache_report().startswith("No calls yet")
    x, start = normal(2**20), time.perf_counter()
    dnnact.configure(num_threads=1)
    for _ in range(20):
        dnnact.gelu(x)
    elapsed, spent = time.perf_counter() - start, dnnact.cache_snapshot()["run_seconds"]
    assert 0 < spent < elapsed and dnnact.cache_report().startswith("No setting of the cache needs")
    dnnact.configure(cache_size=0)
    assert dnnact.cache_snapshot()["run_seconds"] == spent


def test_packed_bytes_follow_the_handles():
    before = dnnact.cache_snapshot()["packed_bytes"]
    packed = dnnact.pack(normal((512, 512)))
    dnnact.linear(normal((4, 512)), packed)
    assert 2**20 <= dnnact.cache_snapshot()["packed_bytes"] - before < 1.5 * 2**20
    del packed
    assert dnnact.cache_snapshot()["packed_bytes"] <= before


def test_resizing():
    with dnnact.Cache() as cache:
        for length in range(1, 12):
            dnnact.relu(X[:length])
    cache.maxsize = 2
    for bad, error in ((-1, ValueError), ("8", TypeError), (None, TypeError)):
        with pytest.raises(error, match="maxsize"):
            cache.maxsize = bad
    assert cache.maxsize == 2 and [e.shapes for e in cache.entries()] == [((11,),), ((10,),)]


@pytest.mark.parametrize("own", [False, True])
def test_the_advised_call_stops_the_misses_of_this_very_cache(own):
    def traffic():
        before = cache.info().misses
        with cache:
            for length in list(range(1, 12)) * 300:
                dnnact.relu(X[:length])
        return cache.info().misses - before

    dnnact.configure(cache_size=4)
    cache = dnnact.Cache(4) if own else dnnact.Cache._around(dnnact._core.process_cache)
    assert traffic() == 3300 and "3289  evicted earlier" in cache.report()
    (advice,) = cache.snapshot()["advice"]
    call = advice.rpartition(" use ")[2].rstrip(".")
    assert call == ("cache.maxsize = 11" if own else "dnnact.configure(cache_size=11)")
    exec(call)
    assert traffic() == 7 and cache.snapshot()["advice"] == []
    with cache:  # one entry too many, once
        for length in (12, 1):
            dnnact.relu(X[:length])
    snapshot = cache.snapshot()
    assert snapshot["size_needed"] == 12 and snapshot["misses_by_cause"]["evicted earlier"] > 3289
    assert snapshot["waste"]["misses_by_cause"] == {"new shape": 1, "evicted earlier": 7 + 1}


def test_the_advised_pool_stops_the_misses():
    def burst():
        before = dnnact.cache_info().pool_misses
        assert len([dnnact.abs(x) for _ in range(5)]) == 5
        return dnnact.cache_info().pool_misses - before

    x = np.ones(2**18, np.float32)
    dnnact.configure(pool_bytes="2MiB")
    assert burst() == 5 and not advice_on("pool")
    assert [burst() for _ in range(20)] == [3] * 20
    (call,) = re.findall(r"dnnact.configure\(.*\)", advice_on("pool")[0])
    assert call == 'dnnact.configure(pool_bytes="5MiB")'
    exec(call)
    assert dnnact.cache_snapshot()["waste"]["refetch_seconds"] == 0
    assert [burst(), burst()] == [3, 0] and not advice_on("pool")


def test_ragged_shapes():
    x = normal(3000)
    for length in range(1, 3000):
        dnnact.relu(x[:length])
    assert advice_on("pad to a few lengths") and "and 1004 more" in dnnact.cache_report()
    for length in [1024] * 5000 + [7]:
        dnnact.relu(x[:length])
    assert not advice_on("pad to a few lengths")


def test_the_report_lists_the_costliest_of_many():
    with dnnact.Cache(5000) as cache:
        x = normal(3000)
        for length in range(1, 3000):
            dnnact.tanh(x[:length])
    ranked = sorted(cache.snapshot()["entries"], key=lambda entry: -entry["run_seconds"])
    seconds = {entry["shapes"][0][0]: entry["run_seconds"] for entry in ranked}
    listed = re.findall(r"float32 \((\d+),\)", cache.report().partition("Entries")[2])
    assert [seconds[int(length)] for length in listed] == [*seconds.values()][:20]


@needs_onednn
@pytest.mark.parametrize("op", ["linear", "conv"])
@pytest.mark.parametrize("prepare", [np.asarray, dnnact.pack])
def test_a_plain_weight_that_is_reordered_in_each_call(op, prepare):
    shape = (512, 512) if op == "linear" else (512, 512, 1)
    x, weight = normal((1, *shape[1:])), prepare(normal(shape))
    dnnact.configure(num_threads=1)
    for _ in range(100):
        getattr(dnnact, op)(x, weight, backend="onednn")
    assert len(advice_on(f"most of all in {op} on")) == (prepare is np.asarray)
    dnnact.pack(weight)
    assert not advice_on("reordering")


@needs_onednn
def test_a_weight_that_is_being_trained_is_not_to_be_packed():
    x, weight = normal((1, 512, 1)), normal((512, 512, 1))
    for _ in range(300):
        dnnact.backward(dnnact.forward("conv", x, weight), x)
    snapshot = dnnact.cache_snapshot()
    assert snapshot["waste"]["reorder_seconds"] < snapshot["reorder_seconds"] / 20


def test_advice_is_ranked_and_nothing_under_one_percent_is_given():
    dnnact.relu(X)
    snapshot = dnnact.cache_snapshot() | {"run_seconds": 100, "threads": 8, "size_needed": 2000}
    snapshot["entries"][0] |= {"implementation": "ref [slow reference kernel]", "run_seconds": 5}
    snapshot["waste"] |= {"stall_seconds": 30, "build_seconds_by_cause": {"evicted earlier": 0.9}}
    first, second = advise(snapshot)
    assert (
        "30%" in first
        and "num_threads=4" in first
        and "reference kernels, most of all in relu" in second
    )
    snapshot["waste"]["build_seconds_by_cause"]["evicted earlier"] = 1.1
    assert "cache_size=2000" in advise(snapshot)[2]


@pytest.mark.resources
def test_the_pool_gives_back_what_lies_idle_and_forks_with_one_thread():
    run_python(
        """
        import os, numpy as np, dnnact
        from tests.support.memory import resident
        from tests.support.servers import eventually
        threads = lambda: len(os.listdir("/proc/self/task"))
        dnnact.configure(num_threads=1)
        alone = threads()
        dnnact._core.set_sweep_period(0.5)
        for length in (2**22, 2**16):
            x, before = np.ones(length, "f4"), resident()
            results = [dnnact.abs(x) for _ in range(2**25 // length)]
            pin = np.ones(length // 2, "f4")
            del results
            assert dnnact.cache_info().pool_bytes == 2**27
            eventually(lambda: dnnact.cache_info().pool_bytes == 0 and threads() == alone)
            assert resident() - before < 2**25
        for _ in range(2):
            dnnact.abs(np.ones(2**22, "f4"))
            assert threads() == alone + 1
            if os.fork() == 0:
                dnnact.abs(np.ones(2**22, "f4"))
                eventually(lambda: dnnact.cache_info().pool_bytes == 0)
                os._exit(0)
            assert os.wait()[1] == 0 and threads() == alone
        """,
        env={"OPENBLAS_NUM_THREADS": "1"},
    )
