"""attention's refusals, cache entries, memory, and other libraries' arrays."""

import itertools

import numpy as np
import pytest

import dnnact
from tests.support.attention import check, operands
from tests.support.memory import peak_growth
from tests.support.rules import normal


@pytest.mark.parametrize(
    "shapes",
    [
        [(4,), (4,), (4,)],
        [(2, 3, 4), (5, 4), (5, 4)],
        [(3, 4), (5, 6), (5, 4)],
        [(3, 4), (5, 4), (6, 4)],
        [(4, 3, 4), (2, 5, 4), (1, 5, 4)],
        [(4, 3, 4), (3, 5, 4), (3, 5, 4)],
        [(4, 3, 4), (0, 5, 4), (0, 5, 4)],
        [(2, 1, 3, 4), (1, 1, 5, 4), (1, 1, 5, 4)],
    ],
)
def test_shapes_that_do_not_fit_are_named(shapes):
    with pytest.raises(ValueError, match=r"^attention: ") as refusal:
        dnnact.attention(*map(np.ones, shapes))
    assert all(str(shape) in str(refusal.value) for shape in shapes)
    assert dnnact.cache_info().misses == 0


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"mask": np.ones((5, 3), bool)}, ValueError, r"\(5, 3\).*\(1, 2, 3, 5\)"),
        ({"mask": np.ones((1, 1, 1, 3, 5))}, ValueError, "does not broadcast"),
        ({"mask": np.ones(5, int)}, TypeError, "mask has dtype int64; convert it to bool"),
        ({"mask": [1, 1, 1, 0, 0]}, TypeError, "mask has dtype int64"),
        ({"mask": 1}, TypeError, "mask has dtype int64"),
        ({"key": np.ones((1, 1, 5, 4))}, TypeError, "float32, float64 and float32"),
        ({"value": np.ones((1, 1, 5, 4), bool)}, TypeError, "value has dtype bool"),
        ({"causal": "no"}, TypeError, "causal must be True or False"),
        ({"scale": np.nan}, ValueError, "scale must be a finite float32"),
        ({"scale": 1e39}, ValueError, "scale must be a finite float32"),
        ({"backend": "onednn"}, dnnact.UnsupportedError, "has no attention"),
        ({"backend": "cuda"}, dnnact.UnsupportedError, "CPU only"),
    ],
)
def test_bad_arguments(change, error, words):
    given = dict(zip(("query", "key", "value"), operands(1, 2, 1, 3, 5, 4), strict=True))
    with pytest.raises(error, match=words):
        dnnact.attention(**given | change)
    assert dnnact.cache_info().misses == 0


def test_it_has_no_backward():
    assert not hasattr(dnnact, "attention_backward")
    with pytest.raises(ValueError, match="has no backward"):
        dnnact.forward("attention", *operands(1, 1, 1, 2, 2, 2))


@pytest.mark.parametrize("order", [*itertools.permutations(range(4))])
def test_the_result_follows_the_querys_order(order):
    query, key, value = operands(2, 4, 2, 3, 5, 6)
    query = query.transpose(order).copy().transpose(np.argsort(order))
    assert dnnact.attention(query, key, value[..., :4]).transpose(order).flags.c_contiguous


def test_out_may_be_any_input():
    for i in range(3):
        inputs = operands(1, 2, 2, 40, 40, 8)
        check(dnnact.attention(*inputs, out=inputs[i]), *operands(1, 2, 2, 40, 40, 8))


def test_entries_and_manifests(tmp_path):
    inputs = [*operands(1, 2, 1, 3, 5, 4), [True, True, False, True, False]]
    for _ in range(2):
        check(dnnact.attention(*inputs, causal=np.True_, scale=0.5), *inputs, True, 0.5)
    (entry,) = dnnact.cache_entries()
    assert (entry.op, entry.params, entry.hits) == ("attention", {"causal": True, "scale": 0.5}, 1)
    assert dnnact.explain("attention", *inputs, causal=True, scale=0.5)[:6] == entry[:6]
    dnnact.attention(*inputs[:3])
    dnnact.save_manifest(tmp_path / "manifest.json")
    with dnnact.Cache() as cache:
        assert dnnact.warm_up(tmp_path / "manifest.json") == 2
        dnnact.attention(*inputs, causal=True, scale=0.5)
        dnnact.attention(*inputs[:3])
    assert (cache.info().hits, cache.info().misses) == (2, 0)


def test_jax_arrays():
    jnp = pytest.importorskip("jax.numpy")
    for dtype in ("float32", "bfloat16"):
        inputs = [*operands(2, 4, 2, 9, 11, 8, dtype), normal((9, 11)) > 0]
        got = dnnact.attention(*map(jnp.asarray, inputs))
        assert isinstance(got, jnp.ndarray)
        check(got, *inputs)


@pytest.mark.resources
def test_memory_does_not_grow_with_the_scores():
    query, key, value = operands(1, 1, 1, 32768, 32768, 8)
    mask, out = np.broadcast_to(np.arange(32768) % 5 != 4, (32768, 32768)), np.ones_like(query)
    dnnact.configure(num_threads=2)
    growth = peak_growth(lambda: dnnact.attention(query, key, value, mask, causal=True, out=out))
    assert growth < 4 << 20
    check(out[:, :, -1:], query[:, :, -1:], key, value, mask[0])
