"""`attention` beside eager PyTorch: `python -m bench.attention`."""

import argparse
import statistics
from functools import partial
from pathlib import Path

import torch
from torch.nn.functional import scaled_dot_product_attention

import dnnact
from bench.__main__ import machine
from bench.report import table
from bench.timing import taking_turns
from tests.support.attention import reference

# The batch, the heads, the keys' heads, the queries, the keys, their length, and the mask.
ROWS = [
    (1, 12, 12, 16, 16, 32, ""),
    (16, 12, 12, 128, 128, 32, "padded"),
    (1, 12, 12, 197, 197, 64, ""),
    (1, 6, 6, 1500, 1500, 64, ""),
    (1, 9, 3, 512, 512, 64, "causal"),
    (1, 9, 3, 1, 1024, 64, ""),
]
OTHERS = [
    (1, 12, 12, 1, 1024, 64, ""),
    (1, 32, 8, 1, 8192, 128, ""),
    (1, 32, 1, 1, 4096, 128, ""),
    (4, 6, 6, 4, 1500, 64, ""),
    (1, 16, 16, 1024, 1024, 128, "causal"),
    (4, 8, 8, 200, 200, 64, "bias"),
    (64, 4, 4, 49, 49, 24, "bias"),
]


def _speed_up(dtype, batch, heads, key_heads, queries, keys, depth, kind) -> list[float]:
    torch.manual_seed(0)
    sizes = (queries, heads), (keys, key_heads), (keys, key_heads)
    inputs = [torch.randn(batch, *size, depth).to(dtype).transpose(1, 2) for size in sizes]
    if queries < 8:  # as a cache holds them
        inputs = [x.contiguous() for x in inputs]
    lengths = torch.linspace(keys, keys // 2, batch).view(-1, 1, 1, 1)
    mask = {
        "padded": (torch.arange(keys) < lengths).repeat(1, 1, queries, 1),
        "bias": torch.randn(1, heads, queries, keys).to(dtype),
    }.get(kind)
    causal = kind == "causal"
    calls = {
        "dnnact": partial(dnnact.attention, *inputs, mask, causal=causal),
        "eager": partial(
            scaled_dot_product_attention, *inputs, mask, 0, causal, enable_gqa=heads > key_heads
        ),
    }
    exact = [x if x is None or x.dtype is torch.bool else x.double() for x in (*inputs, mask)]
    error = calls["dnnact"]() - torch.from_numpy(reference(*exact, causal))
    assert error.abs().max() < (1e-5 if dtype is torch.float32 else 2**-7) * inputs[2].abs().max()
    return [*taking_turns(calls, 7).values()]


def _table(title: str, rows: list) -> str:
    lines, ratios = [], []
    for row in rows:
        times = [_speed_up(dtype, *row) for dtype in (torch.float32, torch.bfloat16)]
        ratios.append([eager / ours for ours, eager in times])
        cells = [[f"{a * 1e6:,.0f}", f"{b * 1e6:,.0f}", f"{b / a:.2f}"] for a, b in times]
        lines.append([f"{row[:-1]} {row[-1]}".strip(), *cells[0], *cells[1]])
    means = [f"{statistics.geometric_mean(own):.2f}" for own in zip(*ratios, strict=True)]
    lines.append(["Geometric mean", "", "", means[0], "", "", means[1]])
    columns = [[f"{name}, µs", "Eager", "Speed-up"] for name in ("float32", "bfloat16")]
    return table([title, *columns[0], *columns[1]], lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.attention", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build/bench/attention.md"))
    output = parser.parse_args().output
    parts = [
        "# attention",
        f"{machine()}, torch {torch.__version__}. `python -m bench.attention`.",
        "A row is (batch, heads, the keys' heads, queries, keys, length of a key).",
        _table("Rows from models", ROWS),
        _table("Other rows", OTHERS),
    ]
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(text := "\n\n".join(parts) + "\n")
    print(text)


if __name__ == "__main__":
    main()
