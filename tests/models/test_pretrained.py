"""Real models of several kinds give eager PyTorch's answers, both ways."""

import copy

import pytest
import torch
import transformers
from torch import nn

import dnnact
import dnnact.torch as dt
from tests.support import pretrained
from tests.support.networks import operations

pytestmark = pytest.mark.large


def encoder_layer():
    return nn.TransformerEncoderLayer(32, 4, 64, activation="gelu").eval()


def decoding(**inputs):
    return lambda: (
        {name: make() for name, make in inputs.items()}
        | {"decoder_input_ids": pretrained.tokens(1, 5), "use_cache": False}
    )


MODELS = {
    "text encoder": (
        pretrained.minilm,
        lambda: {
            "input_ids": pretrained.tokens(2, 60),
            "attention_mask": torch.arange(60) < torch.tensor([[60], [9]]),
        },
    ),
    "encoder-decoder": (
        lambda: pretrained.load("google-t5/t5-small"),
        decoding(input_ids=lambda: pretrained.tokens(1, 20)),
    ),
    "vision transformer": (
        lambda: pretrained.load("facebook/dinov2-small"),
        lambda: {"pixel_values": torch.randn(1, 3, 140, 140)},
    ),
    "convolutional": (pretrained.resnet, lambda: {"pixel_values": torch.randn(1, 3, 96, 96)}),
    "speech": (
        lambda: pretrained.load("openai/whisper-tiny"),
        decoding(input_features=lambda: torch.randn(1, 80, 3000)),
    ),
    "encoder layer": (encoder_layer, lambda: {"src": torch.randn(7, 2, 32)}),
}


@pytest.mark.parametrize("kind", MODELS)
def test_answers(kind):
    torch.compiler.reset()
    torch.manual_seed(0)
    model, inputs = (make() for make in MODELS[kind])
    with torch.inference_mode():
        expected = model(**inputs)[0]
        ways = [
            lambda: torch.compile(model, backend="dnnact", options={"freeze": True}),
            lambda: dt.optimize(model),
            lambda: dt.optimize(model, freeze=True),
        ]
        for way in ways:
            dnnact.cache_clear()
            got = way()(**inputs)[0]
            torch.testing.assert_close(
                got, expected, atol=1e-4 * expected.abs().max().item(), rtol=0
            )
            assert got.stride() == expected.stride() and "linear" in operations()


@pytest.mark.parametrize("compiles", [False, True])
def test_generating_with_a_cache(compiles):
    torch.compiler.reset()
    plain = pretrained.load("distilbert/distilgpt2", transformers.AutoModelForCausalLM)
    model, prompt = copy.deepcopy(plain), pretrained.tokens(2, 6)
    if compiles:
        model.forward = torch.compile(model.forward, backend="dnnact")
    else:
        dt.optimize(model)
    options = {"max_new_tokens": 12, "do_sample": False, "pad_token_id": 0}
    assert torch.equal(model.generate(prompt, **options), plain.generate(prompt, **options))
    # Attention has an entry for each length of the keys.
    others = [entry for entry in dnnact.cache_entries() if entry.op != "attention"]
    assert ("linear:gelu" if compiles else "gelu") in operations() and len(others) < 20
