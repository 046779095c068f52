"""Finds the layers that int8 harms most, in a number of runs that grows with their logarithm.

One run shows each layer's own error. That says little of what later layers make of it, so it only
orders the search. The search runs the model with some layers in int8, and splits the groups that do
the most harm. It relies on the harms of independent errors adding up.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dnnact.torch._compare.difference import Difference
from dnnact.torch._compare.table import SensitiveLayer
from dnnact.torch._layers import known
from dnnact.torch._ops import frozen
from dnnact.torch._optimize import optimize, plain_copy

MOST_LAYERS = 5
# The search ends once the layers that it has found explain this share of the harm.
_ENOUGH = 0.8
# Layers are worth keeping exact if each does the first share of it, and all together the second.
_LEAST_EACH, _LEAST_TOGETHER = 0.1, 0.5


class Findings(NamedTuple):
    layers: tuple[SensitiveLayer, ...]
    # Those worth keeping exact, if a few cause most of the harm.
    culprits: tuple[str, ...]


class _Group(NamedTuple):
    names: Sequence[str]
    difference: Difference


def _is_rounded(module: nn.Module) -> bool:
    layer = known.layer_of(module)
    if layer is None or layer.forward not in (known.linear, known.transposed_linear):
        return False
    shape = module.get_parameter("weight").shape
    shape = shape if layer.forward is known.linear else shape[::-1]
    return frozen.precision_for(frozen.freeze_of(module), shape, None, False) is not None


class _Search:
    def __init__(self, model: nn.Module, measure: Callable[[nn.Module], Difference]) -> None:
        self._model, self._measure = optimize(plain_copy(model), precision="int8"), measure
        self.layers = {name: own for name, own in self._model.named_modules() if _is_rounded(own)}
        self._settings = {name: frozen.freeze_of(own) for name, own in self.layers.items()}
        self.runs = 0

    def by_own_error(self) -> list[str]:
        """The layers that ran, worst first. Each gets the exact input."""
        errors, sizes = defaultdict[nn.Module, float](float), defaultdict[nn.Module, float](float)

        def correct(layer: nn.Module, args: Any, kwargs: Any, rounded: Tensor) -> Tensor:
            exact: Tensor = type(layer).forward(layer, *args, **kwargs)
            errors[layer] += float((rounded.double() - exact).square().sum().nan_to_num(0))
            sizes[layer] += float(exact.double().square().sum().nan_to_num(0))
            return exact

        hooks = [
            own.register_forward_hook(correct, prepend=True, with_kwargs=True)
            for own in self.layers.values()
        ]
        self._measure(self._model)
        for hook in hooks:
            hook.remove()
        shares = {name: errors[own] / sizes[own] for name, own in self.layers.items() if sizes[own]}
        return sorted(shares, key=lambda name: -shares[name])

    def tried(self, names: Sequence[str]) -> _Group:
        """With only these layers in int8."""
        for module in self._model.modules():
            vars(module).pop(frozen.SETTING, None)
        for name in names:
            frozen.set_freeze(self.layers[name], self._settings[name])
        self.runs += 1
        return _Group(names, self._measure(self._model))


def _harm(group: _Group) -> float:
    return group.difference.harm


def _doubling(names: Sequence[str]) -> list[Sequence[str]]:
    """Groups of 1, 1, 2, 4 and so on, since the first are the likeliest."""
    ends = [2**power for power in range(max(len(names) - 1, 0).bit_length() + 1)]
    return [names[start:end] for start, end in zip([0, *ends], ends, strict=False) if names]


@torch.no_grad()
def find_sensitive(
    model: nn.Module, measure: Callable[[nn.Module], Difference], total: Difference
) -> Findings:
    """`measure` runs a copy and holds its results against eager's. `total` is int8's."""
    search = _Search(model, measure)
    if not search.layers or total.harm == 0:
        return Findings((), ())
    names = search.by_own_error()
    waiting, groups = _doubling(names), list[_Group]()
    most_runs = 3 * math.ceil(math.log2(len(names) + 1))
    while True:
        singles = sorted((own for own in groups if len(own.names) == 1), key=_harm, reverse=True)
        singles = singles[:MOST_LAYERS]
        others = [own for own in groups if len(own.names) > 1]
        if sum(map(_harm, singles)) >= _ENOUGH * total.harm:
            break
        if waiting:
            groups.append(search.tried(waiting.pop(0)))
        elif others and search.runs < most_runs:
            # Harm in all would never lead down to a layer, and harm for each would miss one.
            worst = max(others, key=lambda own: _harm(own) / math.sqrt(len(own.names)))
            groups.remove(worst)
            middle = len(worst.names) // 2
            waiting = [worst.names[:middle], worst.names[middle:]]
        else:
            break
    culprits = [own for own in singles if _harm(own) >= _LEAST_EACH * total.harm]
    are_few = 2 * len(culprits) <= len(names)
    if not are_few or sum(map(_harm, culprits)) < _LEAST_TOGETHER * total.harm:
        culprits = []
    layers = tuple(SensitiveLayer(own.names[0], own.difference.figure) for own in singles)
    return Findings(layers, tuple(own.names[0] for own in culprits))
