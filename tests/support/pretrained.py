"""Real models, each with a small batch and a large one."""

import torch
import transformers


def _text(name: str, large: tuple[int, int]):
    torch.manual_seed(0)
    shapes = ((1, 32), large)
    batches = {
        f"{rows} x {tokens} tokens": torch.randint(1000, 20_000, (rows, tokens))
        for rows, tokens in shapes
    }
    return transformers.AutoModel.from_pretrained(name).eval(), batches


def _images(name: str):
    torch.manual_seed(0)
    batches = {f"{count} x 224 x 224": torch.randn(count, 3, 224, 224) for count in (1, 16)}
    return transformers.AutoModelForImageClassification.from_pretrained(name).eval(), batches


MODELS = {
    "distilgpt2": lambda: _text("distilbert/distilgpt2", (8, 256)),
    "all-MiniLM-L6-v2": lambda: _text("sentence-transformers/all-MiniLM-L6-v2", (32, 128)),
    "resnet-50": lambda: _images("microsoft/resnet-50"),
}
