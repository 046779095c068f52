"""Exports the original whole, so that its pooling and last layers are right by construction."""

import copy
import glob
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from torch import Tensor, nn

import dnnact.torch
from dnnact._cache.cache import Cache
from dnnact._errors import UnsupportedError
from dnnact._types import Precision
from dnnact.text._batching import Results
from dnnact.text._encoder import Encoder
from dnnact.text._export.original import Original, describe_original
from dnnact.text._tokens import Item
from dnnact.torch._roles import modules_named

# They show whether the tokens are the original's, whatever it does to spaces, capitals and scripts.
_PROBES = (
    "A cache keeps the plans that it has built.",
    "  Two spaces,\ta TAB and a line's end \n",
    "Übergrößen für 東京, Москва и القاهرة 🙂",
    "a",
    "Many words, and more than some models take. " * 60,
)
_PROBE_PROMPT = "Some prompt: "
_MOST_ERROR = 1e-3
_MOST_ERROR_UNDER_A_PRECISION = 0.5


def _leaves_out_prompt(module: nn.Module) -> bool:
    return getattr(module, "include_prompt", True) is False


class _Whole(nn.Module):
    """No text is padded, so it takes no attention mask. Its parameters are the fields of a Row."""

    def __init__(self, original: Original) -> None:
        super().__init__()
        self.original = original

    def forward(
        self,
        input_ids: Tensor,
        token_type_ids: Tensor | None = None,
        prompt_length: Tensor | None = None,
    ) -> Tensor:
        features: dict[str, Any] = {"input_ids": input_ids}
        if token_type_ids is not None:
            features["token_type_ids"] = token_type_ids
        for module in self.original:
            if prompt_length is not None and _leaves_out_prompt(module):
                # Pooling takes the prompt's length as an int, which tracing would make a constant.
                is_kept = torch.arange(input_ids.shape[1]) >= prompt_length[:, None]
                module = copy.copy(module)
                vars(module)["_exclude_prompt_from_mask"] = lambda mask, _, k=is_kept: mask * k
                features["prompt_length"] = 1
            features = module(features)
        if isinstance(self.original, CrossEncoder):
            logits = features["scores"].reshape(input_ids.shape[0], -1)
            return torch.cat([self.original.activation_fn(logits), logits], dim=1)
        embeddings: Tensor = features["sentence_embedding"][:, : self.original.truncate_dim]
        return embeddings


def as_items(original: Original, texts: Sequence[str]) -> list[Item]:
    """For a reranker, each text is paired with the next."""
    if isinstance(original, CrossEncoder):
        return list(zip(texts, [*texts[1:], texts[0]], strict=True))
    return list(texts)


def results_of(original: Original, items: Sequence[Item], prompt: str | None = None) -> Results:
    """In the form of an exported model's."""
    keywords: dict[str, Any] = {"prompt": prompt, "show_progress_bar": False}
    given: Any = list(items)
    if isinstance(original, CrossEncoder):
        logits = original.predict(given, activation_fn=nn.Identity(), **keywords)
        logits = logits.reshape(len(items), -1)
        return np.hstack([original.activation_fn(torch.from_numpy(logits)).numpy(), logits])
    embeddings: Results = cast(SentenceTransformer, original).encode(given, **keywords)
    return embeddings


def _example(original: Original) -> dict[str, Tensor]:
    features = original.preprocess(as_items(original, ["a", "a"]), prompt=_PROBES[0])
    example: dict[str, Tensor] = {
        name: features[name] for name in ("input_ids", "token_type_ids") if name in features
    }
    if any(map(_leaves_out_prompt, original)):
        example["prompt_length"] = torch.tensor([0, 1])
    return example


def _exact_names(whole: _Whole, exact: Sequence[str]) -> list[str]:
    """A layer goes by its name in the transformers model, or in the sentence-transformers one."""
    inner = whole.original[0].get_submodule("model")
    names = dict(whole.original.named_modules()) | dict(inner.named_modules())
    chosen = modules_named("export", names, exact)
    return [glob.escape(name) for name, module in whole.named_modules() if module in chosen]


def _check(encoder: Encoder, original: Original) -> None:
    items = as_items(original, _PROBES)
    for prompt in ("", _PROBE_PROMPT):
        rows = encoder.tokens.rows(items, encoder.options(prompt=prompt))
        for item, row in zip(items, rows, strict=True):
            expected = original.preprocess([item], prompt=prompt)["input_ids"][0]
            if row.input_ids.tolist() != expected.tolist():
                raise UnsupportedError(
                    f"{encoder.settings.name} cannot be exported: it prepares its texts in a way"
                    " that its tokenizer's file does not describe"
                )
    got = encoder.run_all(items, encoder.options(prompt=_PROBE_PROMPT), shows_bar=False)
    # One at a time, since a model with absolute positions is upset by padding on the left.
    expected = np.vstack([results_of(original, [item], _PROBE_PROMPT) for item in items])
    # Where a prompt fills the limit, pooling has nothing left.
    is_finite = np.isfinite(expected)
    error = np.linalg.norm(got[is_finite] - expected[is_finite])
    bound = _MOST_ERROR_UNDER_A_PRECISION if encoder.model.precision else _MOST_ERROR
    if not error <= bound * np.linalg.norm(expected[is_finite]):
        raise UnsupportedError(
            f"{encoder.settings.name} cannot be exported: the results differ from the original's"
        )


def export(
    original: Original, source: str, precision: Precision | None, exact: Sequence[str]
) -> Encoder:
    settings, tokenizer = describe_original(original, source)
    if not settings.special_tokens:
        # The original has a result for it only in a padded batch.
        empty = results_of(original, as_items(original, ["", "", "a"]), prompt="")[0]
        settings.result_without_tokens = empty.tolist() if np.isfinite(empty).all() else None
    whole = _Whole(original)
    model = dnnact.torch.export(
        whole, kwargs=_example(original), precision=precision, exact=_exact_names(whole, exact)
    )
    encoder = Encoder(settings, tokenizer, model)
    with Cache():
        _check(encoder, original)
    return encoder
