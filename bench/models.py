"""Real models end to end, patched and not: `python -m bench.models`."""

import argparse
import statistics
import time

import torch

import dnnact.torch
from bench.report import table
from tests.support.pretrained import MODELS


def _seconds(model, batch) -> float:
    start = time.perf_counter()
    model(batch)
    return time.perf_counter() - start


def _activation_share(model, batch, names: list[str]) -> float:
    marks, hooks = [], []
    for module in map(model.get_submodule, names):
        hooks.append(
            module.register_forward_pre_hook(lambda *_: marks.append(-time.perf_counter()))
        )
        hooks.append(module.register_forward_hook(lambda *_: marks.append(time.perf_counter())))
    total = sum(_seconds(model, batch) for _ in range(3))
    for hook in hooks:
        hook.remove()
    return sum(marks) / total


def _compare(model, batch, budget: float) -> list[str]:
    expected, plain, patched = model(batch)[0], [], []
    deadline = time.perf_counter() + budget
    while len(plain) < 5 or time.perf_counter() < deadline:
        plain.append(_seconds(model, batch))
        handle = dnnact.torch.patch(model)
        if len(plain) == 1:
            error = (model(batch)[0] - expected).abs().max().item()
        patched.append(_seconds(model, batch))
        handle.undo()
    ratio = statistics.median(a / b for a, b in zip(plain, patched, strict=True))
    times = [f"{statistics.median(seconds) * 1e3:.1f}" for seconds in (plain, patched)]
    return [
        f"{_activation_share(model, batch, handle.replaced):.0%}",
        *times,
        f"{ratio:.2f}",
        f"{error:.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="for each model and batch")
    budget, rows = parser.parse_args().seconds, []
    for name, load in MODELS.items():
        model, batches = load()
        with torch.inference_mode():
            rows += [
                [f"{name}, {label}", *_compare(model, batch, budget)]
                for label, batch in batches.items()
            ]
    print(
        table(
            [
                "Model",
                "Activations' share",
                "PyTorch, ms",
                "Patched, ms",
                "Speed-up",
                "Largest difference",
            ],
            rows,
        )
    )


if __name__ == "__main__":
    main()
