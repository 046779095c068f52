"""Loads the original model with sentence-transformers, and reads its settings."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias, cast

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Normalize, Transformer
from sentence_transformers.util import load_file_path
from tokenizers import Tokenizer

from dnnact._errors import UnsupportedError, first_line
from dnnact.text._settings import LONGEST_LIMIT, Kind, Settings, Slot

Original: TypeAlias = SentenceTransformer | CrossEncoder

_KINDS: dict[str, Kind] = {"SentenceTransformer": "embedder", "CrossEncoder": "reranker"}
# Each changes how a text becomes tokens, in a way that we do not carry over.
_UNCARRIED = ("processing_kwargs", "query_length", "document_length", "query_expansion")


@contextlib.contextmanager
def _loading(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a damaged file raises its own library's
        if "trust_remote_code" in str(error):
            raise UnsupportedError(
                f"{source} needs code from its repository, which dnnact does not run"
            ) from None
        where = (
            "the model in" if os.path.isdir(source) else "a folder or a Hugging Face model named"
        )
        raise ValueError(f"cannot load {where} {source!r}: {first_line(error)}") from None


def _document(source: str, name: str) -> Any:
    """None if the model has no such file."""
    path = load_file_path(source, name)
    return json.loads(Path(path).read_bytes()) if path else None


def kind_of(source: str) -> Kind:
    """sentence-transformers would turn either kind into the other, with random weights."""
    with _loading(source):
        if _document(source, "modules.json") is not None:
            own = _document(source, "config_sentence_transformers.json") or {}
            name = str(own.get("model_type", "SentenceTransformer"))
        elif (config := _document(source, "config.json")) is not None:
            heads = config.get("architectures") or []
            scores = any(head.endswith("ForSequenceClassification") for head in heads)
            name = "CrossEncoder" if scores else "SentenceTransformer"
        else:
            raise FileNotFoundError("no config.json was found")
    if name not in _KINDS:
        raise UnsupportedError(f"{source} is a {name}, and neither an embedder nor a reranker")
    return _KINDS[name]


def load(source: str) -> Original:
    kind = SentenceTransformer if kind_of(source) == "embedder" else CrossEncoder
    # A config could otherwise name an attention kernel that is to be downloaded.
    keywords = {"dtype": torch.float32, "attn_implementation": None}
    with _loading(source):
        original = kind(source, device="cpu", trust_remote_code=False, model_kwargs=keywords)
    return original.eval()


def _refuse_uncarried(original: Original, name: str) -> None:
    first = original[0]
    if not isinstance(first, Transformer):
        found = [f"a {type(first).__name__} in the place of a Transformer"]
    else:
        found = [f"the setting {own}" for own in _UNCARRIED if getattr(first, own, None)]
        if "message" in first.modality_config:
            found.append("a chat template")
        if not hasattr(first.processor, "backend_tokenizer"):
            found.append(f"a {type(first.processor).__name__}, which is not built on tokenizers")
        elif first.processor.split_special_tokens:
            found.append("the setting split_special_tokens")
        if (first.max_seq_length or torch.inf) > LONGEST_LIMIT:
            found.append("no max_seq_length")
    if found:
        raise UnsupportedError(f"{name} cannot be exported: it has {' and '.join(found)}")


def _template(tokenizer: Tokenizer, kind: Kind) -> list[Slot]:
    encoding = tokenizer.encode("a", "a" if kind == "reranker" else None)
    slots, previous = [], None
    for token, type_id, text in zip(
        encoding.ids, encoding.type_ids, encoding.sequence_ids, strict=True
    ):
        if text is None or text != previous:
            slots.append(Slot(type_id, token if text is None else None))
        previous = text
    return slots


def describe_original(original: Original, name: str) -> tuple[Settings, Tokenizer]:
    _refuse_uncarried(original, name)
    transformer = cast(Transformer, original[0])
    tokenizer = Tokenizer.from_str(original.tokenizer.backend_tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if isinstance(original, CrossEncoder):
        kind: Kind = "reranker"
        dimension, is_normalized = original.num_labels, False
    else:
        kind = "embedder"
        dimension = len(cast(SentenceTransformer, original).encode("a", show_progress_bar=False))
        is_normalized = isinstance(original[-1], Normalize) and original.truncate_dim is None
    settings = Settings(
        kind=kind,
        name=os.path.basename(os.path.abspath(name)) if os.path.isdir(name) else name,
        dimension=dimension,
        hidden_size=transformer.get_embedding_dimension(),
        max_seq_length=original.tokenizer.model_max_length,
        truncation_side=original.tokenizer.truncation_side,
        template=_template(tokenizer, kind),
        prompts={name: prompt or "" for name, prompt in original.prompts.items()},
        default_prompt_name=original.default_prompt_name,
        is_normalized=is_normalized,
    )
    return settings, tokenizer
