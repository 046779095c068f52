"""The entries of one cache in all processes. Only those that are asked for are parsed."""

import heapq
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import zip_longest
from operator import add

from dnnact._cache.snapshots import ENTRY_FORM, Figures
from dnnact._cache.validation import check
from dnnact.asgi._journal import COLUMNS

_KEY_FORM = {"key": {"inputs": list}}
# What the page can sort by. Each gives the least for the first.
ORDERS = {
    "time": lambda item: -item[1][2],
    "calls": lambda item: -item[1][1],
    "time per call": lambda item: -item[1][2] / max(item[1][1], 1),
    "building time": lambda item: -item[1][4],
    "name": lambda item: item[0],
}

# Such as 17,23 or [17, 23] or 17x23, or the start of one that is still being typed.
_SHAPE = re.compile(r"(?<!\S)([(\[]\s*)?(\d+(?:\s*[,x\u00d7]\s*\d+)*)(,?\s*[)\]]|,)?(?!\S)", re.A)


def _patterns(words: str) -> list[re.Pattern[bytes]]:
    """One for each word or shape. An entry's text has its shapes as Python prints tuples."""
    found = [re.escape(word) for word in _SHAPE.sub(" ", words.lower()).split()]
    for opening, sizes, closing in _SHAPE.findall(words.lower()):
        text = ", ".join(re.findall("[0-9]+", sizes))
        if opening or closing:
            end = closing if closing in ("", ",") else r",?\)"
            found.append((r"\(" if opening else r"\b") + text + end)
        else:
            found.append(rf"\b{text}\b" if "," in text else text)
    return [re.compile(own.encode(errors="surrogatepass")) for own in dict.fromkeys(found)]


class Entries:
    def __init__(self, journals: Iterable[Figures]) -> None:
        """Equal entries are added up. Each process's most recent come first."""
        lists = [
            zip(j["lines"], zip(*map(j["usage"].get, COLUMNS), strict=True), strict=True)
            for j in journals
        ]
        self._usage: dict[bytes, tuple[int, ...]] = {}
        for rank in zip_longest(*lists):
            for line, usage in filter(None, rank):
                known = self._usage.get(line)
                self._usage[line] = (*map(add, known[:4], usage), known[4]) if known else usage

    def __len__(self) -> int:
        return len(self._usage)

    def all(self) -> list[Figures]:
        """Each has a `key`, which is its entry in a manifest."""
        return _parsed(self._usage.items())

    def select(
        self, count: int, order: str = "time", words: str = "", page: int = 0
    ) -> tuple[list[Figures], int]:
        """A page of those whose text has all the words, and how many there are of those."""
        items = [*self._usage.items()]
        for pattern in _patterns(words):
            items = [item for item in items if pattern.search(item[0].partition(b"\t")[0].lower())]
        start = min(page, max(len(items) - 1, 0) // count) * count
        return _parsed(heapq.nsmallest(start + count, items, ORDERS[order])[start:]), len(items)


def _parsed(items: Iterable[tuple[bytes, tuple[int, ...]]]) -> list[Figures]:
    """Less any that a foreign file has brought."""
    entries = []
    for line, (hits, calls, *nanoseconds) in items:
        usage = dict(zip(COLUMNS, [hits, calls, *(n / 1e9 for n in nanoseconds)], strict=True))
        with suppress(ValueError, TypeError, RecursionError):
            entry = json.loads(line.partition(b"\t")[2]) | usage
            check(entry, ENTRY_FORM | _KEY_FORM)
            entries.append(entry)
    return entries
