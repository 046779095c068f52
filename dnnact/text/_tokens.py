"""From texts to rows of tokens, without reading more of a text than the model will see."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
from tokenizers import Tokenizer

from dnnact.text._settings import Settings, Side

# One text, or a reranker's two.
Item: TypeAlias = str | tuple[str, str]

# Cutting a text changes its last tokens: those of one word, which WordPiece limits to 100.
_MARGIN_TOKENS = 256
_CHARACTERS_PER_TOKEN = 8
_GROWTH = 4
# A refusal counts the tokens of this many characters.
_CHARACTERS_COUNTED = 2**16
_ITEMS_AT_ONCE = 64


class Row(NamedTuple):
    """What the model gets for one text or pair."""

    input_ids: npt.NDArray[np.int32]
    token_type_ids: npt.NDArray[np.int32]
    prompt_length: int


class Options(NamedTuple):
    prompt: str
    side: Side
    truncates: bool = True


class _Reading(NamedTuple):
    """The tokens of a text, or of as many characters as have been read from the end that stays."""

    tokens: list[int]
    characters: int
    is_whole: bool

    @property
    def certain(self) -> int:
        return len(self.tokens) - (0 if self.is_whole else _MARGIN_TOKENS)


class _Reader:
    """Remembers what it has read, since a query stands in many pairs."""

    def __init__(self, tokenizer: Tokenizer, side: Side) -> None:
        self._tokenizer, self._side = tokenizer, side
        self._readings: dict[tuple[str, str], _Reading] = {}

    def read(self, prompted: Sequence[tuple[str, str]], characters: int) -> None:
        """Each is a prompt and a text."""
        fresh = [own for own in dict.fromkeys(prompted) if self._needs(own, characters)]
        kept = slice(characters) if self._side == "right" else slice(-characters, None)
        parts = [(prompt[kept] + text[kept])[kept] for prompt, text in fresh]
        for part in parts:
            try:
                part.encode()
            except UnicodeEncodeError:
                raise ValueError("a text has a lone surrogate, so it is not Unicode") from None
        encodings = self._tokenizer.encode_batch_fast(parts, add_special_tokens=False)
        for (prompt, text), encoding in zip(fresh, encodings, strict=True):
            is_whole = len(prompt) + len(text) <= characters
            self._readings[prompt, text] = _Reading(encoding.ids, characters, is_whole)

    def _needs(self, prompted: tuple[str, str], characters: int) -> bool:
        known = self._readings.get(prompted)
        return known is None or (not known.is_whole and known.characters < characters)

    def at_least(self, prompted: tuple[str, str], count: int) -> _Reading:
        """Reads on until that many tokens are certain, or the text has ended."""
        while not (known := self._readings[prompted]).is_whole and known.certain < count:
            self.read([prompted], known.characters * _GROWTH)
        return known

    def keep_only(self, prompted: Sequence[tuple[str, str]]) -> None:
        self._readings = {own: self._readings[own] for own in prompted}


def _prompted(item: Item, prompt: str) -> list[tuple[str, str]]:
    return [(prompt, item)] if isinstance(item, str) else [(prompt, item[0]), ("", item[1])]


def _shares(first: int, second: int, room: int) -> list[int]:
    """As the tokenizers' "longest_first" cuts a pair: the longer text gets an odd token."""
    if first > second:
        return _shares(second, first, room)[::-1]
    kept = min(first, room // 2) if first + second > room else first
    return [kept, min(second, room - kept)]


class TextTokenizer:
    """Never changes, so many threads may use it at once."""

    def __init__(self, tokenizer: Tokenizer, settings: Settings) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.tokenizer, self._settings = tokenizer, settings
        self._room = settings.max_seq_length - settings.special_tokens
        self._characters = (self._room + _MARGIN_TOKENS) * _CHARACTERS_PER_TOKEN
        added = tokenizer.get_added_tokens_decoder()
        self._special = {token for token, own in added.items() if own.special}

    def rows(self, items: Sequence[Item], options: Options) -> list[Row]:
        reader, rows = _Reader(self.tokenizer, options.side), list[Row]()
        prompt_length = self._prompt_length(reader, options)
        for start in range(0, len(items), _ITEMS_AT_ONCE):
            chunk = [
                _prompted(item, options.prompt) for item in items[start : start + _ITEMS_AT_ONCE]
            ]
            reader.read([own for item in chunk for own in item], self._characters)
            for item in chunk:
                texts = [reader.at_least(own, self._room + 1).tokens for own in item]
                if sum(map(len, texts)) > self._room:
                    if not options.truncates:
                        raise ValueError(self._refusal(reader, item, len(rows)))
                    texts = self._cut(reader, item, options.side)
                rows.append(self._framed(texts, prompt_length))
            reader.keep_only(chunk[-1])
        return rows

    def _cut(self, reader: _Reader, item: list[tuple[str, str]], side: Side) -> list[list[int]]:
        readings = [reader.at_least(own, self._room + 1) for own in item]
        counts = [self._room]
        if len(item) == 2:
            # Only an odd token depends on which text is longer. Finding out reads the shorter one.
            while self._room % 2:
                shorter = min(readings, key=lambda own: (own.certain, own.is_whole))
                if shorter.is_whole:
                    break
                readings = [reader.at_least(own, shorter.certain + 1) for own in item]
            counts = _shares(readings[0].certain, readings[1].certain, self._room)
        return [
            own.tokens[:count] if side == "right" else own.tokens[len(own.tokens) - count :]
            for own, count in zip(readings, counts, strict=True)
        ]

    def _refusal(self, reader: _Reader, item: list[tuple[str, str]], position: int) -> str:
        reader.read(item, _CHARACTERS_COUNTED)
        readings = [reader.at_least(own, 0) for own in item]
        count = sum(own.certain for own in readings) + self._settings.special_tokens
        bound = "" if all(own.is_whole for own in readings) else "at least "
        what = f"text {position}" if len(item) == 1 else f"document {position} with the query"
        return (
            f"{what} has {bound}{count} tokens, and the model takes at most"
            f' {self._settings.max_seq_length}; shorten it, or send "truncate": true'
        )

    def _framed(self, texts: Sequence[list[int]], prompt_length: int) -> Row:
        ids, types, remaining = list[int](), list[int](), iter(texts)
        for slot in self._settings.template:
            tokens = next(remaining) if slot.token is None else [slot.token]
            ids += tokens
            types += [slot.type_id] * len(tokens)
        return Row(np.array(ids, np.int32), np.array(types, np.int32), prompt_length)

    def _prompt_length(self, reader: _Reader, options: Options) -> int:
        """As sentence-transformers counts it: framed alone, less a closing special token."""
        if not options.prompt or self._settings.kind != "embedder":
            return 0
        alone = [(options.prompt, "")]
        reader.read(alone, self._characters)
        ids = self._framed(
            [reader.at_least(alone[0], self._room).tokens[: self._room]], 0
        ).input_ids
        return len(ids) - (len(ids) > 0 and int(ids[-1]) in self._special)
