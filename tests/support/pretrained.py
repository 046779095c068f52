"""Real models, and inputs for them."""

from pathlib import Path

import torch
import transformers

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT = "google-bert/bert-base-uncased"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER = "openai/whisper-tiny"


def load(name, kind=transformers.AutoModel, dtype=torch.float32):
    return kind.from_pretrained(name, dtype=dtype).eval()


def minilm():
    return load(MINILM)


def resnet():
    return load("microsoft/resnet-50", transformers.AutoModelForImageClassification)


def mobilenet():
    """With random weights, and batch norms that have seen their images."""
    torch.manual_seed(0)
    model = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config())
    return calibrated(model, torch.randn(4, 3, 224, 224))


def efficientnet():
    """B0, with random weights."""
    torch.manual_seed(0)
    sizes = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
    model = transformers.EfficientNetForImageClassification(
        transformers.EfficientNetConfig(**sizes)
    )
    return calibrated(model, torch.randn(4, 3, 224, 224))


def convnext():
    """Tiny, with random weights."""
    torch.manual_seed(0)
    config = transformers.ConvNextConfig(layer_scale_init_value=0.1)
    return transformers.ConvNextForImageClassification(config).eval()


def calibrated(model, x):
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.ones_(module.weight)
    with torch.no_grad():
        model.train()(x)
    return model.eval()


def tokens(rows, length):
    return torch.randint(1000, 20_000, (rows, length), generator=torch.Generator().manual_seed(0))


def text_tokens(name, rows, length, text=None):
    """Consecutive pieces of real text: by default, this project's licence."""
    words = (text or (Path(__file__).parents[2] / "LICENSE").read_text()).split()
    pieces = [" ".join(words[i * (len(words) - length) // rows :][:length]) for i in range(rows)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return torch.tensor(tokenizer(pieces, truncation=True, max_length=length)["input_ids"])


def divergence(logits, exact):
    """The mean Kullback-Leibler divergence of the next token's distribution."""
    got, expected = (x.double().log_softmax(-1) for x in (logits, exact))
    return (expected.exp() * (expected - got)).sum(-1).mean().item()


# Each gives the model and a small batch.
MODELS = {
    "distilgpt2": lambda: (load("distilbert/distilgpt2"), tokens(1, 32)),
    "all-MiniLM-L6-v2": lambda: (minilm(), tokens(1, 32)),
    "resnet-50": lambda: (resnet(), torch.randn(1, 3, 224, 224)),
}
