"""`summary`: which of a model's modules run on dnnact, and how their calls have gone."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.nn.utils import parametrize

from dnnact._settings import configure
from dnnact.torch._compile import counts
from dnnact.torch._compile.counts import Counts, Totals
from dnnact.torch._layers import attention
from dnnact.torch._layers.activations import Activation, DropIn
from dnnact.torch._layers.known import layer_of
from dnnact.torch._layers.patch import bypassed_modules, check_model, find_swap
from dnnact.torch._layers.replacement import replacement_of
from dnnact.torch._ops.dtypes import dtype_name
from dnnact.torch._ops.fallback import Record, record_of
from dnnact.torch._ops.originals import is_attention
from dnnact.torch._private import PLAIN_TYPES

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


@dataclass(frozen=True)
class Kind:
    """The modules of one class."""

    name: str
    count: int
    on_dnnact: int
    # Why the others are not, with how many each reason is for.
    reasons: dict[str, int]
    # The calls on dnnact since `optimize`, and the number that went to PyTorch for each reason.
    calls: int = 0
    fallbacks: dict[str, int] = field(default_factory=dict)
    # The calls on dnnact again, by the precision at which they ran: "int8", or a dtype's name.
    precisions: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Summary:
    """What `summary` found. Print it."""

    kinds: tuple[Kind, ...]
    # Of compiled graphs: how often their programs ran, why any did not, how often each other
    # operation ran on PyTorch, and how many graphs were built.
    programs: int = 0
    program_fallbacks: dict[str, int] = field(default_factory=dict)
    left_to_pytorch: dict[str, int] = field(default_factory=dict)
    graphs: int = 0

    def __str__(self) -> str:
        width = max([len("Module"), *(len(kind.name) for kind in self.kinds)])
        precisions = [", ".join(kind.precisions) for kind in self.kinds]
        room = max(map(len, ["Precision", *precisions]))
        lines = [
            f"{'Module':<{width}}  Count  On dnnact    Calls  {'Precision':<{room}}"
            "  Fallbacks  Why not"
        ]
        for kind, precision in zip(self.kinds, precisions, strict=True):
            cells = f"{kind.count:>5}  {kind.on_dnnact:>9}  {kind.calls:>7}  {precision:<{room}}"
            cells += f"  {sum(kind.fallbacks.values()):>9}"
            reasons = "; ".join({**kind.reasons, **kind.fallbacks})
            lines.append(f"{kind.name:<{width}}  {cells}  {reasons}".rstrip())
        if self.graphs or self.programs or self.program_fallbacks or self.left_to_pytorch:
            lines += ["", f"Graphs built: {self.graphs}"]
            lines.append(f"Calls of compiled programs: {self.programs}")
        for title, counted in [
            ("Programs fell back because", self.program_fallbacks),
            ("Left to PyTorch", self.left_to_pytorch),
        ]:
            if counted:
                lines.append(f"{title}: " + ", ".join(f"{n} ({c})" for n, c in counted.items()))
        return "\n".join(lines)

    __repr__ = __str__


def _why_not_parameters(module: nn.Module) -> str | None:
    parameters = list(module.parameters(recurse=False))
    if any(type(parameter) not in PLAIN_TYPES for parameter in parameters):
        return "its parameters are of a tensor subclass"
    if not all(parameter.is_cpu for parameter in parameters):
        return "it is not on the CPU"
    if isinstance(module, _CONVOLUTIONS) and module.weight.dtype is torch.float64:
        return "dnnact has no float64 convolution"
    return "backend 'cuda' lacks it" if configure()["backend"] == "cuda" else None


def _why_not(module: nn.Module) -> str | None:
    """Of a module that has not run, or not come to dnnact."""
    if isinstance(module, DropIn | Activation):
        return None
    if parametrize.is_parametrized(module):
        return "it is parametrized"
    if layer_of(module) and replacement_of(module):
        return _why_not_parameters(module)
    if "forward" in vars(module) and not replacement_of(module):
        return "its forward is wrapped"
    if layer_of(module) or find_swap(module):
        return "optimize has not been called"
    if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
        return "only a compiled model folds it into a convolution"
    return "dnnact does not know its class"


def _does_work(module: nn.Module) -> bool:
    """Itself, and is no mere container."""
    if parametrize.is_parametrized(module) or not list(module.children()):
        return True
    return bool(list(module.parameters(recurse=False)))


def _attends(module: nn.Module) -> bool:
    """Itself, and not through a child."""
    inner = (own for child in module.children() for own in child.modules())
    attends, *others = (is_attention(type(own).__name__) for own in (module, *inner))
    return attends and not any(others)


def _compiled_counts(model: nn.Module) -> list[tuple[str, Totals]]:
    """Each with the name of the class whose `forward` was compiled."""
    root = type(getattr(model, "_orig_mod", model)).__name__
    found = [(root, vars(parameter).get(counts.ATTRIBUTE)) for parameter in model.parameters()]
    for module in model.modules():
        if (replacement := replacement_of(module)) and replacement.compiled:
            found.append((type(module).__name__, replacement.compiled.counts))
    return [(name, own.totals()) for name, own in found if isinstance(own, Counts)]


def _total(tallies: Iterable[dict[str, int] | dict[str | torch.dtype, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for tally in tallies:
        for key, count in list(tally.items()):  # another thread may be counting
            total[dtype_name(key) if isinstance(key, torch.dtype) else key] += count
    return dict(total.most_common())


class _Reasons:
    """Why a module does not run on dnnact, or None if it does."""

    def __init__(self, model: nn.Module, has_run: bool) -> None:
        self._bypassed, self._has_run = bypassed_modules(model), has_run
        self._unused = {m.out_proj for m in model.modules() if isinstance(m, nn.MultiheadAttention)}

    def of(self, module: nn.Module, records: list[Record]) -> str | None:
        if any(record.calls for record in records):
            return None
        if fallbacks := _total(record.fallbacks for record in records):
            return next(iter(fallbacks))
        if module in self._bypassed:
            return "in inference, TransformerEncoderLayer runs as one kernel of PyTorch's"
        if module in self._unused:
            return "MultiheadAttention reads its weight, and never calls it"
        if not _attends(module):
            return _why_not(module)
        has_run = self._has_run or any(record_of(child).calls for child in module.modules())
        return attention.why_not(module) or (attention.NOT_THROUGH_SDPA if has_run else None)


def summary(model: nn.Module) -> Summary:
    """Each kind of module that does work itself: how many run on dnnact, why the others do not,
    and how many calls have run on dnnact or fallen back to PyTorch."""
    check_model("summary", model)
    compiled = _compiled_counts(model)
    in_graphs: defaultdict[str, list[Record]] = defaultdict(list)
    for root, own in compiled:
        for name, record in list(own.modules.items()):
            in_graphs[root if name is None else name].append(record)
    reasons = _Reasons(model, has_run=bool(in_graphs))
    found: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
    records: defaultdict[str, list[Record]] = defaultdict(list)
    for module in model.modules():
        name, record = type(module).__name__, record_of(module)
        ran = [own for own in (record, *in_graphs[name]) if own.calls or own.fallbacks]
        if ran or _does_work(module) or _attends(module):
            found[name][reasons.of(module, ran)] += 1
            records[name].append(record)
    kinds = []
    for name, tally in sorted(found.items(), key=lambda item: (-item[1][None], item[0])):
        together = records[name] + in_graphs[name]
        precisions = _total(record.calls for record in together)
        kind = Kind(
            name,
            count=tally.total(),
            on_dnnact=tally[None],
            reasons={reason: count for reason, count in tally.items() if reason},
            calls=sum(precisions.values()),
            fallbacks=_total(record.fallbacks for record in together),
            precisions=precisions,
        )
        kinds.append(kind)
    return Summary(
        tuple(kinds),
        programs=sum(_total(own.programs.calls for _, own in compiled).values()),
        program_fallbacks=_total(own.programs.fallbacks for _, own in compiled),
        left_to_pytorch=_total(own.left_to_pytorch for _, own in compiled),
        graphs=sum(own.graphs for _, own in compiled),
    )
