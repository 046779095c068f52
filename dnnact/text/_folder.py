"""A text model's folder, which docs/model-files.md describes."""

import json
import zlib
from pathlib import Path

import msgspec
from tokenizers import Tokenizer

from dnnact._files import write_atomically
from dnnact._model.file import checksum_of
from dnnact._model.model import Model, load
from dnnact.text._encoder import Encoder
from dnnact.text._settings import FORMAT, VERSION, Settings

SETTINGS, TOKENIZER, MODEL = "dnnact.json", "tokenizer.json", "model.safetensors"
_LARGEST = {SETTINGS: 16 << 20, TOKENIZER: 256 << 20}


def is_saved(folder: Path) -> bool:
    return (folder / SETTINGS).exists()


def check_destination(folder: Path) -> None:
    """A Hugging Face model has files of the same names, which must not be lost."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, and a text model is saved as a folder")
    for name in (TOKENIZER, MODEL):
        if (folder / name).exists() and not is_saved(folder):
            raise ValueError(f"{folder} has a {name} that is not dnnact's; choose another folder")


def _checksums(tokenizer: bytes, model: str | None) -> dict[str, str]:
    """They tie the three files together, of which a crash may have replaced only some."""
    return {TOKENIZER: f"{zlib.crc32(tokenizer):08x}", MODEL: model or ""}


def dump(encoder: Encoder) -> tuple[bytes, bytes]:
    """The settings and the tokenizer."""
    tokenizer = encoder.tokens.tokenizer.to_str().encode()
    document = {"format": FORMAT, "version": VERSION, **msgspec.to_builtins(encoder.settings)}
    document["checksums"] = _checksums(tokenizer, checksum_of(encoder.model._contents))
    return json.dumps(document, indent=2).encode() + b"\n", tokenizer


def save(encoder: Encoder, folder: Path) -> None:
    check_destination(folder)
    settings, tokenizer = dump(encoder)
    folder.mkdir(parents=True, exist_ok=True)
    # The settings mark the folder as ours, so a first save that fails can be repeated.
    if not is_saved(folder):
        write_atomically(folder / SETTINGS, [settings])
    encoder.model.save(folder / MODEL)
    write_atomically(folder / TOKENIZER, [tokenizer])
    write_atomically(folder / SETTINGS, [settings])


def _parse(stored: bytes) -> tuple[Settings, dict[str, str]]:
    try:
        document = json.loads(stored)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{SETTINGS} is not JSON: {error}") from None
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise ValueError(f"{SETTINGS} is not that of a dnnact text model")
    try:
        if (version := msgspec.convert(document.pop("version", None), int)) > VERSION:
            raise ValueError(f"it has format version {version}, which needs a newer dnnact")
        checksums = msgspec.convert(document.pop("checksums", None), dict[str, str])
        return msgspec.convert(document, Settings), checksums
    except msgspec.ValidationError as error:
        raise ValueError(f"{SETTINGS} is damaged: {error}") from None


def restore(stored_settings: bytes, stored_tokenizer: bytes, model: Model) -> Encoder:
    settings, checksums = _parse(stored_settings)
    for name, checksum in _checksums(stored_tokenizer, model._contents.checksum).items():
        if checksums.get(name) != checksum:
            raise ValueError(f"{name} is damaged, or belongs to another model")
    try:
        tokenizer = Tokenizer.from_buffer(stored_tokenizer)
    except ValueError as error:
        raise ValueError(f"this version of tokenizers cannot read {TOKENIZER}: {error}") from None
    return Encoder(settings, tokenizer, model)


def _read(folder: Path, name: str) -> bytes:
    if not (folder / name).is_file():
        raise ValueError(f"{name} is missing")
    if (folder / name).stat().st_size > _LARGEST[name]:
        raise ValueError(f"{name} is past the limit of {_LARGEST[name]} bytes")
    return (folder / name).read_bytes()


def open_folder(folder: Path) -> Encoder:
    try:
        settings = _read(folder, SETTINGS)
        _parse(settings)  # a newer version may have other files
        if not (folder / MODEL).exists():
            raise ValueError(f"{MODEL} is missing")
        return restore(settings, _read(folder, TOKENIZER), load(folder / MODEL))
    except ValueError as error:
        raise ValueError(f"cannot open the text model in {folder}: {error}") from None
