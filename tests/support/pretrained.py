"""Real models, and inputs for them."""

import torch
import transformers


def load(name, kind=transformers.AutoModel, dtype=torch.float32):
    return kind.from_pretrained(name, dtype=dtype).eval()


def minilm():
    return load("sentence-transformers/all-MiniLM-L6-v2")


def resnet():
    return load("microsoft/resnet-50", transformers.AutoModelForImageClassification)


def tokens(rows, length):
    return torch.randint(1000, 20_000, (rows, length), generator=torch.Generator().manual_seed(0))


# Each gives the model and a small batch.
MODELS = {
    "distilgpt2": lambda: (load("distilbert/distilgpt2"), tokens(1, 32)),
    "all-MiniLM-L6-v2": lambda: (minilm(), tokens(1, 32)),
    "resnet-50": lambda: (resnet(), torch.randn(1, 3, 224, 224)),
}
