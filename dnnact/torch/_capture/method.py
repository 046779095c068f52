"""The `forward` that a module is given. It keeps its class, by which PyTorch's tools know it."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, NoReturn, cast

import torch
from torch import nn
from torch.nn.utils import parametrize

from dnnact.torch import _private
from dnnact.torch._capture.compiled import UNCOMPILED, Compiled
from dnnact.torch._capture.forward import Capture
from dnnact.torch._lowering import frozen
from dnnact.torch._lowering.patterns import lower, lower_gates
from dnnact.torch._lowering.programs import PROGRAMS
from dnnact.torch._lowering.steps import to_function
from dnnact.torch._ops.fallback import Record, record_of
from dnnact.torch._private import LOADING, PLAIN_TYPES, REPLICATING, in_compiled_call, is_watched

# For each combination of modes, hooks and dtypes that a module has been called in.
_MOST_PROGRAMS = 8
# A model that is nested more deeply is captured in parts.
MOST_LEVELS = 24
_SCRIPTING = "__prepare_scriptable__"
_OWN_KEYS = ("forward", "__reduce_ex__", _SCRIPTING, REPLICATING, LOADING)
_STALE, _PLAIN = object(), object()


def refuse_scripting(_: object) -> NoReturn:
    raise RuntimeError(
        "torch.jit.script cannot compile a module that runs on dnnact;"
        " call dnnact.torch.restore(model) first"
    )


def is_listed(module: nn.Module) -> bool:
    """Whether it has work of its own, and is no mere container."""
    return not [*module.children()] or bool([*module.parameters(recurse=False)])


def _has_global_hooks() -> bool:
    """Less those of FlopCounterMode, which has nothing to count in an activation."""
    hooks = (hook for table in _private.global_hooks() for hook in table.values())
    return any(getattr(hook, "__module__", "") != "torch.utils.module_tracker" for hook in hooks)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_forward_of(kind: Any, function: Any) -> bool:
    """A guard for each module would keep Dynamo from skipping the others. The backend has one for
    each class."""
    return kind.forward is function


@functools.lru_cache(1024)
def _forward_like(original: Any) -> Any:
    """It has no state, so a tool may bind it again."""

    @functools.wraps(original)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            if _is_forward_of(type(self), original):
                return original(self, *args, **kwargs)
        elif not in_compiled_call():
            own = forward_of(self)
            if own and own.module is self and (result := own.run(args, kwargs)) is not _PLAIN:
                return result
        return type(self).forward(self, *args, **kwargs)

    # torch.compile counts recompilations by code object.
    forward.__code__ = forward.__code__.replace()  # type: ignore[attr-defined]
    return forward


class Forward:
    """Runs a module as a lowered graph whose guards hold, and otherwise as its class does.

    `count` is the number of its arguments. With `gates_only`, which is for `patch`, nothing but the
    gate of an MLP is lowered. If it `compiles`, calls without grad go to torch.compile first.
    """

    def __init__(
        self,
        module: nn.Module,
        freeze: frozen.Freeze,
        count: int,
        gates_only: bool = False,
        compiles: bool = False,
    ) -> None:
        self.compiles, self._compiled = compiles, cast(Compiled | None, None)
        self.module, self.freeze, self.count, self.gates_only = module, freeze, count, gates_only
        self.method = MethodType(_forward_like(type(module).forward), module)
        # Those that do not fuse, and those that do.
        self._programs: list[list[Any]] = [[], []]
        self._misses = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Forward, (self.module, *self._settings())

    def _settings(self) -> tuple[Any, ...]:
        return self.freeze, self.count, self.gates_only, self.compiles

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A wrapper in a pickle of b4a235d holds this object in the place of `method`."""
        return self.method(*args, **kwargs)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.compiles and not (torch.is_grad_enabled() or is_watched()):
            self._compiled = self._compiled or Compiled(self.module, _find_freezes)
            if (result := self._compiled(self.module, args, kwargs)) is not UNCOMPILED:
                return result
        if not self.count:
            return _PLAIN
        if kwargs or len(args) != self.count:
            return self._leave("it is called with keyword arguments")
        for x in args:
            if type(x) not in PLAIN_TYPES:
                return self._leave("an argument is of a subclass, or not a tensor")
        if self.gates_only and _has_global_hooks():
            return _PLAIN
        grad = torch.is_grad_enabled()
        fuses = not (grad or self.gates_only or is_watched())
        for program in self._programs[fuses]:
            if (result := program(*args)) is not _STALE:
                return result
        # A module that keeps changing would spend its time here, so the tries get ever rarer. But
        # a checkpoint must be recomputed in the way in which it first ran.
        self._misses += not grad
        if not grad and self._misses > _MOST_PROGRAMS and self._misses & (self._misses - 1):
            return self._leave("its attributes keep changing")
        program = self._program(fuses)
        self._forget_replaced_children()
        self._programs[fuses] = [*self._programs[fuses][1 - _MOST_PROGRAMS :], program]
        return _PLAIN if (result := program(*args)) is _STALE else result

    def _leave(self, reason: str) -> object:
        if is_listed(self.module):
            record_of(self.module).fallbacks[reason] += 1
        return _PLAIN

    def _forget_replaced_children(self) -> None:
        own = {*self.module.modules()}
        for programs in self._programs:
            programs[:] = [program for program in programs if program.modules <= own]

    def lowered(self, levels: int) -> tuple[Capture, list[Any]]:
        """With so many levels of children inlined and fused. The list has the steps."""
        capture = Capture(self.module, self.count, levels, _is_untouched, self.gates_only)
        if capture.failure:
            return capture, []
        for node in capture.reads.values():
            if (owner := node.meta.get("owner")) is not None:
                own = forward_of(owner)
                # A child may have been optimized again, restored or added since this module was.
                freeze = own.freeze if own else owner not in capture.inlined and self.freeze
                if freeze and not capture.is_training(owner):
                    node.meta["frozen"] = freeze
        graph = capture.graph
        return capture, lower_gates(graph) if self.gates_only else lower(graph, fuses=levels > 0)

    def _program(self, fuses: bool) -> Callable[..., Any]:
        """Runs the graph, or returns _STALE. Every call checks the guards, so they are compiled."""
        capture, steps = self.lowered(MOST_LEVELS if fuses else 0)
        inputs = [f"x{i}" for i in range(self.count)]
        names = {**capture.objects, "stale": _STALE, "plain": _PLAIN}
        if steps:
            owners = {owner for step in steps for owner in step.owners} - {PROGRAMS}
            names["record_of"] = ({o: record_of(o) for o in owners} | {PROGRAMS: Record()}).get
            names["run"] = to_function(capture.graph)
            call = f"run(None, record_of, {', '.join([*inputs, *capture.reads])})"
        else:
            reason = capture.failure or "dnnact does not have what it computes"
            names["leave"] = functools.partial(self._leave, reason)
            call = "leave()" if is_listed(self.module) else "plain"
        guards = " and ".join(capture.guards)
        program = eval(f"lambda {', '.join(inputs)}: {call} if {guards} else stale", names)
        program.modules = {value for value in names.values() if isinstance(value, nn.Module)}
        return program  # type: ignore[no-any-return]

    refuse_scripting = refuse_scripting

    def install(self) -> nn.Module:
        methods = self.reduce_module, self.refuse_scripting, self.replicate_module, self.load_module
        vars(self.module).update(zip(_OWN_KEYS, (self.method, *methods), strict=True))
        return self.module

    def load_module(self, *args: Any, **kwargs: Any) -> None:
        """Under inference_mode, nothing else would tell of a small change."""
        frozen.forget(self.module.parameters())
        getattr(type(self.module), LOADING)(self.module, *args, **kwargs)

    # These two keep a shallow copy from running the original.
    def reduce_module(self, protocol: int) -> Any:
        recipe = type(self.module).__reduce_ex__(self.module, protocol)
        if len(recipe) < 3 or not isinstance(state := recipe[2], dict):
            return recipe
        state = {key: value for key, value in state.items() if not self._owns(key, value)}
        return revive, (*recipe[:2], *self._settings()), state, *recipe[3:]

    def replicate_module(self) -> nn.Module:
        replica: nn.Module = getattr(type(self.module), REPLICATING)(self.module)
        self.remove_from(replica)
        return replica

    def _owns(self, key: str, value: Any) -> bool:
        """A wrapper around `forward` is the user's."""
        return key in _OWN_KEYS and (key != "forward" or value == self.method)

    def remove_from(self, module: nn.Module) -> None:
        for key in [key for key, value in vars(module).items() if self._owns(key, value)]:
            del vars(module)[key]


