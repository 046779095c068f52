"""`Embedder` and `Reranker`."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, TypedDict, TypeVar

import numpy as np

from dnnact._errors import describe, import_extra
from dnnact._forks import fork_lock
from dnnact._interop.packed import check_precision
from dnnact._model.model import Model
from dnnact._settings import checked_count
from dnnact._types import Precision
from dnnact.text import _folder
from dnnact.text._batching import Results
from dnnact.text._encoder import Encoder, normalize
from dnnact.text._settings import Kind

_Self = TypeVar("_Self", bound="TextModel")
_CLASS_NAMES = {"embedder": "Embedder", "reranker": "Reranker"}


class Ranked(TypedDict):
    corpus_id: int
    score: float


def locate(caller: str, source: object) -> str:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"{caller}: source must be a model's name or folder, got {describe(source)}"
        )
    found = os.path.expanduser(os.fsdecode(source))
    found = found if os.path.exists(found) else found.strip()
    if os.path.isfile(found):
        raise ValueError(f"{caller}: {found} is a file; give the model's folder")
    # Hugging Face would take these for names.
    is_path = isinstance(source, os.PathLike) or found.startswith(("/", ".")) or not found
    if is_path and not os.path.isdir(found):
        raise ValueError(f"{caller}: there is no folder {describe(found)}")
    return found


def import_exporting(source: str) -> ModuleType:
    try:
        with fork_lock:
            return import_extra("dnnact.text._export", "export")
    except ImportError as missing:
        raise ImportError(
            f"{source} is no folder from `dnnact export`, and exporting it needs PyTorch and"
            " sentence-transformers: install dnnact's 'export' extra"
        ) from missing.__cause__


def _listed(caller: str, name: str, given: object) -> list[Any]:
    if isinstance(given, str | bytes | Mapping | Set) or not isinstance(given, Iterable):
        raise TypeError(f"{caller}: {name} must be a list, got {describe(given)}")
    if getattr(given, "columns", None) is not None:  # a table would give its columns' names
        raise TypeError(f"{caller}: {name} must be a list or one column, and not a table")
    return list(given)


def _texts(caller: str, name: str, given: object) -> list[str]:
    texts = _listed(caller, name, given)
    for position, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"{caller}: {name}[{position}] must be a str, got {describe(text)}")
    return texts


class TextModel:
    _kind: ClassVar[Kind]
    _encoder: Encoder

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        precision: Precision | None = None,
        exact: Iterable[str] = (),
    ) -> None:
        """Open a saved folder, or else export a sentence-transformers or transformers model.

        Args:
            source: A folder that `save` or `dnnact export` wrote, or a model's name or folder.
            precision: Export the weights as "bfloat16" or "int8". A saved folder keeps its own.
            exact: The names of modules, or fnmatch patterns, that keep their own precision.
        """
        caller = _CLASS_NAMES[self._kind]
        check_precision(caller, precision)
        exact, source = _texts(caller, "exact", exact), locate(caller, source)
        if _folder.is_saved(Path(source)):
            self._encoder = open_saved(caller, Path(source), precision, exact)
            self._check_kind(self._encoder.settings.kind, source)
        else:
            exporting = import_exporting(source)
            self._check_kind(exporting.kind_of(source), source)
            self._encoder = exporting.export(exporting.load(source), source, precision, exact)

    def _check_kind(self, kind: Kind, source: str) -> None:
        if kind != self._kind:
            what = "a reranker" if kind == "reranker" else "an embedding model"
            raise ValueError(
                f"{_CLASS_NAMES[self._kind]}: {source} is {what}; use {_CLASS_NAMES[kind]}"
            )

    @classmethod
    def _around(cls: type[_Self], encoder: Encoder) -> _Self:
        model = cls.__new__(cls)
        model._encoder = encoder
        return model

    @property
    def max_seq_length(self) -> int:
        """The most tokens that the model sees of a text or a pair. The rest is cut off."""
        return self._encoder.settings.max_seq_length

    @property
    def precision(self) -> Precision | None:
        """The one that it was exported with."""
        return self._encoder.model.precision

    @property
    def prompts(self) -> dict[str, str]:
        """The model's own prompts, by name."""
        return dict(self._encoder.settings.prompts)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that opens without PyTorch."""
        if not isinstance(folder, str | os.PathLike) or not folder:
            raise TypeError(f"save: folder must be a path, got {describe(folder)}")
        _folder.save(self._encoder, Path(folder).expanduser())

    def __copy__(self: _Self) -> _Self:
        return self

    def __deepcopy__(self: _Self, _memo: object) -> _Self:
        return self

    def __getstate__(self) -> tuple[bytes, bytes, Model]:
        return *_folder.dump(self._encoder), self._encoder.model

    def __setstate__(self, state: tuple[bytes, bytes, Model]) -> None:
        self._encoder = _folder.restore(*state)

    def __repr__(self) -> str:
        return (
            f"<dnnact.text.{_CLASS_NAMES[self._kind]} {self._encoder.settings.name!r},"
            f" max_seq_length={self.max_seq_length}, precision={self.precision!r}>"
        )


def open_saved(
    caller: str, folder: Path, precision: Precision | None, exact: Sequence[str]
) -> Encoder:
    encoder = _folder.open_folder(folder)
    saved = encoder.model.precision
    if exact or precision not in (None, saved):
        wanted = "other exact layers" if exact else precision
        raise ValueError(
            f"{caller}: {folder} was saved in {saved or 'float32'}, which it keeps;"
            f" for {wanted}, export the original model again"
        )
    return encoder


class Embedder(TextModel):
    """Turns texts into vectors, as `SentenceTransformer` does. Many threads may use it at once."""

    _kind = "embedder"

    @property
    def dimension(self) -> int:
        """The length of each vector."""
        return self._encoder.settings.dimension

    def encode(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        normalize_embeddings: bool = False,
        show_progress_bar: bool | None = None,
    ) -> Results:
        """A float32 row for each text, or one vector for one text.

        Args:
            texts: Each is cut off at `max_seq_length` tokens.
            prompt_name: Put this one of the model's `prompts` before each text.
            prompt: Put this before each text, instead.
            normalize_embeddings: Scale each vector to the length 1.
            show_progress_bar: By default, work that takes over a second shows one on a terminal.
        """
        listed = [texts] if isinstance(texts, str) else _texts("encode", "texts", texts)
        options = self._encoder.options(prompt_name, prompt)
        embeddings = self._encoder.run_all(listed, options, show_progress_bar)
        if normalize_embeddings and not self._encoder.settings.is_normalized:
            normalize(embeddings)
        return embeddings[0] if isinstance(texts, str) else embeddings


class Reranker(TextModel):
    """Scores pairs of texts, as `CrossEncoder` does. Many threads may use it at once."""

    _kind = "reranker"

    @property
    def num_labels(self) -> int:
        """How many scores a pair gets."""
        return self._encoder.settings.dimension

    def predict(
        self,
        pairs: Iterable[Sequence[str]] | Sequence[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        show_progress_bar: bool | None = None,
    ) -> Results:
        """A float32 score for each pair, or a row of them if the model has several labels.

        One pair may be given alone. The keywords are those of `Embedder.encode`.
        """
        listed = _listed("predict", "pairs", pairs)
        is_single = bool(listed) and isinstance(listed[0], str)
        items = []
        for position, pair in enumerate([listed] if is_single else listed):
            name = "pairs" if is_single else f"pairs[{position}]"
            texts = _texts("predict", name, pair)
            if len(texts) != 2:
                raise ValueError(f"predict: {name} must be two texts, got {len(texts)}")
            items.append((texts[0], texts[1]))
        options = self._encoder.options(prompt_name, prompt)
        results = self._encoder.run_all(items, options, show_progress_bar)
        scores = np.array(results[:, 0] if self.num_labels == 1 else results[:, : self.num_labels])
        return scores[0] if is_single else scores

    def rank(
        self,
        query: str,
        documents: Iterable[str],
        top_k: int | None = None,
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        show_progress_bar: bool | None = None,
    ) -> list[Ranked]:
        """The `corpus_id` and the `score` of the best `top_k` documents, or of all, best first."""
        if self.num_labels != 1:
            raise ValueError(f"rank: the model has {self.num_labels} labels; use predict")
        if not isinstance(query, str):
            raise TypeError(f"rank: query must be a str, got {describe(query)}")
        count = None if top_k is None else checked_count(top_k, "rank: top_k")
        scores = self.predict(
            [(query, document) for document in _texts("rank", "documents", documents)],
            prompt_name=prompt_name,
            prompt=prompt,
            show_progress_bar=show_progress_bar,
        )
        order = np.argsort(-scores, kind="stable")[:count]
        return [Ranked(corpus_id=int(i), score=float(scores[i])) for i in order]


def model_around(encoder: Encoder) -> Embedder | Reranker:
    return (Embedder if encoder.settings.kind == "embedder" else Reranker)._around(encoder)
