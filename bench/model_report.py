"""Tables and a chart from the results of `bench.models`."""

import statistics
from pathlib import Path

from bench.report import conditions, table

_FLOAT32 = ("ONNX Runtime", "OpenVINO", "Inductor")
_FLOAT32_BESIDE_INT8 = ("ONNX Runtime, float32", "OpenVINO, float32")
_INT8 = (
    "ONNX Runtime, dynamic",
    "OpenVINO, calibrated",
    "OpenVINO, compressed weights",
    "CTranslate2",
)
_PEERS = {
    "eager": ["eager"],
    "the fastest float32 engine": _FLOAT32,
    "the faster of ONNX Runtime and OpenVINO in float32": _FLOAT32_BESIDE_INT8,
    "the fastest int8 engine": _INT8,
    "OpenVINO in bfloat16": ["OpenVINO, bfloat16"],
}
# The rows' label, their group, a word in their names, the way, and what it is held against.
_MEANS = [
    *(
        ("Text and images", "inference", "", way, "eager")
        for way in ("optimize", "freeze", "freeze+compile", "backend", "export")
    ),
    *(
        (label, "inference", word, way, "the fastest float32 engine")
        for label, word in (("Text", "tokens"), ("Images", "224"))
        for way in ("freeze+compile", "export")
    ),
    *(("Text", "precision", "", way, "eager") for way in ("int8", "int8+compile", "int8+export")),
    ("Text", "precision", "", "export", "the faster of ONNX Runtime and OpenVINO in float32"),
    ("Text", "precision", "", "int8+compile", "the fastest int8 engine"),
    ("Text", "precision", "", "int8+export", "the fastest int8 engine"),
    *(
        (label, group, "", way, "OpenVINO in bfloat16")
        for label, group in (("Text", "precision"), ("Images", "precision images"))
        for way in ("bfloat16+compile", "bfloat16+export")
    ),
    ("`generate`", "generate", "", "optimize", "eager"),
    *(("Every dtype", "dtypes", "", way, "eager") for way in ("optimize", "freeze+compile")),
    ("A training step", "training", "", "optimize", "eager"),
]
_LEGEND = (
    "`optimize` is that call with no keyword. `freeze` adds `freeze=True`, `bfloat16` and `int8`"
    " add that `precision`, and `+compile` adds `compile=True`. `backend` is"
    ' `torch.compile(backend="dnnact")` with frozen weights and fixed shapes. `export` is a'
    " standalone model with free sizes, called on a NumPy array."
)


def _group(results: dict, name: str) -> list[dict]:
    return [row for row in results["rows"] if row["group"] == name]


def _medians(row: dict) -> dict[str, float]:
    return {way: statistics.median(times) for way, times in row["seconds"].items()}


def _summary(results: dict) -> str:
    lines = []
    for label, group, word, way, against in _MEANS:
        rows, peers = (
            [_medians(r) for r in _group(results, group) if word in r["name"]],
            _PEERS[against],
        )
        if ratios := [min(map(t.get, peers)) / t[way] for t in rows if {way, *peers} <= set(t)]:
            figures = f"{statistics.geometric_mean(ratios):.2f}", f"{min(ratios):.2f}"
            lines.append([f"{label}: `{way}` over {against}", str(len(ratios)), *figures])
    return table(["Speed-up", "Rows", "Mean", "Worst row"], lines) if lines else ""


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


def _shares_of_peak(row: dict) -> list[str]:
    times = _medians(row)
    return [f"{statistics.median(least) / times[way]:.0%}" for way, least in row["peak"].items()]


