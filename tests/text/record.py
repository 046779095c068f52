"""Writes text folders in today's format, and the originals' results: `python -m tests.text.record`.

What it has written for a version never changes afterwards.
"""

import pickle
import tempfile
from pathlib import Path

import numpy as np
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling

from dnnact.text import Embedder, Reranker
from tests.support.text_folders import FOLDERS, PAIRS, TEXTS
from tests.support.text_models import save_embedder, save_reranker, small_tokenizer


def main(scratch):
    tokenizer = small_tokenizer(model_max_length=128)
    prompts = {"query": "Query: "}
    embedder = save_embedder(scratch, [Pooling(64)], tokenizer=tokenizer, prompts=prompts)
    reranker = save_reranker(scratch / "scorer", model_max_length=128)
    Embedder(embedder, precision="int8").save(FOLDERS / "embedder")
    Reranker(reranker, precision="int8").save(FOLDERS / "reranker")
    (FOLDERS / "embedder.pickle").write_bytes(pickle.dumps(Embedder(FOLDERS / "embedder")))
    np.savez(
        FOLDERS / "results.npz",
        embeddings=SentenceTransformer(embedder).encode(TEXTS, prompt_name="query"),
        scores=CrossEncoder(reranker).predict(PAIRS),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
