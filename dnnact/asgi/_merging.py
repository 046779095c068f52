"""Adds up the records of all processes."""

from dnnact._cache.snapshots import Figures, snapshot_of
from dnnact.asgi._directory import Records
from dnnact.asgi._entries import Entries
from dnnact.asgi._journal import PLOTTED, STEPS, current_step


def _has_calls(record: Figures) -> bool:
    return any(j["totals"]["hits"] + j["totals"]["misses"] for j in record["caches"].values())


def workers(records: Records) -> list[Figures]:
    """Without a supervisor, whether it forked them or spawned them."""
    parents = {(record["host"], record["parent"]) for record in records.living}
    return [
        record
        for record in records.living
        if record["is_worker"]
        and ((record["host"], record["pid"]) not in parents or _has_calls(record))
    ]


def supervisors(records: Records) -> list[Figures]:
    """Those that made calls before they forked."""
    return [record for record in records.living if not record["is_worker"] and _has_calls(record)]


def count_workers(records: Records) -> int:
    return len({record["process"] for record in workers(records)})


def journals(records: list[Figures], name: str) -> list[Figures]:
    return [record["caches"][name] for record in records if name in record["caches"]]


def names(records: list[Figures]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record["caches"]))


def entries(records: Records, name: str) -> Entries:
    return Entries(journals(records.living, name))


def snapshot(records: Records, name: str, listed: list[Figures], *, ever: bool = False) -> Figures:
    """With `ever`, it also counts what has ended or been cleared."""
    counted = journals([*records.living, *records.ended] if ever else records.living, name)
    present = journals(workers(records) or records.living, name)
    return snapshot_of(
        [j["totals" if ever else "figures"] for j in counted],
        [j["figures"] for j in present],
        [{field: value for field, value in e.items() if field != "key"} for e in listed],
    )


def document(records: Records) -> Figures:
    caches = {n: snapshot(records, n, entries(records, n).all()) for n in names(records.living)}
    return {"workers": count_workers(records), "caches": caches}


def history(records: Records, name: str) -> list[Figures]:
    """The sums of each step, oldest first."""
    last, tables = current_step(), [j["history"] for j in journals(records.living, name)]
    rows = [
        [table[str(step)] for table in tables if str(step) in table]
        for step in range(last - STEPS + 1, last + 1)
    ]
    return [
        {field: sum(part[i] for part in row) for i, field in enumerate(PLOTTED)} for row in rows
    ]
