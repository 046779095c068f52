"""`dnnact compare`: loads a transformers model, and prepares a request for it."""

import os
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from dnnact._cache.words import printable
from dnnact._cli.texts import SAMPLES, read_texts
from dnnact._errors import first_line, import_extra
from dnnact._model.model import Model

_PROMPT_TOKENS, _TEXT_TOKENS, _NEW_TOKENS = 32, 128, 16
# Every loader is told so, or it would ask whether to run a repository's code.
_NO_CODE = {"trust_remote_code": False}
# Of the user's texts. Each way runs all of these, and the search for sensitive layers many times.
_MOST_TOKENS = 2048


class _Request(NamedTuple):
    what: str
    timed: Callable[[Any], Any]
    scored: Callable[[Any], Any] | None = None
    example: dict[str, Any] | None = None


def _load(transformers: Any, source: str) -> Any:
    is_folder = Path(source).is_dir()
    if is_folder and not Path(source, "config.json").is_file():
        raise ValueError(f"the folder {source} holds no model: it has no config.json")
    if Path(source).is_file():
        raise ValueError(f"{source} is a file; give the folder that holds the model's config.json")
    try:
        config = transformers.AutoConfig.from_pretrained(source, **_NO_CODE)
        name = [*(config.architectures or []), ""][0]
        kind = getattr(transformers, name, None)
        # Of a masked language model, people run the encoder.
        is_whole = isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
        if not is_whole or name.endswith(("MaskedLM", "PreTraining")):
            kind = transformers.MODEL_MAPPING[type(config)]
        # A config could otherwise name a kernel that is to be downloaded.
        attention = "sdpa" if kind._supports_sdpa else "eager"  # type: ignore[union-attr]
        return kind.from_pretrained(source, attn_implementation=attention, **_NO_CODE).float()  # type: ignore[union-attr]
    except Exception as error:  # a damaged file raises its own library's
        if "trust_remote_code" in str(error):
            raise ValueError(
                f"{source} needs code from its repository, which compare does not run"
            ) from None
        where = "the model in" if is_folder else "a folder or a Hugging Face model named"
        raise ValueError(f"cannot load {where} {source!r}: {first_line(error)}") from None


