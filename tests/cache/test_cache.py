"""The LRU, its diagnostics, and the pool."""

import asyncio
import copy
import logging
import re

import cachetools
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnact
from tests.conftest import HAS_ONEDNN, needs_onednn
from tests.support.rules import assert_same_bits, normal

X = normal(64)


@given(
    size=st.integers(1, 6),
    calls=st.lists(
        st.tuples(st.sampled_from(["relu", "tanh"]), st.integers(1, 5), st.booleans()), max_size=60
    ),
)
def test_lru_matches_cachetools(size, calls):
    model, hits, backward_hits = cachetools.LRUCache(size), 0, 0
    with dnnact.Cache(size) as cache:
        for op, length, backward in calls:
            getattr(dnnact, op + "_backward" * backward)(*[X[:length]] * (1 + backward))
            if (op, length) in model:
                hits += 1
                backward_hits += model[op, length] == "forward" and backward
            else:
                model[op, length] = "backward" if backward else "forward"
    info, misses = cache.info(), len(calls) - hits
    assert (info.hits, info.misses, info.backward_hits) == (hits, misses, backward_hits)
    assert (info.currsize, info.evictions) == (len(model), misses - len(model))
    oldest_first = [model.popitem()[0] for _ in range(len(model))]
    assert [(e.op, e.shapes[0][0]) for e in reversed(cache.entries())] == oldest_first


def test_only_forwards_arguments_choose_the_entry(backend):
    x = normal((6, 20))[:, ::2]
    y = dnnact.tanh(x, backend=backend)
    dnnact.tanh(x + 1, out=np.asfortranarray(y), backend=backend)
    dnnact.tanh_backward(np.asfortranarray(y, np.float64), x, backend=backend)
    dnnact.tanh_backward(y, y, from_output=True, out=y.copy(), accumulate=True, backend=backend)
    dnnact.prelu(x, x[0], backend=backend)
    dnnact.prelu_backward(y, x, x[0], needs=(False, True), backend=backend)
    info = dnnact.cache_info()
    assert (info.misses, info.hits, info.backward_hits, info.hit_rate) == (2, 4, 3, 4 / 6)


def test_a_hit_never_changes_an_answer(backend):
    def answers():
        return [dnnact.elu(X[:n], alpha, backend=backend) for alpha in (1, 2, 0.5) for n in (7, 64)]

    cold, warm = answers(), answers()
    dnnact.configure(cache_size=0)
    for results in zip(cold, warm, answers(), strict=True):
        assert_same_bits(results[0], results[1])
        assert_same_bits(results[0], results[2])
    assert dnnact.cache_info()[:4] == (6, 12, 0, 0)
    assert "cache is off" in dnnact.cache_report()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: dnnact.relu(x), "new operation"),
        (lambda x: dnnact.gelu(x, "tanh"), "new params"),
        (lambda x: dnnact.gelu(x.astype(float)), "new dtype"),
        (lambda x: dnnact.gelu(x[1:]), "new shape"),
        (lambda x: dnnact.gelu(x.T), "new layout"),
        (lambda x: dnnact.gelu(x, backend="simd"), "new backend"),
        (lambda x: dnnact.gelu(x[1:].astype(float)), "new dtype + shape"),
    ],
)
def test_a_miss_names_its_cause(call, cause, caplog):
    x = X.reshape(8, 8)
    dnnact.gelu(x)
    with caplog.at_level(logging.DEBUG, "dnnact"):
        call(x)
        call(x)
    (record,) = caplog.records
    assert record.levelno == logging.DEBUG and f"({cause})" in record.message
    assert re.search(rf"\d  {re.escape(cause)}\n", dnnact.cache_report())


def test_explain_runs_and_counts_nothing():
    entry = dnnact.explain(dnnact.bias_activation, X, X[:1], "elu", alpha=2)
    assert dnnact.cache_info()[:4] == (0, 0, 1024, 0)
    assert (entry.op, entry.dtype, entry.shapes) == ("bias_activation", "float32", ((64,), (1,)))
    assert entry.params == {"activation": "elu", "alpha": 2.0, "axis": -1}
    assert entry.backend == "simd"
    assert ("no fast code" if HAS_ONEDNN else "no oneDNN") in entry.reason
    for _ in range(3):
        dnnact.bias_activation(X, X[:1], dnnact.elu, alpha=2)
    assert dnnact.cache_entries() == [
        dnnact.explain("bias_activation_backward", X, X, X[:1], "elu", alpha=2)
    ]
    assert dnnact.cache_entries()[0].hits == 2
    with pytest.raises(TypeError, match="unexpected keyword argument 'alpha'"):
        dnnact.explain("relu", X, alpha=1)


