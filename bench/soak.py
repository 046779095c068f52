"""The example server under mixed traffic: `python -m bench.soak`.

It prints the workers' memory as it goes, and holds every answer against plain PyTorch's.
"""

import argparse
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from transformers import AutoTokenizer

from tests.support.pretrained import minilm
from tests.support.servers import EXAMPLE, serving

_WORDS = ("the", "quick", "fox", "reads", "naïve", "papers", "on", "caches", "!")
# Of one element of an embedding, whose length is 1.
_BOUNDS = {"float32": 1e-4, "bfloat16": 5e-3, "int8": 3e-2}


def _texts_and_embeddings(count: int) -> dict[str, np.ndarray]:
    model, draw, found = minilm(), random.Random(0), {}
    tokenizer = AutoTokenizer.from_pretrained(model.name_or_path)
    for _ in range(count):
        text = " ".join(draw.choices(_WORDS, k=int(300 ** draw.random())))
        with torch.inference_mode():
            tokens = tokenizer(text, truncation=True, max_length=256, return_tensors="pt")
            mean = model(**tokens).last_hidden_state[0].mean(0)
        found[text] = (mean / mean.norm()).numpy()
    return found


def _workers_mebibytes(parent: int) -> list[int]:
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    texts = [Path(f"/proc/{pid}/status").read_text() for pid in children]
    return [int(re.findall(r"VmRSS:\s*(\d+)", text)[0]) >> 10 for text in texts]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--precision", choices=_BOUNDS, default="float32")
    parser.add_argument("--compile", action="store_true")
    options, expected = parser.parse_args(), _texts_and_embeddings(300)
    settings = {
        "EMBEDDING_PRECISION": options.precision,
        "EMBEDDING_COMPILE": f"{options.compile:d}",
    }

    def errors_until(end: float) -> list[float]:
        errors = []
        while time.monotonic() < end:
            texts = random.sample(list(expected), random.randint(1, 8))
            answer = client.post("/embed", json={"texts": texts}).json()["embeddings"]
            errors.append(np.abs(np.array(answer) - [expected[text] for text in texts]).max())
            assert errors[-1] < _BOUNDS[options.precision], texts
        return errors

    with serving(EXAMPLE, **settings) as client, ThreadPoolExecutor(4) as pool:
        print(f"{client.get('/dnnact/').url}\n")
        print(
            "| Minute | Requests | Largest difference | Each worker, MiB |\n" + "| --: " * 4 + "|"
        )
        for minute in range(1, options.minutes + 1):
            errors = np.concatenate([*pool.map(errors_until, [time.monotonic() + 60] * 4)])
            memory = ", ".join(map(str, _workers_mebibytes(client.process.pid)))
            print(f"| {minute} | {len(errors)} | {errors.max():.0e} | {memory} |", flush=True)
        print(f"\n{client.get('/dnnact/report').text}")


if __name__ == "__main__":
    main()
