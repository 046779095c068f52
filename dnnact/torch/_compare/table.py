"""What `compare` gives, and how it is printed."""

from dataclasses import dataclass

from dnnact._cache import words
from dnnact._errors import first_line


@dataclass(frozen=True)
class Way:
    """One row. The figures are None if it has failed, and the errors also if eager has."""

    way: str
    seconds: float | None
    first_seconds: float | None
    error: float | None
    failure: Exception | None
    # Over the rows of the results. The last is for a language model's logits.
    agreement: float | None = None
    worst_cosine: float | None = None
    divergence: float | None = None


@dataclass(frozen=True)
class SensitiveLayer:
    """`error` is the model's with this layer alone in int8: its KL divergence, if it has one."""

    name: str
    error: float


@dataclass(frozen=True)
class Remedy:
    """int8 with a few layers kept exact."""

    exact: tuple[str, ...]
    row: Way


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. Print it."""

    rows: tuple[Way, ...]
    # The name of the fastest way, the seconds of its call by part, and its counted fallbacks.
    fastest: str | None
    parts: dict[str, float]
    fallbacks: dict[str, int]
    # The layers that int8 harms most, worst first.
    sensitive: tuple[SensitiveLayer, ...] = ()
    remedy: Remedy | None = None

    @property
    def _has_divergence(self) -> bool:
        return self.rows[0].divergence is not None

    def _cells(self, row: Way) -> str:
        if row.seconds is None or row.first_seconds is None:
            return f"failed with {type(row.failure).__name__}: {first_line(str(row.failure)):.200}"
        eager = self.rows[0].seconds
        gain = f"{eager / row.seconds:.2f}x" if eager else "-"
        seconds, first = words.duration(row.seconds), words.duration(row.first_seconds)
        cells = f"{seconds:>9}{gain:>10}{first:>12}{_figure(row.agreement, '.1%'):>11}"
        cells += f"{_figure(row.worst_cosine, '.4f'):>14}"
        if self._has_divergence:
            cells += f"{_figure(row.divergence, '.2g'):>15}"
        return f"{cells}{_figure(row.error, '.2g'):>10}"

    def _advice(self) -> list[str]:
        measure = "KL divergence" if self._has_divergence else "error"
        lines = ["", f"The {measure} with one layer in int8"] if self.sensitive else []
        lines += [f"{layer.error:>8.2g}  {layer.name}" for layer in self.sensitive]
        if self.remedy is None:
            return lines
        before, after = next(row for row in self.rows if row.way == "int8"), self.remedy.row
        errors = [own.divergence if self._has_divergence else own.error for own in (before, after)]
        seconds = [words.duration(own.seconds or 0) for own in (before, after)]
        return [
            *lines,
            "",
            f"This takes int8's {measure} from {errors[0]:.2g} to {errors[1]:.2g},"
            f" and its time from {seconds[0]} to {seconds[1]}:",
            f"exact={list(self.remedy.exact)}",
        ]

    def __str__(self) -> str:
        width = max(len(row.way) for row in self.rows) + 2
        head = f"{'Way':<{width}}{'Time':>9}{'Speed-up':>10}{'First call':>12}{'Agreement':>11}"
        head += f"{'Worst cosine':>14}"
        if self._has_divergence:
            head += f"{'KL divergence':>15}"
        lines = [f"{head}{'Error':>10}"]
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
        return "\n".join(map(words.printable, lines + self._advice()))

    __repr__ = __str__