@needs_onednn
@pytest.mark.parametrize("op", ["gelu", "mul", "prelu"])
def test_onednn_runs_jit_kernels(op):
    entry = dnnact.explain(op, *[X.reshape(8, 8)] * (1 if op == "gelu" else 2), backend="onednn")
    assert (
        entry.backend == "onednn"
        and entry.implementation.startswith("jit")
        and entry.build_seconds > 0
    )


def test_caches_nest_and_stay_apart():
    outer, inner = dnnact.Cache(), dnnact.Cache(3)
    with outer:
        dnnact.relu(X)
        with inner, inner:
            dnnact.tanh(X)
            assert dnnact.cache_info().maxsize == 3
        dnnact.relu(X)
    assert [cache.info()[:2] for cache in (outer, inner)] == [(1, 1), (0, 1)]
    with inner:
        dnnact.cache_clear()
    assert [
        len(entries) for entries in (outer.entries(), inner.entries(), dnnact.cache_entries())
    ] == [1, 0, 0]
    assert copy.deepcopy(inner).info().maxsize == 3


def test_tasks_enter_caches_concurrently():
    caches = [dnnact.Cache(), dnnact.Cache()]

    async def work(index):
        with caches[index % 2]:
            for _ in range(index):
                await asyncio.sleep(0)
            dnnact.relu(X[: index + 1])

    async def main():
        await asyncio.gather(*map(work, range(6)))

    asyncio.run(main())
    assert [sorted(e.shapes[0][0] for e in c.entries()) for c in caches] == [[1, 3, 5], [2, 4, 6]]


def test_shrinking_evicts_the_oldest():
    for length in range(1, 6):
        dnnact.relu(X[:length])
    dnnact.configure(cache_size=2)
    assert [entry.shapes for entry in dnnact.cache_entries()] == [((5,),), ((4,),)]


def test_every_cache_is_bounded_in_bytes():
    with dnnact.Cache(10**6) as cache:
        for length in range(1, 64):
            dnnact.relu(X[:length])
        dnnact.configure(cache_bytes="20KiB")
        kept = [entry.shapes[0][0] for entry in cache.entries()]
        assert 2 < len(kept) < 20 and kept == list(range(63, 63 - len(kept), -1))
        for length in [*range(1, 64)] * 50:
            dnnact.relu(X[:length])
    assert cache.info().currsize == len(kept) and "cache_bytes" in cache.report()
    dnnact.configure(cache_bytes=0)
    assert dnnact.relu(X).shape == X.shape and "cache is off" in dnnact.cache_report()
    assert cache.info().currsize == dnnact.cache_info().currsize == 0


@needs_onednn
def test_shared_code_counts_once_and_grows_with_backward():
    dnnact.configure(cache_bytes="1MiB")
    for length in range(1, 64):
        dnnact.elu(X[:length], 0.25, backend="onednn")
    assert dnnact.cache_info().currsize == 63
    dnnact.cache_clear()
    for alpha in range(20):
        dnnact.elu(X, alpha, backend="onednn")
    forward_only = dnnact.cache_info().currsize
    for alpha in (19, 18):
        dnnact.elu_backward(X, X, alpha, backend="onednn")
    assert 2 <= dnnact.cache_info().currsize < forward_only < 10


@pytest.mark.parametrize("length", [100_000, 1_000_000])
def test_a_view_keeps_its_pooled_buffer_alive(length):
    x = np.ones(length, np.float32)
    y = dnnact.abs(x)
    address, view = y.ctypes.data, y[::2][1:]
    assert address % 64 == 0
    del y
    assert dnnact.affine(x, 5).ctypes.data != address and (view == 1).all()
    view.flags.writeable = False
    view.flags.writeable = True
    del view
    assert dnnact.abs(x[:-100]).ctypes.data == address
    assert dnnact.cache_info()[8:10] == (1, 2)


def test_the_pool_is_bounded():
    dnnact.configure(pool_bytes="3MiB")
    results = [dnnact.abs(np.ones(2**18, np.float32)) for _ in range(5)]
    assert dnnact.cache_info().pool_bytes == 0
    results.clear()
    assert dnnact.cache_info().pool_bytes == 3 * 2**20
    dnnact.configure(pool_bytes=2**20)
    assert dnnact.cache_info().pool_bytes == 2**20
    dnnact.cache_clear()
    assert dnnact.cache_info().pool_bytes == 0
    dnnact.configure(pool_bytes=0)
    dnnact.abs(np.ones(2**18, np.float32))
    assert dnnact.cache_info().pool_bytes == 0
