"""`optimize` and `restore`.

A module gets a `forward` of its own and keeps its class, by which PyTorch's tools know it.
"""

import inspect
import operator
from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from dnnact._errors import describe
from dnnact.torch._analysis import Analysis, Opaque
from dnnact.torch._graph import frozen
from dnnact.torch._graph.rewrite import rewrite
from dnnact.torch._modules import refuse_scripting
from dnnact.torch._patch import check_model, swap_activations, unswap
from dnnact.torch._private import (
    PLAIN_TYPES,
    REPLICATING,
    TENSORS,
    has_global_hooks,
    in_backward,
    is_intercepted,
)

_Model = TypeVar("_Model", bound=nn.Module)
# For each combination of modes, hooks and dtypes that a module has been called in.
_MOST_PROGRAMS = 8
_SCRIPTING = "__prepare_scriptable__"
_OWN_KEYS = ("forward", "__reduce_ex__", _SCRIPTING, REPLICATING)
_MISWRITTEN = [getattr(operator, n) for n in ("iadd", "isub", "imul", "itruediv", "ipow", "pow")]
_STALE = object()


def _has_free_weight(module: nn.Module) -> bool:
    """As a child has that was restored or added since its parent was frozen."""
    weight, forward = vars(module)[TENSORS[0]].get("weight"), forward_of(module)
    return weight is not None and not (forward and forward.freeze) and weight.dim() > 1


def _operate(name: str, *operands: Any) -> Any:
    return getattr(operator, name)(*operands)


def _rewritten(module: nn.Module, freeze: bool) -> Analysis | None:
    """None if the module has nothing for dnnact."""
    try:
        analysis = Analysis(module, lambda forward: isinstance(forward, _Forward))
    except Opaque:
        return None
    freezes = freeze and not any(
        analysis.attribute(own, "training") or _has_free_weight(own) for own in analysis.inlined
    )
    rewrite(analysis.graph, freezes=freezes)
    return analysis if any("step" in node.meta for node in analysis.graph.nodes) else None


def _program(analysis: Analysis) -> Callable[..., Any]:
    """Runs the graph, or returns _STALE. Every call checks the conditions, so they are compiled."""
    inputs = [f"x{i}" for i in range(analysis.count)]
    source = (
        f"lambda {', '.join(inputs)}: run({', '.join([*inputs, *analysis.reads])})"
        f" if {' and '.join(analysis.conditions)} else stale"
    )
    # fx would write `a *= b` and `-1 ** a`, which mean something else for numbers.
    for node in analysis.graph.nodes:
        if node.op == "call_function" and node.target in _MISWRITTEN:
            node.target, node.args = _operate, (node.target.__name__, *node.args)
    run = GraphModule(nn.Module(), analysis.graph).forward
    program: Callable[..., Any] = eval(source, {**analysis.objects, "run": run, "stale": _STALE})
    return program


class _Forward:
    """Runs a module as a rewritten graph whose conditions hold, and otherwise as its class does."""

    def __init__(self, module: nn.Module, freeze: bool, count: int) -> None:
        self.module, self.freeze, self.count = module, freeze, count
        self._programs: list[Callable[..., Any]] = []
        self._misses = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _Forward, (self.module, self.freeze, self.count)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(type(self.module).forward.__get__(self.module))

    @property
    def __code__(self) -> CodeType:
        """torch.export reads it."""
        return type(self.module).forward.__code__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (
            torch.compiler.is_compiling()
            or kwargs
            or len(args) != self.count
            or has_global_hooks()
            or is_intercepted()
        ):
            for x in args:
                if type(x) not in PLAIN_TYPES:
                    break
            else:
                for program in self._programs:
                    if (result := program(*args)) is not _STALE:
                        return result
                if (result := self._analyse_and_run(args)) is not _STALE:
                    return result
        return type(self.module).forward(self.module, *args, **kwargs)

    def _analyse_and_run(self, args: tuple[Tensor, ...]) -> Any:
        # A checkpoint must be recomputed in the way in which it first ran.
        if in_backward():
            return _STALE
        # A module that keeps changing would spend its time here, so the tries get ever rarer.
        self._misses += 1
        if self._misses > _MOST_PROGRAMS and self._misses & (self._misses - 1):
            return _STALE
        analysis = _rewritten(self.module, self.freeze)
        if analysis is None or analysis.count != len(args):
            return _STALE
        program = _program(analysis)
        self._programs = [*self._programs[1 - _MOST_PROGRAMS :], program]
        return program(*args)

    def refuse_scripting(self) -> NoReturn:
        refuse_scripting()

    def install(self) -> nn.Module:
        methods = self, self.reduce_module, self.refuse_scripting, self.replicate_module
        vars(self.module).update(zip(_OWN_KEYS, methods, strict=True))
        return self.module

    # These two keep a shallow copy from running the original.
    def reduce_module(self, protocol: int) -> Any:
        recipe = type(self.module).__reduce_ex__(self.module, protocol)
        state = recipe[2] if len(recipe) > 2 else None
        if not isinstance(state, dict) or state.get("forward") is not self:
            return recipe
        state = {key: value for key, value in state.items() if key not in _OWN_KEYS}
        return _revive, (*recipe[:2], self.freeze, self.count), state, *recipe[3:]

    def replicate_module(self) -> nn.Module:
        replica: nn.Module = getattr(type(self.module), REPLICATING)(self.module)
        self.remove_from(replica)
        return replica

    def remove_from(self, module: nn.Module) -> None:
        for key in _OWN_KEYS:
            if key != "forward" or vars(module).get(key) is self:
                vars(module).pop(key, None)

    def retire(self) -> None:
        """A wrapper may still hold this."""
        self.count, self._programs = -1, []


def _revive(make: Any, arguments: tuple[Any, ...], freeze: bool, count: int) -> nn.Module:
    return _Forward(make(*arguments), freeze, count).install()


def forward_of(module: nn.Module) -> _Forward | None:
    """The one that `optimize` gave it, even if that has been wrapped since."""
    forward = getattr(vars(module).get(_SCRIPTING), "__self__", None)
    return forward if isinstance(forward, _Forward) else None


def _remove_forwards(model: nn.Module) -> None:
    for module in model.modules():
        if (forward := forward_of(module)) is not None:
            forward.retire()
            forward.remove_from(module)
    frozen.forget(model.parameters())


def optimize(model: _Model, *, freeze: bool = False) -> _Model:
    """Make the model's products, convolutions, norms and activations run on dnnact, and return it.

    Args:
        model: Any module. It is changed in place, and keeps its parameters and hooks.
        freeze: Your word that weights now change only through `load_state_dict` or `.to()`. In eval
            mode without grad, dnnact then keeps packed copies of them, with batch norms folded in.

    Example:
        >>> model = optimize(nn.Sequential(nn.Linear(8, 32), nn.GELU()).eval(), freeze=True)
    """
    check_model("optimize", model)
    if not isinstance(freeze, bool):
        raise TypeError(f"optimize: freeze must be True or False, got {describe(freeze)}")
    _remove_forwards(model)
    swap_activations(model)
    for module in model.modules():
        state = vars(module)
        if "forward" in state or _SCRIPTING in state or isinstance(module, torch.jit.ScriptModule):
            continue
        if (analysis := _rewritten(module, freeze)) is not None:
            _Forward(module, freeze, analysis.count).install()
    return model


def restore(model: _Model) -> _Model:
    """Undo `optimize` or `patch`, also on a copy or an unpickled model, and return it."""
    check_model("restore", model)
    _remove_forwards(model)
    for module in model.modules():
        unswap(module)
    return model
