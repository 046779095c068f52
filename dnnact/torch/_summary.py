"""`summary`: which of a model's modules run on dnnact, and how their calls have gone."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from dnnact import _core
from dnnact._settings import configure
from dnnact.torch._capture import attention, backend
from dnnact.torch._capture.method import MOST_LEVELS, forward_of, is_listed
from dnnact.torch._lowering.programs import PROGRAMS
from dnnact.torch._nn.activations import Activation, DropIn
from dnnact.torch._nn.patch import bypassed_modules, check_model, find_swap, new_forward
from dnnact.torch._ops.fallback import Record, record_of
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"fallbacks": {}} | state)  # which a pickle of b4a235d lacks


@dataclass(frozen=True)
class Summary:
    """What `summary` found. Print it."""

    kinds: tuple[Kind, ...]
    # Of compiled graphs: how often their programs ran, why any were cut, and how often each other
    # operation ran on PyTorch.
    programs: int = 0
    program_fallbacks: dict[str, int] = field(default_factory=dict)
    left_to_pytorch: dict[str, int] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"program_fallbacks": {}, "left_to_pytorch": {}} | state)

    def __str__(self) -> str:
        width = max([len("Module"), *(len(kind.name) for kind in self.kinds)])
        lines = [f"{'Module':<{width}}  Count  On dnnact    Calls  Fallbacks  Why not"]
        for kind in self.kinds:
            counts = f"{kind.count:>5}  {kind.on_dnnact:>9}  {kind.calls:>7}"
            counts += f"  {sum(kind.fallbacks.values()):>9}"
            reasons = "; ".join({**kind.reasons, **kind.fallbacks})
            lines.append(f"{kind.name:<{width}}  {counts}  {reasons}".rstrip())
        if self.programs or self.program_fallbacks or self.left_to_pytorch:
            lines += ["", f"Calls of compiled programs: {self.programs}"]
        for title, counted in [
            ("Programs were cut because", self.program_fallbacks),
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
    chosen = configure()["backend"]
    if isinstance(module, _CONVOLUTIONS):
        if not _core.onednn_version() or module.weight.dtype is torch.float64:
            return "convolutions need oneDNN, and a dtype other than float64"
        if chosen == "simd":
            return "backend 'simd' has no convolution"
    return "backend 'cuda' lacks it" if chosen == "cuda" else None


def _why_not(module: nn.Module, folded: set[Any]) -> str | None:
    """Of a module that has not run, or not come to dnnact."""
    if isinstance(module, DropIn | Activation) or (module in folded and not forward_of(module)):
        return None
    if parametrize.is_parametrized(module) and not forward_of(module):
        return "it is parametrized"
    if forward_of(module) is not None:
        return _why_not_parameters(module)
    if "forward" in vars(module):
        return "its forward is wrapped"
    if find_swap(module) or ((new := new_forward(module, False)) and new.lowered(1)[1]):
        return "optimize has not been called"
    if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
        return "it is folded only into a convolution, in eval mode without grad"
    return "dnnact does not have what it computes"


def _covered(model: nn.Module) -> set[Any]:
    """The modules that a fused call would cover."""
    forwards = [own for module in model.modules() if (own := forward_of(module)) and own.count]
    steps = [step for forward in forwards for step in forward.lowered(MOST_LEVELS)[1]]
    return {owner for step in steps for owner in step.owners}


def _compiled_records(model: nn.Module) -> dict[Any, list[Record]]:
    """By the name of their modules' class, or in a tuple by the name of what else they count."""
    root, found = type(getattr(model, "_orig_mod", model)).__name__, defaultdict(list)
    for parameter in model.parameters():
        for owner, record in [*vars(parameter).get(backend.RECORDS, {}).items()]:
            found[(owner,) if type(owner) is str else owner[1] if owner else root].append(record)
    return found


def _fallbacks(records: list[Record]) -> dict[str, int]:
    return dict(sum((Counter(r.fallbacks) for r in records), Counter[str]()).most_common())


def summary(model: nn.Module) -> Summary:
    """Each kind of module that does work itself: how many run on dnnact, why the others do not,
    and how many calls have run on dnnact or fallen back to PyTorch."""
    check_model("summary", model)
    bypassed, compiled = bypassed_modules(model), _compiled_records(model)
    counted = {m: r for m in model.modules() if (r := record_of(m)).calls or r.fallbacks}
    folded = set() if counted else _covered(model)
    unused = {m.out_proj for m in model.modules() if isinstance(m, nn.MultiheadAttention)}
    found: dict[str, Counter[str | None]] = defaultdict(Counter)
    records = defaultdict(list, {name: [*own] for name, own in compiled.items()})
    for module in model.modules():
        name, own = type(module).__name__, [counted[module]] if module in counted else []
        records[name] += own
        ran = [r for r in own or compiled.get(name, []) if r.calls or r.fallbacks]
        reason: str | None
        if ran:
            reason = None if any(record.calls for record in ran) else next(iter(ran[0].fallbacks))
        elif module in bypassed:
            reason = "in inference, TransformerEncoderLayer runs as one kernel of PyTorch's"
        elif module in unused:
            reason = "MultiheadAttention reads its weight, and never calls it"
        elif attention.is_attention(module):
            reason = attention.why_not(module)
        elif is_listed(module) or parametrize.is_parametrized(module):
            reason = _why_not(module, folded)
        else:
            continue
        found[name][reason] += 1
    kinds = []
    for name, counts in sorted(found.items(), key=lambda item: (-item[1][None], item[0])):
        calls = sum(record.calls for record in records[name])
        reasons = {reason: count for reason, count in counts.items() if reason}
        kinds.append(
            Kind(name, counts.total(), counts[None], reasons, calls, _fallbacks(records[name]))
        )
    programs, left = records[(PROGRAMS,)], _fallbacks(records[(backend.LEFT,)])
    return Summary(tuple(kinds), sum(r.calls for r in programs), _fallbacks(programs), left)
