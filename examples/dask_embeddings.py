"""Embeds a corpus on a Dask cluster: `python -m examples.dask_embeddings MODEL TEXTS.txt OUT.npy`.

The model is exported here, once. The workers need only dnnact's `text` extra.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

from dnnact.text import Embedder


def embed_corpus(
    client: Client, embedder: Embedder, texts: Sequence[str], texts_per_task: int = 2000
) -> np.ndarray:
    # Passed to each task, the model would be pickled and sent again every time.
    on_workers = client.scatter(embedder, broadcast=True, hash=False)
    parts = [
        client.submit(Embedder.encode, on_workers, texts[start : start + texts_per_task])
        for start in range(0, len(texts), texts_per_task)
    ]
    return np.concatenate(client.gather(parts))


if __name__ == "__main__":
    source, corpus, output = sys.argv[1:]
    lines = Path(corpus).read_text("utf-8-sig").removesuffix("\n").split("\n")
    # Dask limits each worker's libraries to one thread, so there is a worker for each core.
    cluster = LocalCluster(threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as own:
        np.save(output, embed_corpus(own, Embedder(source), lines))
