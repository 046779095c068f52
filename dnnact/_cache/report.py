"""The text of a snapshot."""

from collections.abc import Mapping, Sequence
from typing import Any

from dnnact._cache import words
from dnnact._cache.words import duration, size

ENTRIES_SHOWN = 20


def _table(rows: Sequence[Sequence[str]], numbers: int) -> list[str]:
    """The first columns are numbers, and are aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = [str.rjust] * numbers + [str.ljust] * (len(widths) - numbers)
    return [
        "  ".join(["", *(f(c, w) for f, c, w in zip(aligns, row, widths, strict=True))]).rstrip()
        for row in rows
    ]


def _costliest(snapshot: Mapping[str, Any]) -> list[Any]:
    return sorted(snapshot["entries"], key=lambda entry: -entry["run_seconds"])[:ENTRIES_SHOWN]


def format_report(s: Mapping[str, Any], name: str = "dnnact cache", entries: int = 0) -> str:
    """`entries` is their number, if the snapshot lists only some."""
    lines = [
        words.verdict(s),
        *(f"  {number}. {advice}" for number, advice in enumerate(s["advice"], start=1)),
        "",
        f"{name}: {s['hits']} hits, {s['misses']} misses ({s['hit_rate']:.1%} hit rate),"
        f" {s['currsize']} of {s['maxsize']} entries, {s['evictions']} evictions",
        f"  time: {duration(s['run_seconds'])} running, {duration(s['build_seconds'])} building;"
        f" hits saved {duration(s['saved_seconds'])} of building",
        f"  memory: {size(s['plan_bytes'])} of plans, {size(s['packed_bytes'])} of packed weights",
        f"  pool: {s['pool_hits']} hits, {s['pool_misses']} misses, {size(s['pool_bytes'])} idle",
        f"  {s['backward_hits']} backward calls reused forward's entry;"
        f" {s['saved_inputs']} results hold saved inputs",
    ]
    operations = [
        (
            duration(own["run_seconds"]),
            words.share(own["run_seconds"], s["run_seconds"]),
            str(own["calls"]),
            name,
        )
        for name, own in s.get("operations", {}).items()
    ]
    if operations:
        header = "time", "share", "calls", "operation"
        lines += ["", "Time by operation", *_table([header, *operations], 3)]
    if causes := [(str(count), cause) for cause, count in s["misses_by_cause"].items()]:
        lines += ["", "Misses by cause", *_table(causes, 1)]
    rows = [
        (
            *(duration(e["run_seconds"]), str(e["calls"]), words.call(e["op"], e["params"])),
            *(
                words.inputs_of(e),
                e["backend"],
                e["implementation"],
                e["reason"],
            ),
        )
        for e in _costliest(s)
    ]
    if rows:
        columns = ("time", "calls", "operation", "inputs", "backend", "implementation", "reason")
        lines += ["", "Entries", *_table([columns, *rows], 2)]
        if (more := max(entries, len(s["entries"])) - len(rows)) > 0:
            lines.append(f"  ... and {more} more")
    return "\n".join(map(words.printable, lines))


def format_server_report(document: Mapping[str, Any]) -> str:
    """Of what `/cache.json` gives."""
    reports = []
    for name, snapshot in document["caches"].items():
        note = f"{words.sums(document['workers'], snapshot)}\n" if document["workers"] > 1 else ""
        reports.append(note + format_report(snapshot, f"cache {name!r}"))
    return "\n\n".join([f"Workers: {document['workers']:d}", *reports])
