"""The server and the Dask recipe, run for real on the loopback address."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
import torch
from distributed import Client
from transformers import AutoModel, AutoTokenizer

from examples import dask_gradient
from tests.support import reference
from tests.support.int8 import relative_error
from tests.support.rules import assert_elementwise, assert_sum, normal
from tests.support.servers import EXAMPLE, serving

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def server():
    with serving(EXAMPLE) as client:
        assert " of 1024 entries" in client.get("/cache").text
        yield client


@pytest.mark.large
def test_concurrent_ragged_requests_match_the_unpatched_model(server):
    random, words = (
        np.random.default_rng(0),
        ["the", "quick", "fox", "reads", "naïve", "papers", "!"],
    )
    requests = [
        [
            " ".join(random.choice(words, random.integers(0, 120)))
            for _ in range(random.integers(1, 5))
        ]
        for _ in range(24)
    ]
    with ThreadPoolExecutor(6) as pool:
        answers = list(
            pool.map(lambda texts: server.post("/embed", json={"texts": texts}), requests)
        )
    tokenizer, model = (
        AutoTokenizer.from_pretrained(MINILM),
        AutoModel.from_pretrained(MINILM).eval(),
    )
    for texts, answer in zip(requests, answers, strict=True):
        for text, embedding in zip(texts, answer.json()["embeddings"], strict=True):
            with torch.no_grad():
                mean = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0)
            np.testing.assert_allclose(embedding, mean / mean.norm(), atol=1e-4)
    metrics = server.get("/metrics").text
    assert 'dnnact_cache_misses_total{cache="minilm"} 0.0' in metrics
    assert 'dnnact_cache_hits_total{cache="minilm"}' in metrics
    merged = server.get("/dnnact/cache.json").json()["caches"]["minilm"]
    assert merged["hits"] > 0 == merged["misses"] and merged["packed_bytes"] > 40e6


@pytest.mark.large
@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 422),
        (b"\xff\xfe", 422),
        (b'{"texts": []}', 422),
        (b'{"texts": [1]}', 422),
        (b'{"texts": ["\\ud800"]}', 422),
        (b'{"texts": [' + b'"a",' * 8 + b'"a"]}', 422),
        (b'{"texts": ["' + b"a" * 70_000 + b'"]}', 413),
    ],
    ids=range(7),
)
def test_bad_requests_get_a_4xx(server, body, status):
    assert server.post("/embed", content=body).status_code == status


@pytest.mark.large
def test_the_precision_comes_from_the_environment(server):
    request = {"texts": ["a first sentence", "another"]}
    exact = server.post("/embed", json=request).json()["embeddings"]
    with serving(EXAMPLE, EMBEDDING_PRECISION=" INT8 ", EMBEDDING_COMPILE="1") as client:
        got = client.post("/embed", json=request).json()["embeddings"]
        with ThreadPoolExecutor(4) as pool:  # so that both workers answer
            [*pool.map(lambda n: client.post("/embed", json={"texts": ["a"] * n}), [1, 3] * 10)]
        report = client.get("/cache").text
    assert "precision=int8" in report and "Graphs built: 2\n" in report
    assert 1e-3 < relative_error(got, exact) < 0.05


@mock.patch.dict("os.environ")  # to which Dask adds its thread limits
def test_dask():
    x, dz, bias = (
        normal((4000, 64)),
        normal((4000, 64), seed=1),
        np.arange(64, dtype=np.float32) / 64,
    )
    with dask_gradient.local_cluster() as cluster, Client(cluster):
        blocks = [da.from_array(array, chunks=(700, 64)) for array in (x, dz)]
        y, gradient = dask.compute(
            *dask_gradient.forward_and_bias_gradient(blocks[0], bias, blocks[1])
        )
    value, _, partial = reference.two_input("bias_activation", x, bias, "gelu")
    assert_elementwise(y, value)
    assert_sum(gradient, dz * partial)
