"""Timing whole models, and getting them to the other engines."""

import io
import random
import time

import torch


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


def exported(model, x) -> bytes:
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
