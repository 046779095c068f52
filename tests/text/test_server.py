"""`dnnact serve` and `app`, with the protocols' real clients."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cohere
import httpx
import huggingface_hub
import numpy as np
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

import dnnact.text
from dnnact.text import Embedder, Reranker
from dnnact.text._server import service
from tests.conftest import needs_torch
from tests.support.servers import dnnact_serve, eventually, local_client
from tests.support.text_folders import EMBEDDER, LIMIT, RERANKER, short_texts

pytestmark = pytest.mark.resources
TEXTS = short_texts(40)
LONG = "word " * 300


@pytest.fixture(scope="module")
def embedder():
    return Embedder(EMBEDDER)


@pytest.fixture(scope="module")
def embedding():
    with dnnact_serve(EMBEDDER) as client:
        yield client


@pytest.fixture(scope="module")
def ranking():
    with dnnact_serve(RERANKER, "--truncate") as client:
        yield client


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(own.value for own in samples if labels.items() <= own.labels.items())


def tokens_of(model, *texts):
    return len(model._encoder.tokens.tokenizer.encode(*texts))


def test_openais_client(embedding, embedder):
    client = openai.OpenAI(base_url=f"{embedding.base_url}/v1", api_key="any", max_retries=0)
    expected = embedder.encode(TEXTS, normalize_embeddings=True)
    for keywords in ({}, {"encoding_format": "float", "user": "someone"}):  # first, base64
        answer = client.embeddings.create(input=TEXTS, model="another", **keywords)
        assert np.array_equal([own.embedding for own in answer.data], expected)
        assert [own.index for own in answer.data] == [*range(len(TEXTS))]
    assert answer.usage.prompt_tokens == sum(tokens_of(embedder, text) for text in TEXTS)
    assert [model.id for model in client.models.list()] == [answer.model] == ["model"]
    short = client.embeddings.create(input=TEXTS[3], model="", dimensions=8).data[0].embedding
    np.testing.assert_allclose(short, expected[3, :8] / np.linalg.norm(expected[3, :8]), atol=1e-6)
    lengths = f"text 1 has {tokens_of(embedder, LONG)} tokens.* at most {LIMIT}"
    for given, words in ((["a", LONG], lengths), ([[1, 2]], "token numbers"), ([5], "numbers")):
        with pytest.raises(openai.BadRequestError, match=words) as caught:
            client.embeddings.create(input=given, model="")
        assert caught.value.type == "invalid_request_error"
    cut = client.embeddings.create(input=LONG, model="", extra_body={"truncate": True})
    assert cut.usage.total_tokens == LIMIT


@pytest.mark.parametrize("path", ["", "/embed"])
def test_hugging_faces_client(embedding, embedder, path):
    embed = huggingface_hub.InferenceClient(f"{embedding.base_url}{path}").feature_extraction
    assert np.array_equal(embed(TEXTS), embedder.encode(TEXTS, normalize_embeddings=True))
    got = embed(LONG, normalize=False, prompt_name="query", truncate=True)
    assert np.array_equal(got, embedder.encode([LONG], prompt_name="query"))
    ends = [embed(text, truncate=True, truncation_direction="left") for text in (LONG, "x " + LONG)]
    assert np.array_equal(*ends)
    with pytest.raises(huggingface_hub.errors.HfHubHTTPError, match="no prompt named 'absent'"):
        embed("a", prompt_name="absent")


@pytest.mark.parametrize("kind", [cohere.Client, cohere.ClientV2])
def test_coheres_client(ranking, kind):
    client, documents = kind("any", base_url=str(ranking.base_url)), [*TEXTS, LONG]
    answer = client.rerank(model="any", query="a query", documents=documents, top_n=5)
    expected = Reranker(RERANKER).rank("a query", documents, 5)
    assert [own.index for own in answer.results] == [own["corpus_id"] for own in expected]
    scores = [own.relevance_score for own in answer.results]
    assert scores == pytest.approx([own["score"] for own in expected], abs=1e-6)
    with pytest.raises(cohere.BadRequestError, match="top_n"):
        client.rerank(model="any", query="a", documents=["b"], top_n=0)


def test_jinas_and_teis_reranking(ranking):
    reranker = Reranker(RERANKER)
    scores = reranker.predict([("q", "one"), ("q", "two")])
    best = int(scores.argmax())
    body = {"query": "q", "documents": [{"text": "one"}, "two"], "return_documents": True}
    answer = ranking.post("/v1/rerank", json=body).json()
    assert answer["results"][0]["document"] == {"text": ["one", "two"][best]}
    assert answer["usage"]["total_tokens"] == sum(
        tokens_of(reranker, "q", t) for t in ("one", "two")
    )
    body = {"query": "q", "texts": ["one", "two"], "raw_scores": True, "return_text": True}
    logit = pytest.approx(np.log(scores[best] / (1 - scores[best])), abs=1e-4)
    first = ranking.post("/rerank", json=body).json()[0]
    assert first == {"index": best, "score": logit, "text": ["one", "two"][best]}
    refused = ranking.post("/rerank", json={"query": "q", "texts": [LONG], "truncate": False})
    assert f"has {tokens_of(reranker, 'q', LONG)} tokens" in refused.json()["error"]
    assert (
        "it answers at /v1/rerank" in ranking.post("/embed", json={"inputs": "a"}).json()["error"]
    )


# A body with a place for the texts, and where the error's message lies.
ROUTES = {
    "/v1/embeddings": ('{"input": %s}', lambda error: error["error"]["message"]),
    "/embed": ('{"inputs": %s}', lambda error: error["error_type"] and error["error"]),
    "/v1/rerank": ('{"query": "q", "documents": %s}', lambda error: error["message"]),
    "/rerank": (
        '{"query": "q", "texts": %s}',
        lambda error: error["error_type"] and error["error"],
    ),
}
BAD_TEXTS = ["", "null", "[]", "7", '["a", 1]', '["a", null]', '["\\ud800"]', '["\\udc00a"]', "NaN"]
BAD_TEXTS += ["[" * 100_000, '[{"a":' * 100_000, json.dumps(["a"] * 2049), '["a"], "other": 1']
BAD_TEXTS += ['["a"], "truncate": "yes"', f"[{'9' * 100_000}]", '["a"], "dimensions": 65']
BAD_TEXTS += ['["a"], "\\ud800": 1', '["a"], "max_tokens_per_doc": 5']


@pytest.mark.parametrize("path", ROUTES)
def test_bad_requests_get_a_4xx_and_harm_no_other(embedding, ranking, path):
    client, (form, message_of) = ranking if "rank" in path else embedding, ROUTES[path]
    good = (form % json.dumps(TEXTS[:9])).encode()

    def results(body):
        answer = client.post(path, content=body).raise_for_status().json()
        return answer["results"] if path == "/v1/rerank" else answer

    expected = results(good)
    assert results(b"\xef\xbb\xbf" + good) == expected
    bodies = [(form % texts).encode() for texts in BAD_TEXTS]
    bodies += [b"", b"[]", b"{}", b"\xff\xfe", good[:-1], good.replace(b"0", b"\xed\xa0\x80")]
    with ThreadPoolExecutor(2) as pool:
        others = pool.map(results, [good] * len(bodies))
        for body in bodies:
            answer = client.post(path, content=body)
            assert answer.status_code == 400 and len(message_of(answer.json())) < 300, body[:60]
        assert all(own == expected for own in others)
    huge = b" " * (4 * 2**20 + 1)
    for content in (huge, iter([huge])):  # the second has no stated length
        answer = client.post(path, content=content)
        assert answer.status_code == 413 and "4194304" in message_of(answer.json())
    assert client.get(path).status_code == 405


def test_a_stated_length_is_refused_before_the_body_comes(embedding):
    with socket.create_connection(("127.0.0.1", embedding.base_url.port), 60) as connection:
        connection.sendall(b"POST /embed HTTP/1.1\r\nHost: x\r\nContent-Length: 5000000\r\n\r\n")
        assert b" 413 " in connection.recv(100)


def test_the_operators_routes(embedding, embedder):
    before = metric(embedding, "dnnact_tokens_total")
    embedding.post("/embed", json={"inputs": TEXTS[5]})
    assert metric(embedding, "dnnact_tokens_total") - before == tokens_of(embedder, TEXTS[5])
    answered = metric(embedding, "dnnact_requests_total", route="/embed", status="200")
    assert metric(embedding, "dnnact_request_seconds_count", route="/embed") == answered > 0
    assert "attention" in embedding.get("/dnnact", follow_redirects=True).text
    assert embedding.get("/health").status_code == 200


class Held:
    """An app in this process whose model waits until it is let run."""

    def __init__(self, monkeypatch):
        model, self.may_run, self.rows = Embedder(EMBEDDER), threading.Event(), 0
        run = model._encoder.run

        def held(rows):
            self.rows += len(rows)
            assert self.may_run.wait(60)
            return run(rows)

        monkeypatch.setattr(model._encoder, "run", held)
        transport = httpx.ASGITransport(dnnact.text.app(model))
        self.client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")

    def post(self, count):
        return asyncio.ensure_future(self.client.post("/embed", json={"inputs": ["a"] * count}))

    async def until_queued(self, count):
        while f"dnnact_queue_texts {count}.0" not in (await self.client.get("/metrics")).text:
            await asyncio.sleep(0.01)


def test_a_full_queue_refuses_at_once_and_keeps_room_for_a_query(monkeypatch):
    async def scenario():
        own = Held(monkeypatch)
        admitted = [own.post(2048) for _ in range(3)]
        await own.until_queued(3 * 2048)
        refused = await own.post(2048)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert refused.json()["error_type"] == "Overloaded"
        admitted.append(own.post(1))
        await own.until_queued(3 * 2048 + 1)
        own.may_run.set()
        assert [len(answer.json()) for answer in await asyncio.gather(*admitted)] == [2048] * 3 + [
            1
        ]
        await own.until_queued(0)

    asyncio.run(scenario())


def test_a_body_that_never_ends(monkeypatch):
    async def stalled():
        yield b"{"
        await asyncio.Event().wait()

    monkeypatch.setattr(service, "BODY_SECONDS", 0.01)
    answer = asyncio.run(Held(monkeypatch).client.post("/embed", content=stalled()))
    assert answer.status_code == 408


def send_bulk(client):
    """About a second's work. It gives the connection."""
    body = json.dumps({"inputs": [f"secret {LONG}"] * 2048, "truncate": True}).encode()
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), 120)
    head = f"POST /embed?secret HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def test_a_client_that_has_gone_costs_nothing_and_sigterm_lets_work_end():
    def calls():
        return sum(metric(client, f"dnnact_cache_{own}_total") for own in ("hits", "misses"))

    with dnnact_serve(EMBEDDER, stderr=subprocess.STDOUT) as client:
        send_bulk(client).close()
        eventually(lambda: metric(client, "dnnact_requests_total", status="499") == 1)
        assert metric(client, "dnnact_queue_texts") == 0
        dropped = calls()
        with send_bulk(client) as connection:
            assert b" 200 " in connection.recv(100)
        assert dropped < calls() / 4
        client.post("/embed", content=b'{"inputs": secret}')
        with send_bulk(client) as connection:
            ended, queued = "dnnact_requests_total", "dnnact_queue_requests"
            eventually(lambda: metric(client, ended) + metric(client, queued) == 4)
            client.process.send_signal(signal.SIGTERM)
            answer = connection.makefile("rb").read()
        assert len(json.loads(answer.partition(b"\r\n\r\n")[2])) == 2048
        assert client.process.wait(60) == 0
        assert client.process.stdout.read() == ""


