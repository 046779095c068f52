"""The text of `cache_report`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dnnact._cache.records import CacheEntry, CacheInfo
from dnnact._settings import configure

if TYPE_CHECKING:
    from dnnact._core import Counters

_ENTRIES_SHOWN = 20
# Fewer misses than this are start-up, whatever the hit rate.
_MISSES_WORTH_ADVICE = 32
_ADVICE = {
    "shape": "Most misses are new shapes: pad to a few lengths, or build them with warm_up().",
    "params": "Most misses are new parameters: pass a value that keeps changing as an input of mul,"
    " add or prelu.",
    "layout": "Most misses are new memory orders: keep the inputs in one.",
}


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column is a count, and is aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(["", first.rjust(widths[0]), *map(str.ljust, rest, widths[1:])]).rstrip()
        for first, *rest in rows
    ]


def _advice(info: CacheInfo, counters: "Counters") -> list[str]:
    causes, size_needed = counters["causes"], counters["size_needed"]
    if info.maxsize == 0:
        return ["The cache is off: configure(cache_size=...) turns it on."]
    if configure()["cache_bytes"] == 0:
        return ["The cache is off: configure(cache_bytes=...) turns it on."]
    if size_needed and 2 * counters["evictions_for_bytes"] > info.evictions:
        return [
            "The cache is thrashing: entries were evicted for their size in bytes, and needed"
            " again. Raise configure(cache_bytes=...)."
        ]
    if size_needed > info.maxsize:
        return [
            f"The cache is thrashing: evicted entries were needed again. A size of {size_needed}"
            f" would stop it: configure(cache_size={size_needed}) or Cache({size_needed})."
        ]
    if info.misses < _MISSES_WORTH_ADVICE or info.hit_rate > 0.9:
        return []
    return [
        advice
        for field, advice in _ADVICE.items()
        if 2 * sum(count for cause, count in causes.items() if field in cause) > info.misses
    ]


def format_report(info: CacheInfo, entries: Sequence[CacheEntry], counters: "Counters") -> str:
    lines = [
        f"dnnact cache: {info.hits} hits, {info.misses} misses ({info.hit_rate:.1%} hit rate),"
        f" {info.currsize} of {info.maxsize} entries, {info.evictions} evictions",
        f"  {info.backward_hits} backward calls reused forward's entry;"
        f" {info.saved_inputs} results hold saved inputs",
        f"  hits saved {sum(e.hits * e.build_seconds for e in entries) * 1e3:.1f} ms of building",
        f"  pool: {info.pool_hits} hits, {info.pool_misses} misses,"
        f" {info.pool_bytes / 2**20:.1f} MiB idle",
    ]
    if causes := counters["causes"]:
        ranked = sorted(causes.items(), key=lambda item: -item[1])
        lines += ["", "Misses by cause", *_table([(str(count), cause) for cause, count in ranked])]
    if entries:
        busiest = sorted(entries, key=lambda entry: -entry.hits)[:_ENTRIES_SHOWN]
        rows = [
            (str(e.hits), e._call(), e._inputs(), e.backend, e.implementation, e.reason)
            for e in busiest
        ]
        header = ("hits", "operation", "inputs", "backend", "implementation", "reason")
        lines += ["", "Entries", *_table([header, *rows])]
        if len(entries) > len(busiest):
            lines.append(f"  ... and {len(entries) - len(busiest)} more; cache_entries() has all")
    advice = _advice(info, counters)
    return "\n".join([*lines, "", *advice] if advice else lines)
