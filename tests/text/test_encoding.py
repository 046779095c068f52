"""What `encode` takes, what it costs, and how its pieces are shared out."""

import concurrent.futures
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import dnnact
from dnnact.text import Embedder, Reranker
from dnnact.text._batching import PIECE_TOKENS, PIECE_VALUES, Batcher
from dnnact.text._tokens import Row
from tests.conftest import run_python
from tests.support.servers import eventually
from tests.support.text_folders import EMBEDDER, LIMIT, RERANKER, short_texts


@pytest.fixture(scope="module")
def embedder():
    return Embedder(EMBEDDER)


def test_any_column_of_texts(embedder):
    texts = short_texts(5)
    expected = embedder.encode(texts)
    for given in (tuple(texts), iter(texts), np.array(texts), pd.Series(texts, [9, 7, 5, 3, 1])):
        assert np.array_equal(embedder.encode(given), expected)
    assert embedder.encode([]).shape == (0, 64)
    assert Reranker(RERANKER).rank("a", []) == []


@pytest.mark.parametrize(
    ("texts", "error", "words"),
    [
        (["a", None], TypeError, r"texts\[1\] must be a str, got None"),
        ([["a", "b"]], TypeError, r"texts\[0\] must be a str"),
        (b"bytes", TypeError, "must be a list"),
        ({"a", "b"}, TypeError, "must be a list"),
        (pd.DataFrame({"text": ["a"]}), TypeError, "not a table"),
        (["a", "\ud800"], ValueError, "lone surrogate"),
    ],
)
def test_bad_texts(embedder, texts, error, words):
    with pytest.raises(error, match=words):
        embedder.encode(texts)


def test_bad_pairs():
    reranker = Reranker(RERANKER)
    with pytest.raises(ValueError, match=r"pairs\[1\] must be two texts, got 3"):
        reranker.predict([("a", "b"), ("a", "b", "c")])
    with pytest.raises(TypeError, match="documents must be a list"):
        reranker.rank("a", "one document")
    with pytest.raises(ValueError, match="top_k must be at least 0"):
        reranker.rank("a", ["b"], top_k=-1)


class Counting:
    """A tokenizer that counts the characters that it is given."""

    def __init__(self, model, monkeypatch):
        self.inner, self.characters = model._encoder.tokens.tokenizer, 0
        monkeypatch.setattr(model._encoder.tokens, "tokenizer", self)

    def encode_batch_fast(self, texts, **keywords):
        self.characters += sum(map(len, texts))
        return self.inner.encode_batch_fast(texts, **keywords)


def test_a_huge_text_is_read_only_as_far_as_the_limit(embedder, monkeypatch):
    huge, reranker = "several plain words " * 1_000_000, Reranker(RERANKER)
    expected = embedder.encode(huge[:1000])
    counts = [Counting(model, monkeypatch) for model in (embedder, reranker)]
    assert np.array_equal(embedder.encode(huge), expected)
    assert np.array_equal(embedder.encode("more", prompt=huge), expected)
    assert len(reranker.rank(huge, ["a short document"] * 500)) == 500
    assert max(own.characters for own in counts) < 100 * LIMIT


def test_no_token_is_padding_and_the_selected_cache_counts(embedder):
    texts = short_texts(60) * 2
    lengths = [len(embedder._encoder.tokens.tokenizer.encode(text)) for text in texts]
    with dnnact.Cache(10_000) as cache:
        embedder.encode(texts)
    attention = [own for own in cache.snapshot()["entries"] if "attention" in own["op"]]
    tokens = [own["calls"] * own["shapes"][0][0] * own["shapes"][0][2] for own in attention]
    assert sum(tokens) == sum(lengths)
    assert sum(own["calls"] for own in attention) < len(texts)
    assert dnnact.cache_info().misses == 0


def test_memory_does_not_grow_with_the_number_of_texts(embedder):
    def peak(count):
        texts = ["some words " * 6] * count
        tracemalloc.start()
        try:
            size = embedder.encode(texts, normalize_embeddings=True).nbytes
            return tracemalloc.get_traced_memory()[1] - size
        finally:
            tracemalloc.stop()

    dnnact.configure(num_threads=2)
    # Its copy of the list takes 8 bytes for each.
    assert peak(13_000) - peak(3000) < 10_000 * 30


def test_many_callers_get_their_own_bits(embedder):
    texts = short_texts(64)
    expected = embedder.encode(texts)
    with ThreadPoolExecutor(8) as pool:
        parts = pool.map(lambda i: embedder.encode(texts[i::8]), range(8))
        assert all(np.array_equal(own, expected[i::8]) for i, own in enumerate(parts))


