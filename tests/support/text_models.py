"""Small sentence-transformers models with random weights, and texts for them."""

import tokenizers
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import pre_tokenizers, processors, trainers

from tests.support.architectures import tiny
from tests.support.text_folders import paragraphs

LIMIT = 24
AWKWARD = [
    "",
    " ",
    "a",
    "An Ordinary SENTENCE, with capitals.",
    "  spaces at both ends\t\n",
    "Größe, naïve café; Москва, 東京は日本の首都です。 مرحبا بالعالم 🙂",
    "[SEP] <s> </s> [PAD] <pad> <mask> [CLS]",
    "zero\0byte and\u200bjoiner",
    "x" * 300,
    "far more words than any limit allows, " * 90,
    " " * 20_000 + "late words",
]


def small_tokenizer(single="[CLS] $A [SEP]", **settings):
    """It tells capitals from small letters. Without a template, it has no special tokens."""
    core = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    trainer = trainers.BpeTrainer(
        vocab_size=100, limit_alphabet=70, special_tokens=special, show_progress=False
    )
    core.train_from_iterator(paragraphs(50), trainer)
    if single:
        core.post_processor = processors.TemplateProcessing(
            single=single,
            pair="[CLS] $A [SEP] $B:1 [SEP]:1",
            special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
        )
    names = dict(zip(("pad_token", "unk_token", "cls_token", "sep_token"), special, strict=True))
    settings = {"model_max_length": LIMIT, **names, **settings}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **settings)


def save_transformer(folder, architecture="BertModel", tokenizer=None, **config):
    tiny(architecture, **config).save_pretrained(folder)
    (tokenizer or small_tokenizer()).save_pretrained(folder)
    return str(folder)


def save_embedder(folder, last_layers, architecture="BertModel", tokenizer=None, **settings):
    """`first` among the settings is for the Transformer."""
    inner = save_transformer(folder / "inner", architecture, tokenizer)
    first = modules.Transformer(inner, **settings.pop("first", {}))
    SentenceTransformer(modules=[first, *last_layers], device="cpu", **settings).save(
        str(folder / "model"), create_model_card=False
    )
    return str(folder / "model")


def save_reranker(folder, labels=1, **settings):
    config = tiny("BertModel", num_labels=labels, initializer_range=0.2).config
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    inputs = ["input_ids", "token_type_ids", "attention_mask"]
    small_tokenizer(model_input_names=inputs, **settings).save_pretrained(folder)
    return str(folder)
