import numpy as np
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import dnnact
from dnnact.prometheus import CacheCollector


def scrape(collector):
    registry = CollectorRegistry()
    registry.register(collector)
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return {(s.name, s.labels.get("cache")): s.value for family in families for s in family.samples}


def test_the_process_cache_is_the_default_even_inside_another():
    x = np.ones(100_000)
    dnnact.relu_backward(dnnact.relu(x), x)
    with dnnact.Cache():
        samples = scrape(CacheCollector())
    for name in ("hits_total", "misses_total", "backward_hits_total", "entries"):
        assert samples[f"dnnact_cache_{name}", "default"] == 1
    assert samples["dnnact_pool_bytes", None] == dnnact.cache_info().pool_bytes > 0


def test_names_stay_plain_label_text():
    awkward = 'a"} 1\ndnnact_cache_hits_total{cache="b\\'
    caches = {awkward: dnnact.Cache(), "modèle": dnnact.Cache(7)}
    with caches[awkward]:
        dnnact.relu([1.0])
    samples = scrape(CacheCollector(caches))
    assert {label for _, label in samples} == {*caches, None}
    assert [samples["dnnact_cache_misses_total", name] for name in caches] == [1, 0]


def test_refusal():
    with pytest.raises(TypeError, match="must map names"):
        CacheCollector([dnnact.Cache()])
