"""The examples, run for real on the loopback address."""

from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client

from dnnact.text import Embedder
from examples import dask_embeddings, dask_gradient
from tests.support import reference
from tests.support.rules import assert_elementwise, assert_sum, normal
from tests.support.servers import serving
from tests.support.text_folders import EMBEDDER, short_texts


@pytest.mark.resources
def test_the_server():
    command = "uvicorn examples.server:app --fd {fd} --no-access-log"
    with serving(command, EMBEDDING_MODEL=str(EMBEDDER)) as client:
        query = "Our shop is open from nine to five, except on Sundays."
        answer = client.get("/search", params={"query": query}).json()
        assert answer == {"answer": query, "cosine": pytest.approx(1)}
        assert "attention" in client.get("/dnnact/report").text


def count_arrivals(dask_worker):
    restore, dask_worker.arrivals = Embedder.__setstate__, []
    Embedder.__setstate__ = lambda *state: dask_worker.arrivals.append(restore(*state))


@mock.patch.dict("os.environ")  # to which Dask adds its thread limits
def test_a_corpus_on_dask_sends_the_model_to_each_worker_once():
    embedder, texts = Embedder(EMBEDDER), short_texts(200)
    with dask_gradient.local_cluster() as cluster, Client(cluster) as client:
        client.run(count_arrivals)
        got = dask_embeddings.embed_corpus(client, embedder, texts, texts_per_task=15)
        assert [*client.run(lambda dask_worker: len(dask_worker.arrivals)).values()] == [1, 1]
    assert np.array_equal(got, embedder.encode(texts))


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
