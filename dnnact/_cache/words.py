"""Figures in words, for the report, the advice and the page."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:,.1f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} us"


def size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB"


def call(op: str, params: Mapping[str, Any]) -> str:
    shown = [
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={_tupled(value)}"
        for key, value in params.items()
        if value is not None
    ]
    return f"{op}({', '.join(shown)})" if shown else op


def inputs(dtype: str, shapes: Any) -> str:
    return " ".join([dtype, *(str(tuple(shape)) for shape in shapes)])


def inputs_of(entry: Mapping[str, Any]) -> str:
    """With each input's dtype and memory order, where those are not the result's and C's."""
    words = [entry["dtype"]]
    for shape, dtype, order in zip_longest(
        *(entry.get(f, ()) for f in ("shapes", "dtypes", "orders"))
    ):
        words += [dtype] * (dtype not in (None, entry["dtype"])) + [str(tuple(shape or ()))]
        if order and [*order] != sorted(order):
            words.append(f"in order {','.join(map(str, order))}")
    return " ".join(words)


def entry(entry: Mapping[str, Any]) -> str:
    return f"{call(entry['op'], entry['params'])} {inputs_of(entry)} on {entry['implementation']}"


def share(part: float, whole: float) -> str:
    return f"{part / (whole or 1):.1%}"


def _tupled(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def printable(text: str) -> str:
    """So that a name can neither start a line nor steer a terminal."""
    return text if text.isprintable() else ascii(text)[1:-1]


def verdict(snapshot: Mapping[str, Any]) -> str:
    count = len(snapshot["advice"])
    if count:
        return f"{count} {'change' if count == 1 else 'changes'} would save time."
    if snapshot["hits"] + snapshot["misses"] == 0:
        return "No calls yet."
    return "No setting of the cache needs changing."


def sums(workers: int, snapshot: Mapping[str, Any]) -> str:
    each = round(snapshot["maxsize"] / max(workers, 1))
    return (
        f"The figures are sums over {workers} workers, each of which holds up to {each:,} entries."
        " A setting in the advice is for each worker."
    )
