"""`dnnact export`: saves a text model, and says how far it is from the original."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dnnact._cache.words import size
from dnnact._cli.texts import SAMPLES, read_texts
from dnnact._errors import import_extra
from dnnact._types import Precision

_TEXTS_AT_ONCE = 32


def export_folder(
    source: str, folder: str, precision: Precision | None, exact: Sequence[str], file: str | None
) -> str:
    import_extra("dnnact.text", "text")
    from dnnact.text import _folder
    from dnnact.text._models import import_exporting, locate

    source, destination = locate("export", source), Path(folder).expanduser()
    if _folder.is_saved(Path(source)):
        raise ValueError(f"{source} is exported already; give the original model's name or folder")
    _folder.check_destination(destination)
    texts = SAMPLES if file is None else read_texts(file)
    import_exporting(source)
    import transformers
    from tqdm import tqdm

    from dnnact.text._export import conversion, load

    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    original = load(source)
    encoder = conversion.export(original, source, precision, exact)
    try:
        _folder.save(encoder, destination)
    except OSError as error:
        raise ValueError(f"cannot write {folder}: {error.strerror}") from None

    items = conversion.as_items(original, texts)
    got = encoder.run_all(items, encoder.options(), shows_bar=None)
    starts = tqdm(range(0, len(items), _TEXTS_AT_ONCE), "The original", disable=None, delay=1)
    parts = [conversion.results_of(original, items[i : i + _TEXTS_AT_ONCE]) for i in starts]
    settings = encoder.settings
    got, expected = got[:, -settings.dimension :], np.vstack(parts)[:, -settings.dimension :]
    relative = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    if settings.kind == "embedder":
        norms = np.linalg.norm(got, axis=1) * np.linalg.norm(expected, axis=1)
        worst = f"the worst cosine is {np.min((got * expected).sum(1) / norms):.4f}"
    else:
        worst = f"the largest difference of a logit is {np.abs(got - expected).max():.2g}"
    names = (_folder.SETTINGS, _folder.TOKENIZER, _folder.MODEL)
    stored = size(sum((destination / name).stat().st_size for name in names))
    sample = "sample texts" if file is None else f"texts of {file}"
    return (
        f"Wrote the {settings.kind} to {folder}: {stored} in {precision or 'float32'}.\n"
        f"On {len(texts)} {sample}, its relative error against the original is {relative:.2g},"
        f" and {worst}."
    )
