"""The errors of real checkpoints under `optimize`: `python -m bench.checkpoints`."""

import argparse
import copy
import importlib.metadata
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sklearn.datasets import load_sample_images
from tqdm import tqdm

import dnnact.torch
from bench.__main__ import machine
from bench.report import table
from dnnact._cli.texts import SAMPLES
from dnnact.torch._compare.difference import difference
from tests.support.pretrained import MINILM, SMOL, load, text_tokens
from tests.support.text_folders import paragraphs

_LEGEND = """\
Each cell has int8's figure, and then bfloat16's, against eager PyTorch in float32. The error is the
relative L2 error of the results, and the worst cosine that of any one of them. The agreement is the
share of cases in which the choice is still the same.

The embedders and the reranker get paragraphs of Python's manual. The other text models get twelve
pieces of 128 tokens: six of the Apache License, five of that manual, and one of plain sentences.
ViT gets crops of scikit-learn's two sample photographs."""


class Case(NamedTuple):
    model: torch.nn.Module
    # From a model to its results, and from those to its choices.
    run: Callable
    choose: Callable
    results: str
    choices: str


def _largest(rows):
    return rows.argmax(-1)


def _tokens(name: str):
    texts = [(6, None), (5, " ".join(paragraphs(200))), (1, " ".join(SAMPLES))]
    return torch.cat([text_tokens(name, rows, 128, text) for rows, text in texts])


def _embedder(name: str) -> Case:
    def nearest(vectors):
        vectors = torch.nn.functional.normalize(vectors)
        return (vectors @ vectors.T).fill_diagonal_(-1).argmax(1)

    def run(model):
        return model.encode(paragraphs(100), batch_size=8, convert_to_tensor=True)

    return Case(SentenceTransformer(name), run, nearest, "Embeddings", "nearest of 100 texts")


def _reranker(name: str) -> Case:
    texts = paragraphs(40)
    queries = [" ".join(text.split()[3:9]) for text in texts]
    pairs = [(query, texts[(i + 1 + j) % 40]) for i, query in enumerate(queries) for j in range(5)]

    def run(model):
        return model.predict(pairs, batch_size=8, convert_to_tensor=True).view(40, 5)

    return Case(CrossEncoder(name), run, _largest, "Scores", "best of 5 texts, for 40 queries")


def _tagger(name: str) -> Case:
    model, x = load(name, transformers.AutoModelForTokenClassification), _tokens(name)
    return Case(model, lambda m: m(x).logits, _largest, "Logits", "label of each token")


def _encoder(name: str) -> Case:
    model, x = load(name, transformers.AutoModelForMaskedLM), _tokens(name)
    x[:, 3::7] = transformers.AutoTokenizer.from_pretrained(name).mask_token_id

    def words(states):
        return model.decoder(model.head(states[:, 3::7])).argmax(-1)

    return Case(model, lambda m: m.base_model(x)[0], words, "Hidden states", "masked word")


def _classifier(name: str) -> Case:
    photographs = torch.from_numpy(np.stack(load_sample_images().images)).permute(0, 3, 1, 2)
    corners = [(top, left) for top in (0, 100, 200) for left in (0, 140, 280, 410)]
    x = torch.cat([photographs[..., i : i + 224, j : j + 224] for i, j in corners]) / 127.5 - 1
    model = load(name, transformers.AutoModelForImageClassification)
    return Case(model, lambda m: m(x).logits, _largest, "Logits", "class of 24 images")


def _language_model(name: str) -> Case:
    x = _tokens(name)
    if transformers.AutoConfig.from_pretrained(name).is_encoder_decoder:
        model = load(name, transformers.AutoModelForSeq2SeqLM)
        inputs = {"input_ids": x[:, :64], "labels": x[:, 64:].contiguous()}
    else:
        model, inputs = load(name, transformers.AutoModelForCausalLM), {"input_ids": x}
    return Case(model, lambda m: m(**inputs).logits, _largest, "Logits", "next token")


_CHECKPOINTS = {
    MINILM: _embedder,
    "sentence-transformers/all-mpnet-base-v2": _embedder,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": _embedder,
    "cross-encoder/ms-marco-MiniLM-L6-v2": _reranker,
    "dslim/bert-base-NER": _tagger,
    "answerdotai/ModernBERT-base": _encoder,
    "google/vit-base-patch16-224": _classifier,
    "openai-community/gpt2": _language_model,
    "distilbert/distilgpt2": _language_model,
    "EleutherAI/pythia-160m": _language_model,
    SMOL: _language_model,
    "google/flan-t5-small": _language_model,
}


@torch.no_grad()
def _row(name: str) -> list[str]:
    case = _CHECKPOINTS[name](name)
    exact, cells = case.run(case.model), []
    vocabularies = [exact.shape[-1]] if _CHECKPOINTS[name] is _language_model else []
    for precision in ("int8", "bfloat16"):
        model = dnnact.torch.optimize(copy.deepcopy(case.model), precision=precision)
        got = case.run(model)
        assert any(precision in kind.precisions for kind in dnnact.torch.summary(model).kinds)
        found = difference([got], [exact], vocabularies)
        agreement = (case.choose(got) == case.choose(exact)).double().mean()
        divergence = "-" if found.divergence is None else f"{found.divergence:.2g}"
        cells.append(
            [f"{found.error:.2%}", f"{found.worst_cosine:.4f}", divergence, f"{agreement:.1%}"]
        )
    error, cosine, divergence, agreement = (" / ".join(own) for own in zip(*cells, strict=True))
    return [
        name,
        case.results,
        error,
        cosine,
        divergence.replace("- / -", ""),
        case.choices,
        agreement,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.checkpoints", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build/bench/checkpoints.md"))
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    header = [
        "Checkpoint",
        "Results",
        "Error",
        "Worst cosine",
        "KL divergence",
        "Choice",
        "Agreement",
    ]
    rows = table(header, list(map(_row, tqdm(_CHECKPOINTS, disable=None))))
    command = shlex.join(["python", "-m", "bench.checkpoints", *sys.argv[1:]])
    versions = ", ".join(f"{n} {importlib.metadata.version(n)}" for n in ("torch", "transformers"))
    parts = [
        "# Errors of real checkpoints",
        f"`{command}` on {machine()}, with {versions}.",
        _LEGEND,
        rows,
    ]
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text("\n\n".join(parts) + "\n")
    print(rows)


if __name__ == "__main__":
    main()
