"""A process's record: a line of JSON, and then the lines of its caches' entries."""

import json
from collections.abc import Mapping
from itertools import islice

from dnnact._cache.snapshots import COUNTS_FORM, Figures
from dnnact._cache.validation import Table, check
from dnnact.asgi._journal import JOURNAL_FORM, PLOTTED, Journal

_RECORD_FORM = {
    **dict.fromkeys(("pid", "parent", "packed_bytes", "pool_bytes"), int),
    **dict.fromkeys(("host", "process"), str),
    "is_worker": bool,
    "caches": Table(JOURNAL_FORM),
}
_RETIRED_FORM = {"includes": [str], "caches": Table({"totals": COUNTS_FORM})}


def format_record(process: Figures, journals: Mapping[str, Journal]) -> bytes:
    written = {name: journal.write() for name, journal in journals.items()}
    head = json.dumps(process | {"caches": {name: own[0] for name, own in written.items()}})
    return "\n".join([head, *(line for _, lines in written.values() for line in lines)]).encode()


def parse_record(body: bytes) -> Figures:
    """Each journal gains its `lines`. It raises ValueError for what is no record."""
    lines = iter(body.split(b"\n"))
    record: Figures = json.loads(next(lines))
    check(record, _RECORD_FORM)
    for journal in record["caches"].values():
        journal["lines"] = [*islice(lines, len(journal["usage"]["calls"]))]
        columns, count = journal["usage"].values(), len(journal["lines"])
        # As `check` would, but at C's speed.
        if any(
            len(c) != count or {*map(type, c)} - {int} or max(c, default=0) > 1e30 for c in columns
        ):
            raise ValueError("its usage does not match its entries")
        if any(len(sums) != len(PLOTTED) for sums in journal["history"].values()):
            raise ValueError("its history has other fields")
    return record


def parse_retired(body: bytes) -> Figures:
    record: Figures = json.loads(body)
    check(record, _RETIRED_FORM)
    return record
