"""Embedders and rerankers against sentence-transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, LayerNorm, Normalize, Pooling

import dnnact
from dnnact.text import Embedder, Reranker
from tests.support.int8 import relative_error
from tests.support.pretrained import MINILM
from tests.support.text_folders import paragraphs
from tests.support.text_models import (
    AWKWARD,
    LIMIT,
    save_embedder,
    save_reranker,
    save_transformer,
    small_tokenizer,
)

MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
PROMPTS = {"query": "Query: ", "document": "doc "}
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def assert_each_close(got, expected, bound=2e-5):
    assert got.dtype == np.float32 and got.shape == expected.shape
    errors = np.linalg.norm(got - expected, axis=-1)
    assert (errors <= bound * np.linalg.norm(expected, axis=-1)).all(), errors


def assert_same_bits_anywhere(run, items):
    together = run(items)
    assert np.array_equal(np.concatenate([run([item]) for item in items]), together)
    for threads in (1, 5):
        dnnact.configure(num_threads=threads)
        assert np.array_equal(run(items[::-1] * 3), np.concatenate([together[::-1]] * 3))


def compare(source, texts=AWKWARD, keywords=({},)):
    ours, oracle = Embedder(source), SentenceTransformer(source, device="cpu")
    assert ours.max_seq_length == oracle.max_seq_length
    for own in keywords:
        assert_each_close(ours.encode(texts, **own), oracle.encode(texts, batch_size=4, **own))
    assert ours.encode("one text").shape == (ours.dimension,) == oracle.encode("one text").shape
    return ours


@pytest.mark.large
@pytest.mark.parametrize(
    "name",
    [
        MINILM,
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_real_embedders(name):
    compare(name, AWKWARD + paragraphs(4))


@pytest.mark.large
def test_modernbert_beyond_its_window():
    try:
        compare("answerdotai/ModernBERT-base", [*AWKWARD[:7], " ".join(paragraphs(4))])
    except ValueError as error:
        if "cannot load" not in str(error):
            raise
        pytest.skip("the model cannot be downloaded")


@pytest.mark.large
def test_the_real_reranker():
    ours, oracle = Reranker(RERANKER), CrossEncoder(RERANKER, device="cpu")
    pairs = [*zip(AWKWARD, AWKWARD[::-1], strict=True), (AWKWARD[9], AWKWARD[9] + " more")]
    np.testing.assert_allclose(ours.predict(pairs), oracle.predict(pairs), atol=1e-4)
    query, documents = "How is an exception raised?", paragraphs(8)
    got, expected = (own.rank(query, documents, top_k=3) for own in (ours, oracle))
    assert got == [pytest.approx(own, abs=1e-4) for own in expected]


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_mode_with_prompts_and_lower_casing(tmp_path, include_prompt):
    source = save_embedder(
        tmp_path,
        [Pooling(64, MODES, include_prompt=include_prompt)],
        first={"do_lower_case": True, "max_seq_length": 40},
        prompts=PROMPTS,
        default_prompt_name="document",
    )
    keywords = [{}, {"prompt_name": "query"}, {"prompt": ""}, {"normalize_embeddings": True}]
    ours = compare(source, keywords=[*keywords, {"prompt": "Own words ", "prompt_name": "query"}])
    assert np.array_equal(ours.encode("LOUD WORDS"), ours.encode("loud words"))
    assert (ours.prompts, ours.max_seq_length) == (PROMPTS, 40)
    with pytest.raises(ValueError, match=r"no prompt named 'qeury'.*did you mean 'query'"):
        ours.encode("a", prompt_name="qeury")


def test_qwen3_with_its_last_token_and_a_text_of_one_token(tmp_path):
    tokenizer = small_tokenizer("$A [SEP]", padding_side="left", truncation_side="left")
    layers = [Pooling(64, "lasttoken"), Normalize()]
    source = save_embedder(tmp_path, layers, "Qwen3Model", tokenizer, prompts=PROMPTS)
    texts = [*AWKWARD, "early words" + " " * 20_000]
    compare(source, texts, [{}, {"prompt_name": "query"}])


def test_gemma3_with_dense_layers_and_no_special_tokens(tmp_path):
    torch.manual_seed(0)
    layers = [Pooling(64), Dense(64, 96), LayerNorm(96), Dense(96, 48, bias=False), Normalize()]
    tokenizer = small_tokenizer(None)
    source = save_embedder(tmp_path, layers, "Gemma3TextModel", tokenizer, truncate_dim=20)
    # The oracle fails on a batch in which no text has a token.
    ours = compare(source, AWKWARD[:8], [{}, {"normalize_embeddings": True}])
    assert ours.dimension == 20


@pytest.mark.parametrize("exact", [[], ["encoder.layer.0.intermediate.*", "2.linear"]])
def test_int8_has_the_same_bits_in_any_company(tmp_path, exact):
    torch.manual_seed(0)
    layers = [Pooling(64, MODES), Dense(384, 64), Normalize()]
    source = save_embedder(tmp_path, layers, tokenizer=small_tokenizer(model_max_length=200))
    ours = Embedder(source, precision="int8", exact=exact)
    texts = [own[: 3 + 7 * i] for i, own in enumerate(paragraphs(40))] + AWKWARD
    assert (
        1e-4 < relative_error(ours.encode(texts), SentenceTransformer(source).encode(texts)) < 0.03
    )
    assert_same_bits_anywhere(ours.encode, texts + texts[:6] * 9)


@pytest.mark.parametrize(("labels", "limit"), [(1, LIMIT), (3, LIMIT + 1)])
def test_a_reranker_cuts_pairs_as_the_oracle_does(tmp_path, labels, limit):
    source = save_reranker(tmp_path, labels, model_max_length=limit)
    ours, oracle = Reranker(source), CrossEncoder(source, device="cpu")
    text = (" " * 16).join(" ".join(paragraphs(50)).split())
    lengths = (0, 3, 45, 62, 70, 85, 110, 2300, 2400)
    pairs = [(text[:first], text[50 : 50 + second]) for first in lengths for second in lengths]
    # The oracle's cutting takes quadratic time, so few pairs have two texts that are read in part.
    pairs += [(text[:9000], text[:9100]), (text[:9100], text[:9000]), (text[:2300], text[:12_000])]
    np.testing.assert_allclose(ours.predict(pairs), oracle.predict(pairs), atol=2e-5)
    assert ours.predict(pairs[3]).shape == oracle.predict(pairs[3]).shape
    got, expected = (own.predict(pairs[:9], prompt="Ask: ") for own in (ours, oracle))
    np.testing.assert_allclose(got, expected, atol=2e-5)
    if labels > 1:
        with pytest.raises(ValueError, match="has 3 labels; use predict"):
            ours.rank("a", ["b"])


def test_a_model_of_the_other_kind(tmp_path):
    with pytest.raises(ValueError, match="is a reranker; use Reranker"):
        Embedder(save_reranker(tmp_path / "scores"))
    with pytest.raises(ValueError, match="is an embedding model; use Embedder"):
        Reranker(save_transformer(tmp_path / "plain"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"first": {"processing_kwargs": {"text": {"max_length": 8}}}}, "processing_kwargs"),
        ({"first": {"query_length": 8}}, "query_length"),
        ({"chat_template": "{{ messages[0].content }}!"}, "a chat template"),
        ({"split_special_tokens": True}, "split_special_tokens"),
    ],
)
def test_a_setting_that_is_not_carried_over_is_an_error(tmp_path, settings, words):
    if "first" not in settings:
        settings = {"tokenizer": small_tokenizer(**settings)}
    with pytest.raises(dnnact.UnsupportedError, match=words):
        Embedder(save_embedder(tmp_path, [Pooling(64)], **settings))


def test_no_code_of_the_model_runs(tmp_path):
    folder = Path(save_embedder(tmp_path, [Pooling(64)]))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Own: pass")
    listed = json.loads((folder / "modules.json").read_text())
    listed[1]["type"] = "own.Own"
    (folder / "modules.json").write_text(json.dumps(listed))
    with pytest.raises(dnnact.UnsupportedError, match="needs code from its repository"):
        Embedder(folder)
    assert not (tmp_path / "ran").exists()


def test_sources_and_layers_that_do_not_exist(tmp_path):
    with pytest.raises(ValueError, match="there is no folder"):
        Embedder(tmp_path / "absent")
    with pytest.raises(ValueError, match=r"cannot load the model in .*config.json"):
        Embedder(tmp_path)
    with pytest.raises(ValueError, match="'encodre', which matches no module; did you mean"):
        Embedder(save_transformer(tmp_path), precision="int8", exact=["encodre"])
