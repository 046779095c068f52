"""One way to embed with MiniLM, in a process of its own: `python -m bench.embedders WAY FOLDER`.

It prints a line at its first answers, and then its figures as JSON. Each way imports only what its
users would.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from tests.support.memory import resident

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
QUERY = "How do I catch an exception that is raised inside a generator?"
LIMIT, WIDTH = 256, 384


def _sentence_transformers(_folder):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(MINILM, device="cpu", local_files_only=True).encode


def _compiled(_folder):
    from sentence_transformers import SentenceTransformer

    import dnnact.torch

    model = SentenceTransformer(MINILM, device="cpu", local_files_only=True)
    return dnnact.torch.optimize(model, precision="int8", compile=True).encode


def _embedder(folder):
    import dnnact.text

    return dnnact.text.Embedder(folder / "int8").encode


def _tokenizer(folder):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "int8" / "tokenizer.json"))
    tokenizer.enable_truncation(LIMIT)
    return tokenizer


def _session(folder, threads=0):
    """It gives a function from tokens and their mask to embeddings."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model_quantized.onnx", options)

    def embed(ids, mask):
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (session.run(None, inputs)[0] * mask[..., None].astype(np.float32)).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return embed


def _onnx_runtime(folder):
    tokenizer, embed = _tokenizer(folder), _session(folder)
    tokenizer.enable_padding()

    def encode(texts):
        order, results = np.argsort([-len(text) for text in texts]), np.empty((len(texts), WIDTH))
        for start in range(0, len(texts), 32):
            batch = tokenizer.encode_batch_fast([texts[i] for i in order[start : start + 32]])
            ids, mask = np.array([(own.ids, own.attention_mask) for own in batch]).swapaxes(0, 1)
            results[order[start : start + 32]] = embed(ids, mask)
        return results

    return encode


def _onnx_runtime_in_pieces(folder):
    """A query gets a session with all threads, and each piece of a corpus one with a single one."""
    from dnnact import _core
    from dnnact.text._batching import Batcher
    from dnnact.text._tokens import Row

    few, tokenizer, sessions = _onnx_runtime(folder), _tokenizer(folder), []

    def run(rows):
        ids = np.array([row.input_ids for row in rows])
        return sessions[0](ids, np.ones_like(ids))

    def encode(texts):
        if len(texts) <= 2:
            return few(texts)
        if not sessions:
            sessions.append(_session(folder, threads=1))
        rows = [Row(own.ids, own.type_ids, 0) for own in tokenizer.encode_batch_fast(texts)]
        batcher = Batcher(run, _core.usable_threads(), WIDTH)
        return batcher.submit(rows, np.empty((len(rows), WIDTH), np.float32)).future.result()

    return encode


WAYS = {
    "sentence-transformers": _sentence_transformers,
    'With `precision="int8", compile=True`': _compiled,
    "ONNX Runtime in int8": _onnx_runtime,
    "ONNX Runtime in int8, with dnnact's batching": _onnx_runtime_in_pieces,
    "`Embedder` on a saved folder, in int8": _embedder,
}


def seconds_of(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(way, folder):
    encode = WAYS[way](folder)
    encode([QUERY])
    encode([QUERY, "and a shorter one"])
    print(flush=True)
    figures = {"Resident, MiB": resident() / 2**20}
    queries = [seconds_of(lambda: encode([QUERY])) for _ in range(150)]
    figures["A query, ms"] = 1e3 * statistics.median(queries)
    corpus, results = json.loads((folder / "corpus.json").read_text()), []
    encode(corpus[:40])
    figures["Corpus, texts/s"] = len(corpus) / seconds_of(lambda: results.append(encode(corpus)))
    figures["Peak, MiB"] = resident("VmHWM") / 2**20
    exact = np.load(folder / "exact.npy")
    figures["Error"] = float(np.linalg.norm(results[0] - exact) / np.linalg.norm(exact))
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
