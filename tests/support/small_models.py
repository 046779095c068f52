"""Small transformers models with random weights, and requests for them."""

import pytest
import torch
import transformers

# Its attention stays with PyTorch unless it is compiled, and its own code breaks graphs.
IS_TRANSFORMERS_4 = transformers.__version__ < "5"
needs_transformers_5 = pytest.mark.skipif(IS_TRANSFORMERS_4, reason="transformers is older than 5")

_SIZES = {"hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 96}
_TEXT = {"vocab_size": 100, **_SIZES}
_DECODER = {**_TEXT, "num_key_value_heads": 2, "pad_token_id": 0, "initializer_range": 0.2}
_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}


def _whisper(layers):
    halves = {
        f"{half}_{name}": size
        for half in ("encoder", "decoder")
        for name, size in (("layers", layers), ("attention_heads", 4), ("ffn_dim", 96))
    }
    quiet = {"suppress_tokens": None, "begin_suppress_tokens": None, "init_std": 0.2}
    sizes = {"vocab_size": 100, "d_model": 64, "num_mel_bins": 8, "max_source_positions": 20}
    return sizes | halves | quiet | _IDS


# The class, and its configuration for a number of layers.
_KINDS = {
    "bert": ("BertModel", lambda n: _TEXT | {"num_hidden_layers": n}),
    "vit": ("ViTModel", lambda n: _SIZES | {"num_hidden_layers": n, "image_size": 48}),
    "llama": ("LlamaForCausalLM", lambda n: _DECODER | {"num_hidden_layers": n}),
    "qwen": ("Qwen3ForCausalLM", lambda n: _DECODER | {"num_hidden_layers": n, "head_dim": 16}),
    "mistral": (
        "MistralForCausalLM",
        lambda n: _DECODER | {"num_hidden_layers": n, "sliding_window": 4},
    ),
    "gpt2": (
        "GPT2LMHeadModel",
        lambda n: {"vocab_size": 100, "n_embd": 64, "n_head": 4, "n_layer": n} | _IDS,
    ),
    "t5": (
        "T5ForConditionalGeneration",
        lambda n: (
            {
                "vocab_size": 100,
                "d_model": 64,
                "d_kv": 16,
                "d_ff": 96,
                "num_layers": n,
                "num_heads": 4,
            }
            | _IDS
        ),
    ),
    "whisper": ("WhisperForConditionalGeneration", _whisper),
}
KINDS = [*_KINDS]
GENERATORS = KINDS[2:]


def small(kind, layers=2, **settings):
    torch.manual_seed(0)
    name, configuration = _KINDS[kind]
    if not hasattr(transformers, name):
        pytest.skip(f"transformers {transformers.__version__} has no {name}")
    model = getattr(transformers, name)
    return model(model.config_class(**configuration(layers), **settings)).eval()


def prompt(kind, batch=3, length=11, padding=None):
    """The arguments of `generate`. `padding` is "left" or "right"."""
    random = torch.Generator().manual_seed(batch * length)
    if kind == "vit":
        return {"pixel_values": torch.randn(batch, 3, 48, 48, generator=random)}
    if kind == "whisper":
        return {"input_features": torch.randn(batch, 8, 40, generator=random)}
    mask = (torch.arange(length) < length - 2 * bool(padding) * torch.arange(batch)[:, None]).long()
    mask = mask.flip(1) if padding == "left" else mask
    ids = torch.randint(3, 100, (batch, length), generator=random)
    return {"input_ids": ids * mask, "attention_mask": mask}


def request(kind, batch=3, length=11, padding=None):
    """The arguments of a forward pass."""
    given = prompt(kind, batch, length, padding)
    if kind in ("t5", "whisper"):
        given["decoder_input_ids"] = prompt("gpt2", batch, length + 2)["input_ids"]
    return given
