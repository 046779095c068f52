"""`dnnact compare`: loads a transformers model, and makes up a request for it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from dnnact._errors import first_line, import_extra

_TEXT = (
    "A library keeps each plan that it has built, so that the next call with the same shapes can"
    " start at once. Most models repeat a few shapes many times, and a small cache holds them all. "
)
_PROMPT_TOKENS, _TEXT_TOKENS, _NEW_TOKENS = 32, 128, 16
# Every loader is told so, or it would ask whether to run a repository's code.
_NO_CODE = {"trust_remote_code": False}
_Request = tuple[str, Callable[[Any], Any]]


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
        found = tokenizer(_TEXT * 8, truncation=True, max_length=count)["input_ids"]
    except Exception:
        found = []
    is_text = len(found) == count and len(set(found)) > count // 8
    return torch.tensor([found]) if is_text else torch.randint(config.vocab_size, (1, count))


def _generating(what: str, x: Any) -> _Request:
    """Its result is the logits of the first new token, since later ones depend on each choice."""
    lengths = {"min_new_tokens": _NEW_TOKENS, "max_new_tokens": _NEW_TOKENS}
    settings = {
        "do_sample": False,
        "num_beams": 1,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    return f"{_NEW_TOKENS} new tokens after {what}", lambda m: m.generate(x, **lengths, **settings)[
        "logits"
    ][0]


def _request(torch: Any, transformers: Any, source: str, model: Any) -> _Request:
    config, name = model.config, model.main_input_name
    if name == "input_ids" and model.can_generate():
        x = _tokens(torch, transformers, source, model, _PROMPT_TOKENS)
        return _generating(f"a prompt of {x.shape[1]}", x)
    if name == "input_ids":
        x = _tokens(torch, transformers, source, model, _TEXT_TOKENS)
        what = f"one text of {x.shape[1]} tokens"
    elif name == "input_features" and config.model_type == "whisper":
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
    more = (
        {"decoder_input_ids": torch.zeros(1, 4).long()}
        if model.config.is_encoder_decoder and name != "pixel_values"
        else {}
    )
    return what, lambda m: m(x, **more)[0]


def comparison_of(source: str, compile: bool) -> str:
    torch, transformers = (import_extra(name, "compare") for name in ("torch", "transformers"))
    compare = import_extra("dnnact.torch", "compare").compare
    source = str(Path(source).expanduser()) if source.startswith("~") else source.strip()
    transformers.logging.set_verbosity_error()
    model = _load(transformers, source)
    torch.manual_seed(0)
    what, run = _request(torch, transformers, source, model)
    comparison = compare(model, run, compile=compile)
    if comparison.fastest is None:
        reason = first_line(comparison.rows[0].failure)
        raise ValueError(f"{type(model).__name__} does not run on {what}: {reason}")
    return f"{type(model).__name__} in float32, on {what}\n\n{comparison}"
