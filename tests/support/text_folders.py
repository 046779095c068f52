"""Two small saved text models in int8, and texts. Nothing here needs PyTorch."""

import pydoc_data.topics
from pathlib import Path

FOLDERS = Path(__file__).parents[1] / "data" / "text-folders" / "version-1"
EMBEDDER, RERANKER = FOLDERS / "embedder", FOLDERS / "reranker"
LIMIT = 128
TEXTS = ["", "a cache of plans", "Größe und 東京", "many more words than fit " * 40]
PAIRS = list(zip(TEXTS, TEXTS[::-1], strict=True))


def paragraphs(count):
    """Of Python's manual, which the standard library holds."""
    text = "\n\n".join(pydoc_data.topics.topics.values())
    found = dict.fromkeys(" ".join(own.split()) for own in text.split("\n\n"))
    return [own for own in found if len(own) > 80 and own[0].isalpha()][:count]


def short_texts(count):
    """All different, and within the small models' limit."""
    return [f"{i} {own[: i * 7 % 90]}" for i, own in enumerate(paragraphs(count))]
