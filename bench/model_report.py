"""Tables and a chart from the results of `bench.models`."""

import statistics
from pathlib import Path

from bench.report import conditions, table

_ENGINES = ("ONNX Runtime", "OpenVINO", "Inductor")
# The label, the group, a word in the rows' names, the way, what it is held against, the target.
_TARGETS = [
    ("`optimize` over eager", "inference", "", "optimize", ["eager"], 1.7),
    ("Not frozen, text rows", "inference", "tokens", "not frozen", ["eager"], 1.6),
    ("Not frozen, all rows", "inference", "", "not frozen", ["eager"], "-"),
    ("`optimize` over the fastest engine", "inference", "", "optimize", _ENGINES, "-"),
    ("`torch.compile` over eager", "inference", "", "compile", ["eager"], "-"),
    *[(f"`torch.compile` over {e}", "inference", "", "compile", [e], "-") for e in _ENGINES],
    ("`torch.compile` over the fastest engine", "inference", "", "compile", _ENGINES, 1.1),
    ("`generate` over eager", "generate", "", "not frozen", ["eager"], 1.5),
    ("A training step over eager", "training", "", "not frozen", ["eager"], 1.2),
]
_BARS = {
    "compile": ('torch.compile(backend="dnnact")', "#08519c"),
    "optimize": ("dnnact.torch.optimize", "#6baed6"),
    "ONNX Runtime": ("ONNX Runtime", "#525252"),
    "OpenVINO": ("OpenVINO", "#969696"),
    "Inductor": ("Inductor", "#cccccc"),
}


def _group(results: dict, name: str) -> list[dict]:
    return [row for row in results["rows"] if row["group"] == name]


def _medians(row: dict) -> dict[str, float]:
    return {way: statistics.median(times) for way, times in row["seconds"].items()}


def _summary(results: dict) -> str:
    lines = []
    for label, group, word, way, peers, target in _TARGETS:
        rows = [_medians(row) for row in _group(results, group) if word in row["name"]]
        if ratios := [min(map(t.get, peers)) / t[way] for t in rows if set(peers) <= set(t)]:
            figures = f"{statistics.geometric_mean(ratios):.2f}", f"{min(ratios):.2f}"
            lines.append([label, str(len(ratios)), *figures, str(target)])
    return table(["Speed-up", "Rows", "Mean", "Worst row", "Target"], lines) if lines else ""


def _cell(times: dict, way: str) -> str:
    return f"{times[way] * 1e3:.{int(times[way] < 0.1)}f} ({times['eager'] / times[way]:.2f})"


def _times(rows: list[dict]) -> str:
    lines = [[row["name"], *(_cell(_medians(row), way) for way in row["seconds"])] for row in rows]
    return table([f"{rows[0]['group']}, ms (over eager)", *rows[0]["seconds"]], lines)


def _precisions(rows: list[dict], unit: str) -> str:
    """A line for each way, since there are many."""

    def cell(row: dict, way: str) -> str:
        times, error = _medians(row), row["errors"][way]
        return f"{_cell(times, way)}, {error:.2g}"

    def mean(way: str) -> str:
        return f"{statistics.geometric_mean(t['eager'] / t[way] for t in map(_medians, rows)):.2f}"

    lines = [[way, *(cell(row, way) for row in rows), mean(way)] for way in rows[0]["seconds"]]
    return table([f"ms (over eager), {unit}", *(row["name"] for row in rows), "Mean"], lines)


def markdown(results: dict) -> str:
    parts = ["# Whole models", conditions(results), *filter(None, [_summary(results)])]
    for group, unit in [("precision", "relative error"), ("precision generate", "KL divergence")]:
        if rows := _group(results, group):
            parts.append(_precisions(rows, unit))
    for row in _group(results, "precision task"):
        lines = [[way, *(f"{s:.1%}" for s in own.values())] for way, own in row["scores"].items()]
        parts.append(table([row["name"], *row["scores"]["eager"]], lines))
    for row in _group(results, "precision packing"):
        lines = [[way, *(f"{v:.2f}" for v in own.values())] for way, own in row["ways"].items()]
        parts.append(table([row["name"], *row["ways"]["int8"]], lines))
    parts += [
        _times(rows) for g in ("inference", "generate", "training") if (rows := _group(results, g))
    ]
    if rows := [row for row in results["rows"] if "shares" in row]:
        lines = [[row["name"], *(f"{s:.0%}" for s in row["shares"].values())] for row in rows]
        parts.append(table(["Where the time goes after `optimize`", *rows[0]["shares"]], lines))
    if rows := _group(results, "start-up"):
        for title, key in (("First call, s", "seconds"), ("Peak resident memory, MiB", "MiB")):
            lines = [
                [row["name"], *(str(way[key]) for way in row["ways"].values())] for row in rows
            ]
            parts.append(table([title, *rows[0]["ways"]], lines))
    return "\n\n".join(parts) + "\n"


def chart(results: dict, path: Path) -> None:
    from matplotlib import pyplot, rcParams

    if not (rows := _group(results, "inference")):
        return
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "dnnact"})
    figure, axes = pyplot.subplots(figsize=(9, 3), layout="constrained")
    times = [*map(_medians, rows)]
    for i, (way, (label, color)) in enumerate(_BARS.items()):
        if way in times[0]:
            places = [place + (i - 2) * 0.17 for place in range(len(rows))]
            axes.bar(places, [t["eager"] / t[way] for t in times], 0.16, color=color, label=label)
    axes.axhline(1, color="#b2182b", linewidth=1)
    axes.set_xticks(range(len(rows)), [row["name"].replace(", ", "\n") for row in rows])
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.set_ylabel("Speed over eager PyTorch")
    axes.set_title(f"float32 on {results['machine']}", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(_BARS), frameon=False, fontsize=9)
    figure.savefig(path, metadata={"Date": None})
