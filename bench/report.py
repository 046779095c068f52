"""Tables from a results file."""

import statistics

from bench.contenders import PEERS, VARIANTS
from bench.rows import SCOREBOARD

DEFAULT_ALLOCATOR = " (default allocator)"
_OTHER_RATIOS = [
    ("linear", "torch", "over eager PyTorch"),
    ("linear", "peak", "as a share of the peak, from 128 rows"),
    ("conv", "torch", "over eager PyTorch"),
    ("conv", "dnnact, no cache", "over itself with the cache off"),
    ("rowwise", "torch", "over eager PyTorch"),
]


def _median(row: dict, name: str) -> float | None:
    return statistics.median(row["seconds"][name]) if name in row["seconds"] else None


def fastest_peer(row: dict, suffix: str = "") -> tuple[str, float] | None:
    """Its name, and its time over dnnact's."""
    times = {name: _median(row, name + suffix) for name in PEERS if name + suffix in row["seconds"]}
    if not times:
        return None
    name = min(times, key=times.get)
    return name, times[name] / _median(row, "dnnact")


def _micros(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1e6:.2f}" if seconds < 1e-5 else f"{seconds * 1e6:.0f}"


def table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def _ratios(rows: list[dict], suffix: str = "") -> list[float]:
    return [best[1] for row in rows if (best := fastest_peer(row, suffix))]


def summary(results: dict) -> str:
    groups = {row["group"]: [] for row in results["rows"]}
    for row in results["rows"]:
        groups[row["group"]].append(row)
    if set(SCOREBOARD) <= set(groups):
        groups["**scoreboard**"] = [row for group in SCOREBOARD for row in groups[group]]
    lines = []
    for group, rows in groups.items():
        kept, default = _ratios(rows), _ratios(rows, DEFAULT_ALLOCATOR)
        means = [f"{statistics.geometric_mean(r):.2f}" if r else "-" for r in (kept, default)]
        lines.append(
            [group, str(len(rows)), means[0], f"{min(kept):.2f}" if kept else "-", means[1]]
        )
    return table(["Group", "Rows", "Speed-up", "Worst row", "With default allocators"], lines)


def other_ratios(results: dict) -> str:
    """Those that are not against the fastest peer."""
    lines = []
    for group, name, label in _OTHER_RATIOS:
        rows = [row for row in results["rows"] if row["group"] == group and name in row["seconds"]]
        if ratios := [_median(row, name) / _median(row, "dnnact") for row in rows]:
            figures = f"{statistics.geometric_mean(ratios):.2f}", f"{min(ratios):.2f}"
            lines.append([f"{group} {label}", str(len(ratios)), *figures])
    return table(["", "Rows", "Mean", "Worst row"], lines) if lines else ""


def every_row(results: dict) -> str:
    present = {name for row in results["rows"] for name in row["seconds"]}
    others = [name for name in ("copy", "peak", *PEERS, *VARIANTS) if name in present]
    lines = []
    for row in results["rows"]:
        own, best = row["seconds"]["dnnact"], fastest_peer(row)
        spread = (max(own) - min(own)) / statistics.median(own)
        times = [_micros(_median(row, name)) for name in ("dnnact", *others)]
        lines.append(
            [row["name"], f"{best[1]:.2f}" if best else "-", times[0], f"{spread:.0%}", *times[1:]]
        )
    return table(["Row (times in µs)", "Speed-up", "dnnact", "Spread", *others], lines)


def conditions(results: dict) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    return f"`{results['command']}` on {results['machine']}, with {versions}."


def markdown(results: dict) -> str:
    parts = (
        "# Benchmark results",
        conditions(results),
        summary(results),
        other_ratios(results),
        every_row(results),
    )
    return "\n\n".join(filter(None, parts)) + "\n"
