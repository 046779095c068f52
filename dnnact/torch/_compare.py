"""`compare`: what each way to optimize a model gains and costs, on this machine."""

import statistics
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dnnact._cache import words
from dnnact._cache.cache import Cache
from dnnact._errors import describe, import_extra
from dnnact.torch._difference import difference, leaves_of
from dnnact.torch._layers.patch import check_model
from dnnact.torch._optimize import optimize, plain_copy
from dnnact.torch._private import is_profiling
from dnnact.torch._summary import summary

_SETTINGS: dict[str, dict[str, Any]] = {
    "optimize": {},
    "freeze": {"freeze": True},
    "bfloat16": {"precision": "bfloat16"},
    "int8": {"precision": "int8"},
}
_ROUNDS, _TURN_SECONDS, _MOST_CALLS = 5, 0.1, 200
_PARTS_SHOWN = 5


@dataclass(frozen=True)
class Way:
    """One row. The figures are None if it has failed, and the error also if eager has."""

    way: str
    seconds: float | None
    first_seconds: float | None
    error: float | None
    failure: Exception | None


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. Print it."""

    rows: tuple[Way, ...]
    # The name of the fastest way, the seconds of its call by part, and its counted fallbacks.
    fastest: str | None
    parts: dict[str, float]
    fallbacks: dict[str, int]

    def _cells(self, row: Way) -> str:
        if row.seconds is None or row.first_seconds is None:
            reason = str(row.failure).strip().partition("\n")[0][:200]
            return f"failed with {type(row.failure).__name__}: {reason}"
        eager = self.rows[0].seconds
        gain = f"{eager / row.seconds:.2f}x" if eager else "-"
        error = "-" if row.error is None else f"{row.error:.2g}"
        seconds, first = words.duration(row.seconds), words.duration(row.first_seconds)
        return f"{seconds:>9}{gain:>10}{first:>12}{error:>10}"

    def __str__(self) -> str:
        width = max(len(row.way) for row in self.rows) + 2
        lines = [f"{'Way':<{width}}{'Time':>9}{'Speed-up':>10}{'First call':>12}{'Error':>10}"]
        lines += [f"{row.way:<{width}}{self._cells(row)}" for row in self.rows]
        if self.parts:
            lines += ["", f"Where the time goes in {self.fastest}"]
        total = sum(self.parts.values())
        lines += [
            f"{words.share(seconds, total):>8}  {name}" for name, seconds in self.parts.items()
        ]
        if self.fallbacks:
            lines += ["", "Its calls fell back to PyTorch because"]
        lines += [f"{count:>8}  {reason}" for reason, count in self.fallbacks.items()]
        return "\n".join(map(words.printable, lines))

    __repr__ = __str__


class _Trial:
    def __init__(self, way: str, run: Callable[[Any], Any]) -> None:
        self.way, self._run, self._cache = way, run, Cache()
        self.times: list[float] = []
        self.failure: Exception | None = None
        self.error: float | None = None

    def attempt(self, work: Callable[..., Any], *args: Any) -> Any:
        try:
            return None if self.failure else work(*args)
        except Exception as error:
            self.failure = error
            return None

    def _call(self) -> tuple[float, Any]:
        torch.default_generator.manual_seed(0)  # so that each way samples alike
        with self._cache:
            start = time.perf_counter()
            result = self._run(self.model)
            return time.perf_counter() - start, result

    def start(self, model: nn.Module) -> list[Any]:
        name, _, compiles = self.way.partition("+")
        self.model = plain_copy(model)
        if name != "eager":
            optimize(self.model, **_SETTINGS[name], compile=bool(compiles))
        self.first_seconds, result = self._call()
        return [*leaves_of(result)]

    def _times(self, seconds: float) -> list[float]:
        times = [self._call()[0]]
        while sum(times) < seconds and len(times) < _MOST_CALLS:
            times.append(self._call()[0])
        return times

    def take_turn(self) -> None:
        self.times.append(statistics.median(self._times(_TURN_SECONDS)))

    def row(self) -> Way:
        if self.failure:
            return Way(self.way, None, None, None, self.failure)
        return Way(self.way, statistics.median(self.times), self.first_seconds, self.error, None)

    def parts(self) -> dict[str, float]:
        """The profiler slows Python down, so only PyTorch's own operations are taken from it."""
        self._call()
        before, times = self._cache.snapshot()["operations"], self._times(5 * _TURN_SECONDS)
        total, ours = statistics.mean(times), dict[str, float]()
        for name, own in self._cache.snapshot()["operations"].items():
            seconds = own["run_seconds"] - before.get(name, {}).get("run_seconds", 0)
            ours[f"dnnact: {name}"] = seconds / len(times)
        theirs: Counter[str] = Counter()
        with torch.autograd.profiler.profile(enabled=not is_profiling()) as profile:
            self._call()
        for event in profile.function_events if profile else ():
            is_inner = event.cpu_parent is not None and "aten::" in event.cpu_parent.name
            if event.name.startswith("aten::") and not is_inner:
                theirs[f"PyTorch: {event.name[6:]}"] += event.cpu_time_total / 1e6
        largest = dict(theirs.most_common(_PARTS_SHOWN))
        parts = (
            ours | largest | {"PyTorch: other operations": theirs.total() - sum(largest.values())}
        )
        parts["Python, and the rest"] = total - sum(parts.values())
        ranked = sorted(parts.items(), key=lambda part: -part[1])
        return {name: seconds for name, seconds in ranked if seconds > total / 1000}

    def fallbacks(self) -> dict[str, int]:
        found: Counter[str] = Counter()
        for kind in summary(self.model).kinds:
            found.update({f"{why} ({kind.name})": count for why, count in kind.fallbacks.items()})
        return dict(found.most_common(_PARTS_SHOWN))


