"""`linear` at each precision: `python -m bench.precision`. docs/benchmarks.md gives the method."""

import argparse
import functools
import importlib.metadata
import itertools
import os
import shlex
import statistics
import sys
from pathlib import Path

import numpy as np
from tqdm import tqdm

import dnnact
from bench import engines
from bench.__main__ import machine
from bench.products import LAYERS, Linear
from bench.report import conditions, table
from bench.rotation import in_turn
from bench.timing import taking_turns
from dnnact import _core
from tests.support.int8 import relative_error

_ROWS = (1, 16, 37, 128, 1024)
_PEER = "ONNX Runtime int8"


def _onnxruntime(x, weights, bias):
    """Its DynamicQuantizeMatMul, with a scale for each column."""
    most = 63 if engines.would_saturate() else 127
    nodes = [("com.microsoft.DynamicQuantizeMatMul", ["x", "w", "s", "z", "b"], {})]

    def session(weight):
        scales = np.abs(weight).max(1) / most
        values = np.round(weight.T / scales).astype(np.int8, order="C")
        constants = {"w": values, "s": scales, "z": np.zeros(len(scales), np.int8), "b": bias}
        return engines.onnxruntime(engines.chain(nodes, x, constants))

    feeds = {"x": x}
    return in_turn(lambda model: model(feeds)[0], [*map(session, weights)])


def _measure(row: Linear, rounds: int) -> tuple[dict[str, float], dict[str, float]]:
    """Seconds and errors."""
    x, weights, bias, _ = row.data()
    linear = functools.partial(dnnact.linear, x, bias=bias)
    # As many bytes at each precision, so that none of them fits in the cache.
    calls = {
        "float32": in_turn(linear, weights),
        "float32 packed": in_turn(linear, [*map(dnnact.pack, weights)]),
        "bfloat16": in_turn(linear, [dnnact.pack(w, "bfloat16") for w in 2 * weights]),
        "int8": in_turn(linear, [dnnact.pack(w, "int8") for w in 4 * weights]),
    }
    if "DNNACT_MAX_ISA" not in os.environ:
        calls[_PEER] = _onnxruntime(x, 4 * weights, bias)
    exact = np.einsum("mk,nk->mn", x[:64], weights[0], dtype=np.float64) + bias
    errors = {name: relative_error(call()[:64], exact) for name, call in calls.items()}
    return taking_turns(calls, rounds, 0.15), errors


def _markdown(found: dict[str, tuple[dict, dict]]) -> str:
    def best_float32(seconds):
        return min(seconds["float32"], seconds["float32 packed"])

    times = [seconds for seconds, _ in found.values()]
    ratios = {
        f"{way} over the faster float32": [best_float32(t) / t[way] for t in times]
        for way in ("int8", "bfloat16")
    }
    if _PEER in times[0]:
        ratios["int8 over ONNX Runtime"] = [t[_PEER] / t["int8"] for t in times]
    means = [[n, f"{statistics.geometric_mean(r):.2f}", f"{min(r):.2f}"] for n, r in ratios.items()]
    lines = [
        [
            name,
            *(
                f"{t * 1e6:.0f}" + f" ({errors[way]:.2%})" * ("32" not in way)
                for way, t in seconds.items()
            ),
        ]
        for name, (seconds, errors) in found.items()
    ]
    summary = table(["Speed-up", "Mean", "Worst row"], means)
    return f"{summary}\n\n{table(['µs (relative error)', *times[0]], lines)}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.precision", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--output", type=Path, default=Path("build/bench/precision.md"))
    options = parser.parse_args()
    rows = [Linear(count, *layer) for layer, count in itertools.product(LAYERS, _ROWS)]
    found = {row.name: _measure(row, options.rounds) for row in tqdm(rows, disable=None)}
    cap = [f"DNNACT_MAX_ISA={isa}" for isa in [os.environ.get("DNNACT_MAX_ISA")] if isa]
    about = {
        "command": shlex.join([*cap, "python", "-m", "bench.precision", *sys.argv[1:]]),
        "machine": machine(),
        "versions": {
            "oneDNN": _core.onednn_version(),
            "onnxruntime": importlib.metadata.version("onnxruntime"),
        },
    }
    text = f"# linear at each precision\n\n{conditions(about)}\n\n{_markdown(found)}\n"
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(text)
    print(text)


if __name__ == "__main__":
    main()
