"""All that a text model needs beside its tokenizer and its weights."""

from typing import Annotated, Literal, TypeAlias

import msgspec

FORMAT, VERSION = "dnnact-text", 1
LONGEST_LIMIT = 2**20

Kind: TypeAlias = Literal["embedder", "reranker"]
Side: TypeAlias = Literal["left", "right"]
_Token: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Slot(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A special token, or else the place of the next text."""

    type_id: _Token
    token: _Token | None = None


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    kind: Kind
    name: str
    # The width of an embedding, or a reranker's number of labels.
    dimension: Annotated[int, msgspec.Meta(ge=1, le=2**20)]
    # The width of a token's state inside the model.
    hidden_size: Annotated[int, msgspec.Meta(ge=1)]
    max_seq_length: Annotated[int, msgspec.Meta(ge=1, le=LONGEST_LIMIT)]
    truncation_side: Side
    # How the tokenizer frames a text, or a reranker's pair.
    template: list[Slot]
    prompts: dict[str, str]
    default_prompt_name: str | None
    # Whether the model's last layer gives each embedding the length 1.
    is_normalized: bool = False
    # A tokenizer without special tokens leaves nothing of an empty text for the model to run on.
    result_without_tokens: list[float] | None = None

    def __post_init__(self) -> None:
        texts = sum(slot.token is None for slot in self.template)
        if texts != (1 if self.kind == "embedder" else 2):
            raise ValueError(f"its template has {texts} places for texts")
        if self.max_seq_length <= self.special_tokens:
            raise ValueError("max_seq_length leaves no room beside the special tokens")
        if self.default_prompt_name is not None and self.default_prompt_name not in self.prompts:
            raise ValueError("default_prompt_name is none of its prompts")
        if self.result_without_tokens and len(self.result_without_tokens) != self.width:
            raise ValueError("result_without_tokens does not fit its dimension")

    @property
    def special_tokens(self) -> int:
        return sum(slot.token is not None for slot in self.template)

    @property
    def width(self) -> int:
        """Of a row of the model's result. A reranker's has its scores, and then their logits."""
        return self.dimension * (1 if self.kind == "embedder" else 2)