def _tokens(torch: Any, transformers: Any, source: str, model: Any, count: int) -> Any:
    """Of real text, if the model comes with a tokenizer."""
    config = model.config.get_text_config()
    count = min(count, getattr(config, "max_position_embeddings", 1024) // 2)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **_NO_CODE)
        found = tokenizer(" ".join(SAMPLES * 2), truncation=True, max_length=count)["input_ids"]
    except Exception:
        found = []
    is_text = len(found) == count and len(set(found)) > count // 8
    return torch.tensor([found]) if is_text else torch.randint(config.vocab_size, (1, count))


def _users_tokens(
    torch: Any, transformers: Any, source: str, model: Any, file: str
) -> tuple[list[Any], str]:
    """Those of as many texts as fit, drawn from the whole file, and how to say which."""
    texts = read_texts(file)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **_NO_CODE)
    except Exception as error:
        raise ValueError(f"--texts needs the model's tokenizer: {first_line(error)}") from None
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", _MOST_TOKENS)
    limit, found, count = min(tokenizer.model_max_length, positions, _MOST_TOKENS // 4), [], 0
    for text in random.Random(0).sample(texts, min(len(texts), _MOST_TOKENS)):
        if count >= _MOST_TOKENS:
            break
        if ids := tokenizer(text[: 100 * limit], truncation=True, max_length=limit)["input_ids"]:
            found.append(torch.tensor([ids]))
            count += len(ids)
    if not found:
        raise ValueError(f"the model's tokenizer finds no token in {file}")
    share = f"{len(found)} of the" if len(found) < len(texts) else "the"
    return found, f"{share} {len(texts)} texts of {file}"


def _first_result(model: Any, inputs: dict[str, Any]) -> Any:
    if isinstance(model, Model):
        inputs = {spec.name: inputs[spec.name] for spec in model.inputs}
    return next(iter(model(**inputs).values()))


def _generating(what: str, x: Any) -> _Request:
    """Its result is the logits of the first new token, since later ones depend on each choice."""
    settings = {
        "min_new_tokens": _NEW_TOKENS,
        "max_new_tokens": _NEW_TOKENS,
        "do_sample": False,
        "num_beams": 1,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    what = f"{_NEW_TOKENS} new tokens after {what}"
    return _Request(what, lambda m: m.generate(x, **settings)["logits"][0])


def _calling(what: str, calls: list[dict[str, Any]]) -> _Request:
    """The longest call is the one that is timed. An exported model takes only its tensors."""
    longest = max(calls, key=lambda inputs: next(iter(inputs.values())).numel())
    return _Request(
        what,
        lambda m: _first_result(m, longest),
        lambda m: [_first_result(m, inputs) for inputs in calls],
        longest,
    )


def _text_request(
    torch: Any, transformers: Any, source: str, model: Any, file: str | None
) -> _Request:
    if file is None:
        rows = [_tokens(torch, transformers, source, model, _TEXT_TOKENS)]
        texts = f"one text of {rows[0].shape[1]} tokens"
    else:
        rows, texts = _users_tokens(torch, transformers, source, model, file)
    calls = [{"input_ids": x} for x in rows]
    if model.config.is_encoder_decoder:
        start = torch.tensor([[getattr(model.config, "decoder_start_token_id", None) or 0]])
        for inputs, x in zip(calls, rows, strict=True):
            inputs["decoder_input_ids"] = torch.cat([start, x[:, :-1]], 1)
    if getattr(model.config, "use_cache", False):
        calls = [inputs | {"use_cache": False} for inputs in calls]
    longest = max(rows, key=lambda x: x.shape[1])
    if not model.can_generate():
        timed = f", timed on the longest, of {longest.shape[1]} tokens" if len(rows) > 1 else ""
        return _calling(texts + timed, calls)
    prompt = longest[:, :_PROMPT_TOKENS]
    generating = _generating(f"a prompt of {prompt.shape[1]}", prompt)
    what = f"{generating.what}, with the errors of each next token of {texts}"
    return _Request(what, generating.timed, _calling(texts, calls).scored)


def _request(torch: Any, transformers: Any, source: str, model: Any, file: str | None) -> _Request:
    config, name = model.config, model.main_input_name
    if name == "input_ids":
        return _text_request(torch, transformers, source, model, file)
    if file is not None:
        raise ValueError(f"{type(model).__name__} takes no text, so --texts does not apply")
    if name == "input_features" and config.model_type == "whisper":
        x = torch.randn(1, config.num_mel_bins, 2 * config.max_source_positions)
        what = "one window of noise"
    elif name == "input_values":
        x, what = torch.randn(1, 48_000), "48,000 samples of noise"
    elif name == "pixel_values":
        config = getattr(config, "encoder", config)
        size = getattr(config, "image_size", 224)
        height, width = (size, size) if isinstance(size, int) else size
        x = torch.randn(1, getattr(config, "num_channels", 3), height, width)
        what = f"one image of {height}x{width} of noise"
    else:
        raise ValueError(
            f"compare has no sample input for {type(model).__name__}; give it one in Python,"
            " with dnnact.torch.compare(model, run)"
        )
    if model.can_generate():
        return _generating(what, x)
    inputs = {name: x}
    if model.config.is_encoder_decoder and name != "pixel_values":
        inputs["decoder_input_ids"] = torch.zeros(1, 4).long()
    return _calling(what, [inputs])


def comparison_of(source: str, compile: bool, file: str | None) -> str:
    # PyTorch's profiler would announce itself.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    torch, transformers = (import_extra(name, "compare") for name in ("torch", "transformers"))
    comparing = import_extra("dnnact.torch._compare.compare", "compare")
    source = str(Path(source).expanduser()) if source.startswith("~") else source.strip()
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    model = _load(transformers, source)
    torch.manual_seed(0)
    what, *task = _request(torch, transformers, source, model, file)
    comparison = comparing.run_comparison(model, comparing.Task(*task), compile)
    if comparison.fastest is None:
        reason = first_line(comparison.rows[0].failure)
        raise ValueError(f"{type(model).__name__} does not run on {what}: {reason}")
    return f"{type(model).__name__} in float32, on {printable(what)}\n\n{comparison}"
