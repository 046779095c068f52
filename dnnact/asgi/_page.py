"""The page. Its script asks for it again, and puts what has changed in place."""

import base64
import hashlib
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path

import jinja2

from dnnact._cache import words
from dnnact._cache.advice import ENTRIES_WEIGHED
from dnnact._cache.snapshots import Figures
from dnnact.asgi import _merging
from dnnact.asgi._directory import Records
from dnnact.asgi._entries import ORDERS
from dnnact.asgi._journal import STEP_SECONDS

_ENTRIES_PER_PAGE = 25
_LONGEST_FILTER = 200
_SCRIPT = Path(__file__).with_name("page.js").read_text("utf-8")
_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
POLICY = (
    f"default-src 'none'; script-src 'sha256-{_HASH}'; connect-src 'self'; form-action 'self';"
    " style-src 'unsafe-inline'; img-src data:"
)
_TEMPLATE = jinja2.Environment(
    autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
).from_string(
    Path(__file__).with_name("page.html").read_text("utf-8"),
    {"words": words, "step_seconds": STEP_SECONDS, "script": _SCRIPT, "orders": ORDERS},
)


def _section(records: Records, name: str, query: Mapping[str, str]) -> Figures:
    """A cache's controls are named by a digest, so that any name makes a short address."""
    entries = _merging.entries(records, name)
    tag = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    wanted, order, page = (query.get(f"{field}-{tag}", "") for field in ("filter", "sort", "page"))
    wanted, order = wanted[:_LONGEST_FILTER], order if order in ORDERS else "time"
    number = max(int(page), 1) if page.isdecimal() and len(page) < 10 else 1
    rows, matches = entries.select(_ENTRIES_PER_PAGE, order, wanted, number - 1)
    pages = max(-(-matches // _ENTRIES_PER_PAGE), 1)
    return {
        "snapshot": _merging.snapshot(records, name, entries.select(ENTRIES_WEIGHED)[0]),
        "history": _merging.history(records, name),
        "controls": {"tag": tag, "filter": wanted, "sort": order, "page": min(number, pages)},
        "name": name,
        "rows": rows,
        "matches": matches,
        "total": len(entries),
        "pages": pages,
    }


def _process(records: list[Figures]) -> Figures:
    """A process may have several apps."""
    caches = [journal["figures"] for record in records for journal in record["caches"].values()]
    return records[0] | {f: sum(c[f] for c in caches) for f in ("hits", "misses", "run_seconds")}


def _processes(records: list[Figures]) -> list[Figures]:
    tokens = dict.fromkeys(record["process"] for record in records)
    found = [_process([r for r in records if r["process"] == token]) for token in tokens]
    return sorted(found, key=lambda own: (own["pid"], own["process"]))


def render(records: Records, query: Mapping[str, str]) -> str:
    return _TEMPLATE.render(
        taken=datetime.now(timezone.utc).replace(microsecond=0),
        workers=_processes(_merging.workers(records)),
        supervisors=_processes(_merging.supervisors(records)),
        caches=[_section(records, name, query) for name in _merging.names(records.living)],
    )