@pytest.mark.parametrize("width", [64, 384, 768, 1024, 2560, 4096, 8192])
def test_a_sum_over_tokens_has_the_same_bits_in_any_piece(width):
    most = min(PIECE_TOKENS, PIECE_VALUES // width)
    values = np.random.default_rng(0).standard_normal((most, width), np.float32)
    for length in range(1, most // 2 + 1):
        for batch in (2, most // length):
            x = values[: batch * length].reshape(batch, length, width)
            alone = dnnact.sum_to_shape(x[-1:], (1, 1, width))
            assert np.array_equal(dnnact.sum_to_shape(x, (batch, 1, width))[-1:], alone)


@pytest.mark.resources
def test_a_bar_shows_on_a_terminal_alone_and_ctrl_c_ends_the_work():
    done = run_python(f"""
        import os, pty, signal, sys, termios, threading, dnnact.text
        model, texts = dnnact.text.Embedder({str(EMBEDDER)!r}), ["many words " * 30] * 2_000_000
        # A job that a shell starts in the background ignores the signal.
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def interrupted(wait):
            threading.Thread(target=lambda: (wait(), os.kill(os.getpid(), signal.SIGINT))).start()
            try:
                model.encode(texts)
            except KeyboardInterrupt:
                return True

        assert interrupted(lambda: threading.Event().wait(2))
        screen, terminal = pty.openpty()
        os.dup2(terminal, 2)

        def until_the_bar():
            while b"/2000000" not in os.read(screen, 1000):
                pass

        termios.tcsetwinsize(2, (24, 80)) if hasattr(termios, "tcsetwinsize") else None
        assert interrupted(until_the_bar)
        assert model.encode(["a", "b c"]).shape == (2, 64)
    """)
    assert done.stderr == ""


@pytest.mark.resources
def test_a_forked_child_encodes():
    run_python(f"""
        import multiprocessing, dnnact.text
        model, texts = dnnact.text.Embedder({str(EMBEDDER)!r}), ["word " * n for n in range(90)]
        expected = model.encode(texts)

        def is_same(_):
            return (model.encode(texts) == expected).all()

        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert all(pool.map(is_same, range(4)))
    """)


class Stepped:
    """A batcher with one thread, which runs no piece until it is let. A row's token names it."""

    def __init__(self):
        self.pieces, self.may_run = [], threading.Event()
        self.batcher = Batcher(self._run, threads=1, hidden_size=64)
        self.submit(0, 1, 1)
        eventually(lambda: self.pieces)

    def _run(self, rows):
        self.pieces.append([int(row.input_ids[0]) for row in rows])
        assert self.may_run.wait(60)
        if 13 in self.pieces[-1]:
            raise IndexError("unlucky")
        return np.float32([row.input_ids[:1] for row in rows])

    def submit(self, token, count, length):
        rows = [Row(np.full(length, token), np.zeros(length), 0)] * count
        return self.batcher.submit(rows, np.empty((count, 1), np.float32)).future


def test_short_jobs_share_a_piece_and_pass_a_long_one():
    own = Stepped()
    futures = [own.submit(1, 100, 10), own.submit(2, 1, 10), own.submit(3, 2, 10)]
    own.may_run.set()
    assert [set(future.result(60).flat) for future in futures] == [{1}, {2}, {3}]
    assert own.pieces[1:3] == [[2, 3, 3], [1] * 25]


def test_a_query_runs_beside_long_pieces_on_one_spare_thread():
    started, may_end = [], threading.Event()

    def run(rows):
        started.append(int(rows[0].input_ids[0]))
        assert started[-1] == 2 or may_end.wait(60)
        return np.zeros((len(rows), 1), np.float32)

    def submit(token, count, length):
        rows = [Row(np.full(length, token), np.zeros(length), 0)] * count
        return batcher.submit(rows, np.empty((count, 1), np.float32)).future

    batcher = Batcher(run, threads=2, hidden_size=64)
    futures = [submit(1, 5, 250)]
    eventually(lambda: started == [1, 1])
    submit(2, 1, 10).result(60)
    futures.append(submit(3, 1, 11))
    eventually(lambda: 3 in started)
    # The spare thread is taken now, and it has started no long piece.
    futures.append(submit(2, 1, 12))
    with pytest.raises(concurrent.futures.TimeoutError):
        futures[-1].result(0.2)
    assert started == [1, 1, 2, 3]
    may_end.set()
    assert [len(future.result(60)) for future in futures] == [5, 1, 1]


def test_a_long_job_is_not_starved():
    own = Stepped()
    futures = [own.submit(1, 3, 250)] + [own.submit(2, 1, 140 + i) for i in range(40)]
    own.may_run.set()
    [future.result(60) for future in futures]
    assert own.pieces[:14].count([1]) == 3


def test_a_cancelled_job_is_dropped_and_a_failure_stays_with_its_job():
    own = Stepped()
    gone, unlucky, other = (own.submit(token, 2, 10) for token in (1, 13, 2))
    gone.cancel()
    own.may_run.set()
    assert other.result(60).tolist() == [[2], [2]]
    assert isinstance(unlucky.exception(60), IndexError)
    assert own.pieces[1:] == [[13, 13, 2, 2], [13, 13], [2, 2]]
