"""The requests, answers and errors of the protocols that the server speaks.

A field that a protocol has and we cannot honour is refused, like any unknown one.
"""

import base64
import uuid
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeAlias

import msgspec
import numpy as np

from dnnact.text._batching import Results
from dnnact.text._encoder import normalize
from dnnact.text._settings import Kind, Settings
from dnnact.text._tokens import Item

MOST_TEXTS = 2048
_Count: TypeAlias = Annotated[int, msgspec.Meta(ge=1)]
_Side: TypeAlias = Literal["left", "right", "Left", "Right"]
# It gets a status and a message.
ErrorForm: TypeAlias = Callable[[int, str], object]


def openai_error(status: int, message: str) -> object:
    kind = {429: "rate_limit_error", 500: "server_error"}.get(status, "invalid_request_error")
    code = "invalid_api_key" if status == 401 else None
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def cohere_error(_status: int, message: str) -> object:
    """Cohere's clients read `message`, and Jina's `detail`."""
    return {"message": message, "detail": message}


def tei_error(status: int, message: str) -> object:
    kind = {429: "Overloaded", 500: "Backend"}.get(status, "Validation")
    return {"error": message, "error_type": kind}


class Outcome(NamedTuple):
    settings: Settings
    results: Results
    tokens: int


class Call(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A request's body. These fields go with every route."""

    kind: ClassVar[Kind]
    error_form: ClassVar[ErrorForm]

    model: str | None = None
    truncate: bool | None = None
    truncation_direction: _Side | None = None
    prompt_name: str | None = None

    def items(self, settings: Settings) -> Sequence[Item]:
        """Raises a ValueError for a request that this model cannot answer."""
        raise NotImplementedError

    def answer(self, outcome: Outcome) -> object:
        raise NotImplementedError


def _counted(name: str, texts: list[Any]) -> list[Any]:
    if not 1 <= len(texts) <= MOST_TEXTS:
        raise ValueError(f"{name} must have 1 to {MOST_TEXTS} texts, got {len(texts)}")
    return texts


class _Embed(Call, kw_only=True):
    kind = "embedder"

    dimensions: _Count | None = None

    def _items(self, name: str, given: str | list[Any], settings: Settings) -> Sequence[Item]:
        if (self.dimensions or 0) > settings.dimension:
            raise ValueError(f"dimensions must be at most the model's {settings.dimension}")
        texts = [given] if isinstance(given, str) else given
        if texts and not isinstance(texts[0], str):
            raise ValueError(
                f"{name} must be text: lists of token numbers would be another tokenizer's."
                " In LangChain, set check_embedding_ctx_length=False"
            )
        if not all(isinstance(text, str) for text in _counted(name, texts)):
            raise ValueError(f"{name} must be a text or a list of texts")
        return texts

    def _vectors(self, outcome: Outcome, normalizes: bool) -> Results:
        vectors = outcome.results[:, : self.dimensions]
        is_whole = vectors.shape == outcome.results.shape
        if normalizes and not (is_whole and outcome.settings.is_normalized):
            normalize(vectors)
        return vectors


def _numbers(vector: Results) -> msgspec.Raw:
    """A row at a time, so that a large answer does not hold the GIL for long."""
    return msgspec.Raw(msgspec.json.encode(vector.tolist()))


def _base64(vector: Results) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


class OpenAIEmbed(_Embed, kw_only=True):
    error_form = openai_error

    input: str | list[str | int | list[int]]
    encoding_format: Literal["float", "base64"] | None = None
    user: str | None = None

    def items(self, settings: Settings) -> Sequence[Item]:
        return self._items("input", self.input, settings)

    def answer(self, outcome: Outcome) -> object:
        encode = _base64 if self.encoding_format == "base64" else _numbers
        data = [
            {"object": "embedding", "index": index, "embedding": encode(vector)}
            for index, vector in enumerate(self._vectors(outcome, normalizes=True))
        ]
        usage = {"prompt_tokens": outcome.tokens, "total_tokens": outcome.tokens}
        return {"object": "list", "data": data, "model": outcome.settings.name, "usage": usage}


class TeiEmbed(_Embed, kw_only=True):
    error_form = tei_error

    inputs: str | list[str | int | list[int]]
    normalize: bool | None = None
    encoding_format: Literal["float"] | None = None

    def items(self, settings: Settings) -> Sequence[Item]:
        return self._items("inputs", self.inputs, settings)

    def answer(self, outcome: Outcome) -> object:
        return list(map(_numbers, self._vectors(outcome, self.normalize is not False)))


class _Rerank(Call, kw_only=True):
    kind = "reranker"

    query: str

    def _items(self, name: str, texts: list[str], settings: Settings) -> Sequence[Item]:
        if settings.dimension != 1:
            raise ValueError(f"the model has {settings.dimension} labels, so it gives no ranking")
        return [(self.query, text) for text in _counted(name, texts)]


def _ranking(outcome: Outcome, is_raw: bool = False) -> list[tuple[int, float]]:
    """Each document's position and score, best first. The score is the logit's sigmoid."""
    logits = outcome.results[:, 1].astype(np.float64)
    scores = logits if is_raw else np.exp(-np.logaddexp(0, -logits))
    return [(int(i), float(scores[i])) for i in np.argsort(-logits, kind="stable")]


class _Document(msgspec.Struct):
    """Cohere ranks by this field alone, unless `rank_fields` names others."""

    text: str


class CohereRerank(_Rerank, kw_only=True):
    error_form = cohere_error

    documents: list[str | _Document]
    top_n: _Count | None = None
    return_documents: bool | None = None
    rank_fields: tuple[Literal["text"]] | None = None
    max_chunks_per_doc: None = None
    max_tokens_per_doc: None = None

    def _texts(self) -> list[str]:
        return [own if isinstance(own, str) else own.text for own in self.documents]

    def items(self, settings: Settings) -> Sequence[Item]:
        _counted("documents", self.documents)
        return self._items("documents", self._texts(), settings)

    def answer(self, outcome: Outcome) -> object:
        texts, results = self._texts(), []
        for index, score in _ranking(outcome)[: self.top_n]:
            result: dict[str, object] = {"index": index, "relevance_score": score}
            if self.return_documents:
                result["document"] = {"text": texts[index]}
            results.append(result)
        return {
            "id": str(uuid.uuid4()),
            "model": outcome.settings.name,
            "results": results,
            "usage": {"total_tokens": outcome.tokens},
            "meta": {"tokens": {"input_tokens": outcome.tokens}},
        }


class TeiRerank(_Rerank, kw_only=True):
    error_form = tei_error

    texts: list[str]
    raw_scores: bool | None = None
    return_text: bool | None = None

    def items(self, settings: Settings) -> Sequence[Item]:
        return self._items("texts", self.texts, settings)

    def answer(self, outcome: Outcome) -> object:
        results = []
        for index, score in _ranking(outcome, bool(self.raw_scores)):
            result: dict[str, object] = {"index": index, "score": score}
            if self.return_text:
                result["text"] = self.texts[index]
            results.append(result)
        return results


CALLS: dict[str, type[Call]] = {
    "/v1/embeddings": OpenAIEmbed,
    "/embed": TeiEmbed,
    "/v1/rerank": CohereRerank,
    "/v2/rerank": CohereRerank,
    "/rerank": TeiRerank,
}
