"""The encoders and image models that people deploy, each small and with random weights."""

import pytest
import torch
import transformers

from tests.support.pretrained import calibrated

_SIZES = {
    "hidden_size": 64,
    "num_attention_heads": 4,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
}
_TEXT = {"vocab_size": 100, **_SIZES}
_DECODER = _TEXT | {"num_key_value_heads": 2, "head_dim": 16, "use_cache": False}
_RELATIVE = {
    "relative_attention": True,
    "pos_att_type": ["p2c", "c2p"],
    "position_buckets": 8,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "position_biased_input": False,
}
_TWO_LAYERS = {"num_hidden_layers": 2}
_WINDOW = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}

# By the name of the class in transformers.
ARCHITECTURES = {
    "BertModel": _TEXT,
    "DistilBertModel": {
        "vocab_size": 100,
        "dim": 64,
        "n_heads": 4,
        "hidden_dim": 96,
        "n_layers": 1,
    },
    "XLMRobertaModel": _TEXT,
    "MPNetModel": _TEXT,
    "DebertaV2Model": _TEXT | _RELATIVE,
    "ModernBertModel": _TEXT | _TWO_LAYERS | {"local_attention": 8, "pad_token_id": 0},
    "NomicBertModel": _TEXT,
    "Qwen3Model": _DECODER,
    "Gemma3TextModel": _DECODER | _TWO_LAYERS | _WINDOW,
    "T5EncoderModel": {
        "vocab_size": 100,
        "d_model": 64,
        "d_kv": 16,
        "d_ff": 96,
        "num_layers": 1,
        "num_heads": 4,
    },
    "ViTModel": _SIZES | {"image_size": 48},
    "Dinov2Model": _SIZES | {"image_size": 56},
    "CLIPVisionModel": _SIZES | {"image_size": 48, "patch_size": 16},
    "ResNetForImageClassification": {
        "embedding_size": 8,
        "hidden_sizes": [16, 32],
        "depths": [1, 1],
    },
    "MobileNetV2ForImageClassification": {"depth_multiplier": 0.25},
    "ConvNextForImageClassification": {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
    "EfficientNetForImageClassification": {
        "width_coefficient": 0.25,
        "depth_coefficient": 0.1,
        "hidden_dim": 320,
    },
}


def tiny(name, **settings):
    if not hasattr(transformers, name):
        pytest.skip(f"transformers {transformers.__version__} has no {name}")
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**ARCHITECTURES[name] | settings)).eval()
    if name.startswith("EfficientNet"):  # whose first weights would give zeros
        for module in model.modules():
            if isinstance(module, torch.nn.Conv2d):
                module.reset_parameters()
    has_norms = any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules())
    return calibrated(model, inputs_for(model, 4)["pixel_values"]) if has_norms else model


def inputs_for(model, batch, length=11):
    """Each row of text has more padding than the one before."""
    random = torch.Generator().manual_seed(batch * length)
    if model.main_input_name == "pixel_values":
        side = ARCHITECTURES[type(model).__name__].get("image_size", 64)
        return {"pixel_values": torch.randn(batch, 3, side, side, generator=random)}
    mask = (torch.arange(length) < length - 2 * torch.arange(batch)[:, None]).long()
    ids = torch.randint(3, 100, (batch, length), generator=random)
    return {"input_ids": ids, "attention_mask": mask}