def markdown(results: dict) -> str:
    parts = ["# Whole models", conditions(results), _LEGEND, *filter(None, [_summary(results)])]
    for group, unit in [
        ("precision", "relative error"),
        ("precision images", "relative error"),
        ("precision generate", "KL divergence"),
    ]:
        if rows := _group(results, group):
            parts.append(_precisions(rows, unit))
    for row in _group(results, "precision task"):
        lines = [[way, *(f"{s:.1%}" for s in own.values())] for way, own in row["scores"].items()]
        parts.append(table([row["name"], *row["scores"]["eager"]], lines))
    for row in _group(results, "precision packing") + _group(results, "files"):
        lines = [[way, *(f"{v:.2f}" for v in own.values())] for way, own in row["ways"].items()]
        parts.append(table([row["name"], *next(iter(row["ways"].values()))], lines))
    parts += [
        _times(rows)
        for g in ("inference", "generate", "training", "dtypes")
        if (rows := _group(results, g))
    ]
    for group in ("precision", "inference"):
        if rows := [row for row in _group(results, group) if "peak" in row]:
            lines = [[row["name"], *_shares_of_peak(row)] for row in rows]
            parts.append(table(["Share of the processor's peak", *rows[0]["peak"]], lines))
    for way in ("export", "freeze+compile", "int8+export", "int8+compile"):
        rows = [row for row in results["rows"] if way in row.get("shares", ())]
        lines = [[row["name"], *(f"{s:.0%}" for s in row["shares"][way].values())] for row in rows]
        if rows:
            parts.append(table([f"Where the time goes in `{way}`", *rows[0]["shares"][way]], lines))
    if rows := _group(results, "start-up"):
        for title, key in (("First call, s", "seconds"), ("Peak resident memory, MiB", "MiB")):
            lines = [
                [row["name"], *(str(way[key]) for way in row["ways"].values())] for row in rows
            ]
            parts.append(table([title, *rows[0]["ways"]], lines))
    return "\n\n".join(parts) + "\n"


# The label, the colour and the marker.
_POINTS = {
    "eager": ("PyTorch", "#b2182b", "o"),
    "export": ("dnnact, float32", "#08519c", "o"),
    "bfloat16+export": ("dnnact, bfloat16", "#08519c", "D"),
    "int8+export": ("dnnact, int8", "#08519c", "s"),
    "ONNX Runtime, float32": ("ONNX Runtime, float32", "#252525", "o"),
    "ONNX Runtime, dynamic": ("ONNX Runtime, int8", "#252525", "s"),
    "OpenVINO, float32": ("OpenVINO, float32", "#969696", "o"),
    "OpenVINO, bfloat16": ("OpenVINO, bfloat16", "#969696", "D"),
    "OpenVINO, compressed weights": ("OpenVINO, int8 weights", "#969696", "^"),
    "OpenVINO, calibrated": ("OpenVINO, calibrated int8", "#969696", "s"),
    "CTranslate2": ("CTranslate2, int8", "#41ab5d", "s"),
}


def chart(results: dict, path: Path) -> None:
    """Speed against error, each as a mean over the text rows."""
    from matplotlib import pyplot, rcParams

    if not (rows := _group(results, "precision")):
        return
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "dnnact"})
    figure, axes = pyplot.subplots(figsize=(8, 3.2), layout="constrained")
    for way, (label, color, marker) in _POINTS.items():
        if way in rows[0]["seconds"]:
            speed = statistics.geometric_mean(t["eager"] / t[way] for t in map(_medians, rows))
            error = 100 * statistics.mean(row["errors"][way] for row in rows)
            axes.scatter(error, speed, 60, color, marker, label=label, clip_on=False, zorder=3)
    axes.set_xscale("symlog", linthresh=1, linscale=0.5)
    axes.set_xticks([0, 1, 3, 10, 30], ["0", "1%", "3%", "10%", "30%"])
    axes.set(xlim=(-0.15, 50), ylim=(0, None), xlabel="Error of the last hidden state")
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.set_ylabel("Speed over eager PyTorch")
    axes.set_title(f"MiniLM and BERT on {results['machine']}, each exported", fontsize=9)
    axes.grid(color="#eeeeee")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    figure.savefig(path, metadata={"Date": None})
