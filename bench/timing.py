"""Timing one call."""

import statistics
import time
from collections.abc import Callable

_BATCHES = 7


def seconds_per_call(call: Callable[[], object], budget: float = 0.1) -> float:
    """The median over a few batches, after a warm-up, in about `budget` seconds."""
    start, calls = time.perf_counter(), 0
    while calls < 2 or time.perf_counter() - start < budget / 4:
        call()
        calls += 1
    repeats = max(1, int(budget / _BATCHES / ((time.perf_counter() - start) / calls)))
    times = []
    for _ in range(_BATCHES):
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        times.append((time.perf_counter() - start) / repeats)
    return statistics.median(times)


def taking_turns(
    calls: dict[str, Callable[[], object]], rounds: int = 5, budget: float = 0.04
) -> dict[str, float]:
    """Each call's median over rounds in which all take turns, so that drift hits all alike."""
    turns = [
        {name: seconds_per_call(call, budget) for name, call in calls.items()}
        for _ in range(rounds)
    ]
    return {name: statistics.median(turn[name] for turn in turns) for name in calls}
