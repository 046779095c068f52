"""Embedding, as a user meets it: `python -m bench.embedding`. docs/benchmarks.md has more."""

import argparse
import http.client
import importlib.metadata
import itertools
import json
import random
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import trange

from bench.__main__ import machine
from bench.embedders import MINILM, QUERY, WAYS, seconds_of
from bench.report import table
from dnnact.text import Embedder
from tests.support.servers import dnnact_serve
from tests.support.text_folders import paragraphs

_PREPARE = """
import json, pathlib, shutil, sys
import huggingface_hub, numpy, sentence_transformers, dnnact.text
name, folder = sys.argv[1], pathlib.Path(sys.argv[2])
dnnact.text.Embedder(name, precision="int8").save(folder / "int8")
corpus = json.loads((folder / "corpus.json").read_text())
numpy.save(folder / "exact.npy", sentence_transformers.SentenceTransformer(name).encode(corpus))
onnx = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
shutil.copy(onnx, folder)
"""
_LIBRARIES = ("torch", "sentence-transformers", "onnxruntime", "tokenizers", "uvicorn")
_BULK_TEXTS, _BULK_CLIENTS = 32, 2


def _in_new_process(way: str, folder: Path) -> dict:
    command, start = [sys.executable, "-m", "bench.embedders", way, folder], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        return {"First answers, s": time.perf_counter() - start} | json.loads(process.stdout.read())


def _poster(port: int):
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def post(texts) -> None:
        body = json.dumps({"input": texts, "encoding_format": "base64"}).encode()
        connection.request("POST", "/v1/embeddings", body)
        answer = connection.getresponse()
        assert len(json.loads(answer.read())["data"]) == len(texts)

    return post


def _served(port: int, embedder: Embedder, corpus: list[str]) -> dict:
    def median_ms(work) -> float:
        return 1e3 * statistics.median(seconds_of(work) for _ in range(200))

    requests = [corpus[i : i + _BULK_TEXTS] for i in range(0, len(corpus), _BULK_TEXTS)]
    post, done = _poster(port), threading.Event()

    def send(bodies) -> None:
        own = _poster(port)
        for texts in itertools.takewhile(lambda _: not done.is_set(), bodies):
            own(texts)

    found = {"A query by `encode`, ms": median_ms(lambda: embedder.encode(QUERY))}
    spent = time.process_time()
    found["A query by HTTP, ms"] = median_ms(lambda: post([QUERY]))
    found["The client's CPU time in it, ms"] = (time.process_time() - spent) / 200 * 1e3
    found["The corpus by `encode`, texts/s"] = len(corpus) / seconds_of(
        lambda: embedder.encode(corpus)
    )
    with ThreadPoolExecutor(_BULK_CLIENTS) as pool:
        shares, spent = [iter(requests)] * _BULK_CLIENTS, time.process_time()
        seconds = seconds_of(lambda: list(pool.map(send, shares)))
        found["The corpus in requests of 32, texts/s"] = len(corpus) / seconds
        found["The clients' share of one core, %"] = 100 * (time.process_time() - spent) / seconds
        bulk, waits = pool.map(send, [itertools.cycle(requests)] * _BULK_CLIENTS), []
        try:
            for _ in range(200):
                time.sleep(random.uniform(0, 0.02))
                waits.append(1e3 * seconds_of(lambda: post([QUERY])))
        finally:
            done.set()
        list(bulk)
    found["A query beside such requests, median, ms"] = statistics.median(waits)
    found["The same, 99th percentile, ms"] = float(np.percentile(waits, 99))
    return found


def _installed_mebibytes() -> dict[str, float]:
    """Of dnnact and all that its `text` extra brings, as they lie in this environment."""
    from packaging.requirements import Requirement

    seen, waiting = set(), [("dnnact", ""), ("dnnact", "text")]
    while waiting:
        name, extra = waiting.pop()
        seen.add((re.sub("[-_.]+", "-", name.lower()), extra))
        for own in map(Requirement, importlib.metadata.requires(name) or []):
            if own.marker is None or own.marker.evaluate({"extra": extra}):
                key = re.sub("[-_.]+", "-", own.name.lower())
                waiting += [(key, more) for more in ("", *own.extras) if (key, more) not in seen]
    return {
        name: sum(file.size or 0 for file in importlib.metadata.files(name)) / 2**20
        for name in {name for name, _ in seen}
    }


def _cell(values: list[float]) -> str:
    """The median, and the range if that is wider than a fifth of it."""
    middle = statistics.median(values)

    def shown(value: float) -> str:
        return f"{value:,.0f}" if middle >= 100 else f"{value:.3g}"

    is_wide = max(values) - min(values) > middle / 5
    return shown(middle) + (f" ({shown(min(values))} to {shown(max(values))})" if is_wide else "")


def _page(ways: dict[str, list[dict]], served: list[dict], tokens: int) -> str:
    columns = list(next(iter(ways.values()))[0])
    rows = [[way, *(_cell([own[c] for own in ways[way]]) for c in columns)] for way in ways]
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in _LIBRARIES)
    sizes = _installed_mebibytes()
    largest = ", ".join(f"{n} {sizes[n]:.0f}" for n in sorted(sizes, key=sizes.get)[:-5:-1])
    parts = [
        "# Embedding with MiniLM",
        f"`{shlex.join(['python', '-m', 'bench.embedding', *sys.argv[1:]])}` on {machine()}."
        f" Versions: {versions}.",
        f"Each figure is the median of {len(served)} rounds, with their range if that is wider than"
        f" a fifth of it. The corpus has {tokens:,} tokens.",
        table(["Way", *columns], rows),
        "## `dnnact serve`",
        table(["Figure", ""], [[name, _cell([own[name] for own in served])] for name in served[0]]),
        "## Size",
        f"dnnact with its `text` extra, and so without PyTorch, installs {sum(sizes.values()):.0f}"
        f" MiB of files before Python compiles them. The largest packages are, in MiB: {largest}.",
    ]
    return "\n\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.embedding", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--filter", default="", help="a regular expression for the ways' names")
    parser.add_argument("--output", type=Path, default=Path("build/bench/embedding.md"))
    options, corpus, served = parser.parse_args(), paragraphs(600), []
    ways = {way: [] for way in WAYS if re.search(options.filter, way)}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "corpus.json").write_text(json.dumps(corpus))
        subprocess.run([sys.executable, "-c", _PREPARE, MINILM, folder], check=True)
        embedder = Embedder(folder / "int8")
        tokens = embedder._encoder.tokens.rows(corpus, embedder._encoder.options())
        with dnnact_serve(folder / "int8", "--truncate") as client:
            for _ in trange(options.rounds, disable=None):
                for way in random.sample(list(ways), len(ways)):
                    ways[way].append(_in_new_process(way, folder))
                served.append(_served(client.base_url.port, embedder, corpus))
    page = _page(ways, served, sum(len(row.input_ids) for row in tokens))
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(page)
    print(page)


if __name__ == "__main__":
    main()