def compare(
    model: nn.Module, run: Callable[[Any], Any] | Tensor, *, compile: bool = False
) -> Comparison:
    """Time copies of the model in each way, in turns, and measure their errors against eager's.

    Args:
        model: It is left as it is. The copies are in eval mode, and share its parameters' memory.
        run: Takes a copy and returns its results, without grad. A tensor is the copy's input.
        compile: Also try each way with `compile=True`, which takes seconds for each.

    Example:
        >>> print(compare(model, lambda m: m.encode(texts)))  # doctest: +SKIP
    """
    check_model("compare", model)
    if not (isinstance(run, Tensor) or callable(run)):
        raise TypeError(
            f"compare: run must be a function of a model or a tensor, got {describe(run)}"
        )
    if not isinstance(compile, bool):
        raise TypeError(f"compare: compile must be True or False, got {describe(compile)}")
    # A model may write to its input.
    call = (lambda own: own(run.clone())) if isinstance(run, Tensor) else run
    ways = ["eager", *_SETTINGS, *(f"{name}+compile" for name in _SETTINGS if compile)]
    trials, exact = [_Trial(way, call) for way in ways], None
    progress = import_extra("tqdm", "torch").tqdm
    bar = progress(total=len(ways) * (1 + _ROUNDS), unit="turn", leave=False)
    with bar, torch.no_grad(), torch.random.fork_rng(devices=[]):
        for trial in trials:
            bar.set_description(trial.way)
            leaves = trial.attempt(trial.start, model)
            exact = leaves if trial is trials[0] else exact
            if leaves is not None and exact is not None:
                trial.error = trial.attempt(difference, leaves, exact)
            bar.update()
        for shift in range(_ROUNDS):
            for trial in trials[shift:] + trials[:shift]:
                bar.set_description(trial.way)
                trial.attempt(trial.take_turn)
                bar.update()
        rows = tuple(trial.row() for trial in trials)
        working = [trial for trial in trials if not trial.failure]
        if not working:
            return Comparison(rows, None, {}, {})
        best = min(working, key=lambda trial: statistics.median(trial.times))
        return Comparison(rows, best.way, best.attempt(best.parts) or {}, best.fallbacks())