def test_a_key_guards_all_but_health(monkeypatch, embedder):
    monkeypatch.setenv("DNNACT_API_KEY", "sesame\r")
    client = TestClient(Starlette(routes=[Mount("/own", dnnact.text.app(embedder))]))
    assert client.get("/own/health").status_code == 200
    for header in ("", "sesame", "Basic sesame", "Bearer sesam", "Bearer é", "bearer sesame"):
        headers = {"Authorization": header.encode()}
        paths = ("v1/models", "metrics", "dnnact/", "dnnact/cache.json")
        answers = [client.get(f"/own/{path}", headers=headers) for path in paths]
        answers.append(client.post("/own/embed", json={"inputs": "a"}, headers=headers))
        assert {own.status_code for own in answers} == {200 if header == "bearer sesame" else 401}
    monkeypatch.setenv("DNNACT_API_KEY", "")
    with pytest.raises(ValueError, match="DNNACT_API_KEY is empty"):
        dnnact.text.app(embedder)


def test_without_a_key_the_diagnostics_are_not_public(embedder):
    app = dnnact.text.app(embedder)
    for path in ("/metrics", "/dnnact/", "/dnnact/report"):
        assert TestClient(app).get(path).status_code == 403
        assert local_client(app).get(path, headers={"X-Forwarded-For": "x"}).status_code == 403
        assert local_client(app).get(path).status_code == 200
    assert TestClient(app).post("/embed", json={"inputs": "a"}).status_code == 200


@needs_torch
def test_an_original_model_is_exported_in_a_child(tmp_path):
    from sentence_transformers import SentenceTransformer

    from tests.support.text_models import save_transformer

    source, scratch = save_transformer(tmp_path / "plain"), tmp_path / "scratch"
    scratch.mkdir()
    with dnnact_serve(source, env=os.environ | {"TMPDIR": str(scratch)}) as client:
        got = client.post("/embed", json={"inputs": "a text", "normalize": False}).json()
        assert "libtorch" not in Path(f"/proc/{client.process.pid}/maps").read_text()
        assert not list(scratch.glob("dnnact-*"))
    np.testing.assert_allclose(got, SentenceTransformer(source).encode(["a text"]), atol=1e-5)


def test_what_keeps_the_server_from_starting(embedding):
    for arguments, words in (
        (["some/name", "--port", str(embedding.base_url.port)], "Address already in use"),
        ([EMBEDDER, "--port", "0", "--precision", "bfloat16"], "was saved in int8"),
        (["./absent"], "there is no folder"),
    ):
        command = [sys.executable, "-m", "dnnact", "serve", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 2 and words in done.stderr and "Traceback" not in done.stderr
