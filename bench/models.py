"""Real models end to end, patched and not: `python -m bench.models`."""

import argparse
import statistics
import time

import torch
import transformers

import dnnact.torch
from bench.report import table


def _text(name: str, large: tuple[int, int]):
    torch.manual_seed(0)
    shapes = ((1, 32), large)
    batches = {
        f"{rows} x {tokens} tokens": torch.randint(1000, 20_000, (rows, tokens))
        for rows, tokens in shapes
    }
    return transformers.AutoModel.from_pretrained(name).eval(), batches


def _images(name: str):
    torch.manual_seed(0)
    batches = {f"{count} x 224 x 224": torch.randn(count, 3, 224, 224) for count in (1, 16)}
    return transformers.AutoModelForImageClassification.from_pretrained(name).eval(), batches


MODELS = {
    "distilgpt2": lambda: _text("distilbert/distilgpt2", (8, 256)),
    "all-MiniLM-L6-v2": lambda: _text("sentence-transformers/all-MiniLM-L6-v2", (32, 128)),
    "resnet-50": lambda: _images("microsoft/resnet-50"),
}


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
