"""Timing whole models, and getting them to the other engines."""

import copy
import functools
import io
import random
import time
from collections import Counter

import torch
from torch.utils.flop_counter import FlopCounterMode

import dnnact.torch
from bench import peak

_SETTINGS = {
    "optimize": {},
    "freeze": {"freeze": True},
    "bfloat16": {"precision": "bfloat16"},
    "int8": {"precision": "int8"},
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


def optimized(model, way: str):
    """In place. A way is named as `dnnact.torch.compare` names it, such as "int8+compile"."""
    name, _, compiles = way.partition("+")
    return dnnact.torch.optimize(model, **_SETTINGS[name], compile=bool(compiles))


def ways_of(model, *names: str) -> dict:
    return {"eager": model} | {name: optimized(copy.deepcopy(model), name) for name in names}


def standalone_calls(model, x, *precisions: str | None) -> dict:
    """On a NumPy array, as the engines are called. The ways are named "export" or "int8+export"."""
    return {
        "+".join(filter(None, [precision, "export"])): functools.partial(
            dnnact.torch.export(model, (x,), precision=precision), x.numpy()
        )
        for precision in precisions
    }


def shares(call) -> dict[str, float]:
    """From dnnact's own timing, since PyTorch's profiler would double a short row's time."""
    with dnnact.Cache() as cache:
        call()
        before, total = cache.snapshot()["entries"], seconds_of(call)
        while total < 1.5:
            total += seconds_of(call)
    found = Counter({"products": 0, "attention": 0, "other operations": 0})
    parts = {"linear": "products", "conv": "products", "attention": "attention"}
    parts["rounded_attention"] = "attention"
    for sign, entries in ((1, cache.snapshot()["entries"]), (-1, before)):
        for entry in entries:
            found[parts.get(entry["op"], "other operations")] += sign * entry["run_seconds"]
    found["the rest"] = max(total - found.total(), 0)
    return {part: round(seconds / found.total(), 3) for part, seconds in found.items()}


def in_onnx(model, x) -> bytes:
    file = io.BytesIO()
    torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)
    return file.getvalue()


def seconds_of(call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _turn(call) -> float:
    time.sleep(0.1)  # for the last contender's threads to park
    times = [seconds_of(call)]
    while sum(times) < 0.3:
        times.append(seconds_of(call))
    return float(f"{sorted(times)[(len(times) - 1) // 2]:.3g}")


def take_turns(calls: dict, rounds: int) -> dict[str, list[float]]:
    seconds, order = {name: [] for name in calls}, random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(calls), len(calls)):
            seconds[name].append(_turn(calls[name]))
    return seconds


def take_turns_beside_the_peak(calls: dict, rounds: int, model, x) -> dict:
    """The seconds, and those of the model's multiply-adds from registers, by exported way."""
    with FlopCounterMode(display=False) as counter, torch.inference_mode(False), torch.no_grad():
        model(x)
    kinds = {"export": "float32", "int8+export": "int8"}
    peaks = {
        ("peak", way): peak.multiplying(counter.get_total_flops() // 2, kind)
        for way, kind in kinds.items()
        if way in calls
    }
    seconds = take_turns(calls | peaks, rounds)
    return {"peak": {key[1]: seconds.pop(key) for key in peaks}, "seconds": seconds}