def revive(make: Any, arguments: tuple[Any, ...], *settings: Any) -> nn.Module:
    return Forward(make(*arguments), *settings).install()


def forward_of(module: nn.Module) -> Forward | None:
    """The one that it was given, even if that has been wrapped since."""
    forward = getattr(module.__dict__.get(_SCRIPTING), "__self__", None)
    return forward if type(forward) is Forward else None


def _find_freezes(model: nn.Module) -> dict[int, frozen.Freeze]:
    """By each parameter's id. One that several modules share is as exact as any of them asks."""
    found: dict[int, frozen.Freeze] = {}
    for module in model.modules():
        if own := forward_of(module):
            # A module that is not captured, such as an embedding, has no say.
            originals = (
                module.get_submodule("parametrizations").parameters()
                if parametrize.is_parametrized(module)
                else ()
            )
            for parameter in (*module.parameters(recurse=False), *originals):
                choices = found.get(id(parameter), own.freeze), own.freeze
                found[id(parameter)] = min(choices, key=[False, True, "bfloat16", "int8"].index)
    return found


def _is_untouched(module: nn.Module) -> bool:
    """Whether its `forward` does what its class's does."""
    own = forward_of(module)
    return "forward" not in vars(module) or bool(own and vars(module)["forward"] == own.method)
