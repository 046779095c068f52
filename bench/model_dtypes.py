"""The rows of `bench.models` that hold every way against eager PyTorch in the same dtype."""

import contextlib
import functools

import torch

from bench.model_timing import take_turns, ways_of
from tests.support import pretrained
from tests.support.int8 import relative_error

_IMAGE = 1, 3, 224, 224
_MODELS = {
    "ResNet-50": (pretrained.resnet, _IMAGE),
    "MobileNetV2": (pretrained.mobilenet, _IMAGE),
    "EfficientNet-B0": (pretrained.efficientnet, _IMAGE),
    "ConvNeXt-T": (pretrained.convnext, _IMAGE),
    "DINOv2-small": (lambda: pretrained.load("facebook/dinov2-small"), _IMAGE),
    "Whisper-tiny's encoder": (lambda: pretrained.load(pretrained.WHISPER).encoder, (1, 80, 3000)),
    "wav2vec2, 1 s": (lambda: pretrained.load("facebook/wav2vec2-base-960h"), (1, 16_000)),
    "MiniLM, 1x128 tokens": (pretrained.minilm, None),
}
_WAYS = ("optimize", "freeze", "bfloat16", "int8", "freeze+compile", "int8+compile")


def _measure(name: str, mode: str, options) -> dict:
    torch.compiler.reset()
    make, shape = _MODELS[name]
    model, x = make(), torch.randn(shape) if shape else pretrained.tokens(1, 128)
    with torch.no_grad():
        # The error of a classifier's two logits is chance, so it is taken over many images.
        inputs = [x, *(torch.randn(shape) for _ in range(15 * (model(x)[0].numel() == 2)))]
        exact = torch.cat([model(x)[0] for x in inputs])
    if mode == "bfloat16":
        model, inputs = model.bfloat16(), [x.bfloat16() if shape else x for x in inputs]
    ways = ways_of(model, *_WAYS)
    calls = {name: lambda m=m: m(inputs[0])[0] for name, m in ways.items()}
    casting = torch.autocast("cpu") if mode == "autocast" else contextlib.nullcontext()
    with torch.inference_mode(), casting:
        errors = {
            name: relative_error(torch.cat([way(x)[0] for x in inputs]).float(), exact)
            for name, way in ways.items()
        }
        assert errors["freeze+compile"] < 1e-3 + 2 * errors["eager"], errors
        # Without bfloat16 products, one call of eager PyTorch in it can take many seconds.
        rounds = options.rounds if mode == "float32" else max(options.rounds // 3, 1)
        return {"seconds": take_turns(calls, rounds), "errors": errors}


def rows(options):
    """The group, the name, and a function that measures."""
    for mode in ("float32", "bfloat16", "autocast"):
        for name in _MODELS:
            yield "dtypes", f"{name}, {mode}", functools.partial(_measure, name, mode, options)
