"""`summary`: which of a model's modules run on dnnact."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.utils import parametrize

from dnnact import _core
from dnnact._settings import configure
from dnnact.torch._modules import Activation, Unscriptable
from dnnact.torch._optimize import _rewritten, forward_of
from dnnact.torch._patch import _find_swap, bypassed_modules, check_model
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


@dataclass(frozen=True)
class Summary:
    """What `summary` found. Print it."""

    kinds: tuple[Kind, ...]

    def __str__(self) -> str:
        width = max([len("Module"), *(len(kind.name) for kind in self.kinds)])
        lines = [f"{'Module':<{width}}  Count  On dnnact  Why not"]
        for kind in self.kinds:
            reasons = "; ".join(
                f"{reason} ({count})" if len(kind.reasons) > 1 else reason
                for reason, count in kind.reasons.items()
            )
            lines.append(
                f"{kind.name:<{width}}  {kind.count:>5}  {kind.on_dnnact:>9}  {reasons}".rstrip()
            )
        return "\n".join(lines)

    __repr__ = __str__


def _why_not_parameters(module: nn.Module) -> str | None:
    parameters = list(module.parameters(recurse=False))
    if any(type(parameter) not in PLAIN_TYPES for parameter in parameters):
        return "its parameters are of a tensor subclass"
    if not all(parameter.is_cpu for parameter in parameters):
        return "it is not on the CPU"
    backend = configure()["backend"]
    if isinstance(module, _CONVOLUTIONS):
        if not _core.onednn_version() or module.weight.dtype is torch.float64:
            return "convolutions need oneDNN, and a dtype other than float64"
        if backend == "simd":
            return "backend 'simd' has no convolution"
    return "backend 'cuda' lacks it" if backend == "cuda" else None


def _why_not(module: nn.Module, folded: set[nn.Module]) -> str | None:
    if isinstance(module, Unscriptable | Activation) or module in folded:
        return None
    if parametrize.is_parametrized(module):
        return "it is parametrized"
    if forward_of(module) is not None:
        return _why_not_parameters(module)
    if "forward" in vars(module):
        return "its forward is wrapped"
    if _find_swap(module) or _rewritten(module, False):
        return "optimize has not been called"
    if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
        return "it is folded only into a convolution, in eval mode"
    return "dnnact does not have what it computes"


def _folded_norms(model: nn.Module) -> set[nn.Module]:
    found = set()
    for module in model.modules():
        if forward_of(module) and (analysis := _rewritten(module, False)):
            found |= {norm for node, norm in analysis.batch_norms.items() if "merged" in node.meta}
    return found


def summary(model: nn.Module) -> Summary:
    """Each kind of module that does work itself, how many run on dnnact, and why others do not."""
    check_model("summary", model)
    bypassed, folded = bypassed_modules(model), _folded_norms(model)
    unused = {m.out_proj for m in model.modules() if isinstance(m, nn.MultiheadAttention)}
    found: dict[str, Counter[str | None]] = defaultdict(Counter)
    for module in model.modules():
        reason: str | None
        if module in bypassed:
            reason = "in inference, TransformerEncoderLayer runs as one kernel of PyTorch's"
        elif module in unused:
            reason = "MultiheadAttention reads its weight, and never calls it"
        elif (
            [*module.children()]
            and not [*module.parameters(recurse=False)]
            and not parametrize.is_parametrized(module)
        ):
            continue
        else:
            reason = _why_not(module, folded)
        found[type(module).__name__][reason] += 1
    return Summary(
        tuple(
            Kind(name, counts.total(), counts[None], {r: n for r, n in counts.items() if r})
            for name, counts in sorted(found.items(), key=lambda item: (-item[1][None], item[0]))
        )
    )
