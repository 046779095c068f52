"""`compare`: times each way on this machine, and measures its error."""

import glob
import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dnnact._cache.cache import Cache
from dnnact._errors import describe, import_extra
from dnnact._model.model import Model
from dnnact.torch._compare.difference import Difference, difference, leaves_of
from dnnact.torch._compare.sensitivity import Findings, find_sensitive
from dnnact.torch._compare.table import Comparison, Remedy, Way
from dnnact.torch._export.export import export
from dnnact.torch._layers.patch import check_model
from dnnact.torch._optimize import optimize, plain_copy
from dnnact.torch._private import is_profiling
from dnnact.torch._roles import output_layers
from dnnact.torch._summary import summary

_SETTINGS: dict[str, dict[str, Any]] = {
    "optimize": {},
    "freeze": {"freeze": True},
    "bfloat16": {"precision": "bfloat16"},
    "int8": {"precision": "int8"},
}
_ROUNDS, _TURN_SECONDS, _MOST_CALLS = 5, 0.1, 200
_PARTS_SHOWN = 5


class Task(NamedTuple):
    timed: Callable[[Any], Any]
    # Gives the results whose error counts, if those are not the timed ones.
    scored: Callable[[Any], Any] | None = None
    # Keywords for `export`, if both functions take an exported model too.
    example: Mapping[str, Any] | None = None


class _Trial:
    def __init__(self, way: str, task: Task, exact: Sequence[str] = ()) -> None:
        self.way, self.exact, self._task, self._cache = way, tuple(exact), task, Cache()
        self.times: list[float] = []
        self.failure: Exception | None = None
        self.difference = Difference(None)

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
            result = self._task.timed(self.model)
            return time.perf_counter() - start, result

    def start(self, model: nn.Module) -> list[Any]:
        """Gives the results."""
        name, _, ending = self.way.partition("+")
        self.model: nn.Module | Model = plain_copy(model)
        if "export" in (name, ending):
            precision = _SETTINGS.get(name, {}).get("precision")
            self.model = export(model, kwargs=self._task.example, precision=precision)
        elif name != "eager":
            optimize(self.model, **_SETTINGS[name], exact=self.exact, compile=bool(ending))
        self.first_seconds, result = self._call()
        if self._task.scored is None:
            return [*leaves_of(result)]
        with self._cache:
            return [*leaves_of(self._task.scored(self.model))]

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
        error, *others = self.difference
        return Way(
            self.way, statistics.median(self.times), self.first_seconds, error, None, *others
        )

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
        for kind in summary(self.model).kinds if isinstance(self.model, nn.Module) else ():
            found.update({f"{why} ({kind.name})": count for why, count in kind.fallbacks.items()})
        return dict(found.most_common(_PARTS_SHOWN))


def compare(
    model: nn.Module, run: Callable[[Any], Any] | Tensor, *, compile: bool = False
) -> Comparison:
    """Time copies of the model in each way, in turns, and measure their errors against eager's.

    It also looks for the layers that int8 harms most.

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
    return run_comparison(model, Task(call), compile)


def _find_remedy(
    model: nn.Module, task: Task, exact: list[Any], int8: _Trial, bar: Any
) -> tuple[Findings, _Trial | None]:
    vocabularies = {layer.out_features for layer in output_layers(model.modules())}

    def measure(own: nn.Module) -> Difference:
        bar.total += 1
        torch.default_generator.manual_seed(0)
        with Cache():
            found = difference([*leaves_of((task.scored or task.timed)(own))], exact, vocabularies)
        bar.update()
        return found

    bar.set_description("sensitive layers")
    findings = find_sensitive(model, measure, int8.difference)
    if not findings.culprits:
        return findings, None
    trial = _Trial("int8", task, [glob.escape(name) for name in findings.culprits])
    trial.difference = difference(trial.start(model), exact, vocabularies)
    bar.total += _ROUNDS
    return findings, trial if trial.difference.figure < int8.difference.figure else None


def run_comparison(model: nn.Module, task: Task, compile: bool) -> Comparison:
    ways = ["eager", *_SETTINGS, *(f"{name}+compile" for name in _SETTINGS if compile)]
    ways += [] if task.example is None else ["export", "int8+export"]
    trials, exact = [_Trial(way, task) for way in ways], None
    vocabularies = {layer.out_features for layer in output_layers(model.modules())}
    progress = import_extra("tqdm", "torch").tqdm
    # It shows only on a terminal.
    bar = progress(total=len(ways) * (1 + _ROUNDS), unit="turn", leave=False, disable=None)
    with bar, torch.no_grad(), torch.random.fork_rng(devices=[]):
        for trial in trials:
            bar.set_description(trial.way)
            leaves = trial.attempt(trial.start, model)
            exact = leaves if trial is trials[0] else exact
            if leaves is not None and exact is not None:
                found = trial.attempt(difference, leaves, exact, vocabularies)
                trial.difference = found or trial.difference
            bar.update()
        int8, findings, mended = trials[ways.index("int8")], Findings((), ()), None
        if exact is not None:
            found = int8.attempt(_find_remedy, model, task, exact, int8, bar)
            findings, mended = found or (findings, None)
        timed = trials + ([mended] if mended else [])
        for shift in range(_ROUNDS):
            for trial in timed[shift:] + timed[:shift]:
                bar.set_description(trial.way)
                trial.attempt(trial.take_turn)
                bar.update()
        rows = tuple(trial.row() for trial in trials)
        working = [trial for trial in trials if not trial.failure]
        if not working:
            return Comparison(rows, None, {}, {})
        remedy = None
        if mended and not (mended.failure or int8.failure):
            remedy = Remedy(mended.exact, mended.row())
        best = min(working, key=lambda trial: statistics.median(trial.times))
        parts = best.attempt(best.parts) or {}
        return Comparison(rows, best.way, parts, best.fallbacks(), findings.layers, remedy)
