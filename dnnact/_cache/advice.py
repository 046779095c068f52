"""What to change, judged by a snapshot's `waste`: the time lost since a remedy was last applied."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from dnnact._cache import words

_Snapshot: TypeAlias = Mapping[str, Any]
# The seconds at stake, what they went to, and the remedy.
_Findings: TypeAlias = Iterator[tuple[float, str, str]]

# Of a large cache, so many of the costliest are enough to judge by.
ENTRIES_WEIGHED = 100
_LEAST_SHARE = 0.01
_LEAST_SECONDS = 1e-4
# Fewer misses than this are start-up, whatever the hit rate.
_FEWEST_MISSES = 32
_FOR_NEW = {
    "shape": ("shapes", "pad to a few lengths or sizes, and build those with dnnact.warm_up(path)"),
    "params": ("parameters", "pass a value that keeps changing as an input of mul, add or prelu"),
    "layout": ("memory orders", "keep the inputs in one"),
}


def _configure(setting: str, count: int) -> str:
    return f'dnnact.configure({setting}="{math.ceil(count / 2**20)}MiB")'


def _cache_size(snapshot: _Snapshot) -> _Findings:
    calls = []
    if size := snapshot["size_needed"]:
        is_default = snapshot["is_default"]
        calls += [
            f"dnnact.configure(cache_size={size})" if is_default else f"cache.maxsize = {size}"
        ]
    if count := snapshot["cache_bytes_needed"]:
        calls += [_configure("cache_bytes", count)]
    spent = snapshot["waste"]["build_seconds_by_cause"]
    off, evicted = spent.get("cache is off", 0), spent.get("evicted earlier", 0)
    if calls:
        fault = "off" if off > evicted else "too small"
        yield (
            off + evicted,
            f"building plans again, since the cache is {fault}",
            f"use {' and '.join(calls)}",
        )


def _new_keys(snapshot: _Snapshot) -> _Findings:
    has_settled = snapshot["hit_rate"] > 0.9 and not snapshot["evictions"]
    for field, (plural, remedy) in _FOR_NEW.items():
        causes = [cause for cause in snapshot["waste"]["misses_by_cause"] if field in cause]
        count = sum(snapshot["waste"]["misses_by_cause"][cause] for cause in causes)
        if count >= _FEWEST_MISSES and not has_settled:
            seconds = sum(
                snapshot["waste"]["build_seconds_by_cause"].get(cause, 0) for cause in causes
            )
            yield seconds, f"building plans for {count} new {plural}", remedy


def _example(entries: list[_Snapshot], cost: str) -> str:
    if not entries:
        return ""
    worst = max(entries, key=lambda entry: entry[cost])
    return f", most of all in {worst['op']} on {words.inputs_of(worst)}"


def _running(snapshot: _Snapshot) -> _Findings:
    entries = snapshot["entries"]
    slow = [entry for entry in entries if "slow reference" in entry["implementation"]]
    yield (
        sum(entry["run_seconds"] for entry in slow),
        f"oneDNN's slow reference kernels{_example(slow, 'run_seconds')}",
        "try other groups, dilation or padding until dnnact.explain(...) names another kernel",
    )
    reordering = [entry for entry in entries if entry["reorder_seconds"]]
    yield (
        snapshot["waste"]["reorder_seconds"],
        f"reordering plain weights in each call{_example(reordering, 'reorder_seconds')}",
        "if they are final, use dnnact.pack(weight) or dnnact.torch.optimize(model, freeze=True)",
    )
    if count := snapshot["pool_bytes_needed"]:
        seconds = min(snapshot["waste"]["refetch_seconds"], snapshot["run_seconds"])
        yield (
            seconds,
            "fresh pages, since the pool is too small",
            f"use {_configure('pool_bytes', count)}",
        )
    if (threads := snapshot["threads"]) > 1:
        remedy = f"leave them more cores, or use dnnact.configure(num_threads={threads // 2})"
        yield snapshot["waste"]["stall_seconds"], "waiting for threads that had no core", remedy


def advise(snapshot: _Snapshot) -> list[str]:
    """A sentence for each change that is worth making, the most valuable first."""
    findings = sorted([*_cache_size(snapshot), *_new_keys(snapshot), *_running(snapshot)])
    total = max(snapshot["run_seconds"] + snapshot["build_seconds"], _LEAST_SECONDS)
    return [
        f"About {words.duration(seconds)} ({seconds / total:.0%} of dnnact's time)"
        f" went to {cause}: {remedy}."
        for seconds, cause, remedy in reversed(findings)
        if seconds > max(_LEAST_SHARE * total, _LEAST_SECONDS)
    ]
