"""The `forward` that a module is given. It keeps its class, by which PyTorch's tools know it."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from dnnact.torch._compile import gate
from dnnact.torch._compile.module import UNCOMPILED, Compiled
from dnnact.torch._layers.known import layer_of
from dnnact.torch._ops import frozen
from dnnact.torch._ops.fallback import Fallback, Outcome, attempt, record_of
from dnnact.torch._ops.originals import find_replaced
from dnnact.torch._private import LOADING, REPLICATING, in_compiled_call, is_watched

_SCRIPTING = "__prepare_scriptable__"
_OWN_KEYS = ("forward", "__reduce_ex__", _SCRIPTING, REPLICATING, LOADING)


def refuse_scripting(_: object) -> NoReturn:
    raise RuntimeError(
        "torch.jit.script cannot compile a module that runs on dnnact;"
        " call dnnact.torch.restore(model) first"
    )


@functools.lru_cache(1024)
def _forward_like(original: Callable[..., Any]) -> Callable[..., Any]:
    """It has no state, so a tool may bind it again."""

    @functools.wraps(original)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        # A compiler must see PyTorch's operations. Unlike `is_compiling`, these two say nothing of
        # what other threads are doing.
        if not (is_dynamo_compiling() or in_compiled_call()):
            replacement = replacement_of(self)
            if replacement is not None and replacement.module is self:
                return replacement.run(args, kwargs)
        return type(self).forward(self, *args, **kwargs)

    # torch.compile counts recompilations by code object.
    forward.__code__ = forward.__code__.replace()  # type: ignore[attr-defined]
    return forward


class Replacement:
    """Runs a known layer on dnnact, and any other module as its class does.

    Those others are the ones through which calls enter a model, so they pass the gate. If the
    module `compiles`, its calls without grad go to torch.compile first.
    """

    def __init__(self, module: nn.Module, compiles: bool = False) -> None:
        self.module, self.layer = module, layer_of(module)
        self.compiled = Compiled() if compiles else None
        self.method = MethodType(_forward_like(type(module).forward), module)
        self._kind, self._record = type(module), record_of(module)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.layer and not self.compiled:
            return self._run_uncompiled(args, kwargs)
        with gate.passage:
            if self.compiled and not (torch.is_grad_enabled() or is_watched()):
                result = self.compiled.run(self.module, args, kwargs)
                if result is not UNCOMPILED:
                    return result
            return self._run_uncompiled(args, kwargs)

    def _run_uncompiled(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.layer is None:
            return self._plain(*args, **kwargs)
        if kwargs or len(args) != 1:
            self._record.fallbacks["it is called with keyword arguments"] += 1
            return self._plain(*args, **kwargs)
        return attempt(self._ours, self._plain, args, self._record)

    def _ours(self, x: Tensor) -> Tensor | Outcome:
        assert self.layer
        if type(self.module) is not self._kind:
            raise Fallback("it has been parametrized, or its class has changed")
        if reason := find_replaced(self.layer.places):
            raise Fallback(reason)
        return self.layer.forward(self.module, x)

    def _plain(self, *args: Any, **kwargs: Any) -> Any:
        return type(self.module).forward(self.module, *args, **kwargs)

    def install(self) -> nn.Module:
        methods = self.reduce_module, self.refuse_scripting, self.replicate_module, self.load_module
        vars(self.module).update(zip(_OWN_KEYS, (self.method, *methods), strict=True))
        return self.module

    def remove_from(self, module: nn.Module) -> None:
        for key in [key for key, value in vars(module).items() if self._owns(key, value)]:
            del vars(module)[key]

    def _owns(self, key: str, value: object) -> bool:
        """A wrapper around `forward` is the user's."""
        return key in _OWN_KEYS and (key != "forward" or value == self.method)

    refuse_scripting = refuse_scripting

    def load_module(self, *args: Any, **kwargs: Any) -> None:
        """Under inference_mode, nothing else would tell of a small change."""
        frozen.forget(self.module.parameters())
        getattr(type(self.module), LOADING)(self.module, *args, **kwargs)

    # These two keep a shallow copy from running the original.
    def reduce_module(self, protocol: int) -> str | tuple[Any, ...]:
        recipe = type(self.module).__reduce_ex__(self.module, protocol)
        if isinstance(recipe, str) or len(recipe) < 3 or not isinstance(recipe[2], dict):
            return recipe
        make, arguments, state, *others = recipe
        kept = {key: value for key, value in state.items() if not self._owns(key, value)}
        return rebuild_replaced, (make, arguments, self.compiled is not None), kept, *others

    def replicate_module(self) -> nn.Module:
        replica: nn.Module = getattr(type(self.module), REPLICATING)(self.module)
        self.remove_from(replica)
        return replica


def rebuild_replaced(
    make: Callable[..., nn.Module], arguments: tuple[Any, ...], compiles: bool
) -> nn.Module:
    """Pickles name this function."""
    return Replacement(make(*arguments), compiles).install()


def replacement_of(module: nn.Module) -> Replacement | None:
    """The one that it was given, even if its `forward` has been wrapped since."""
    owner = getattr(module.__dict__.get(_SCRIPTING), "__self__", None)
    return owner if isinstance(owner, Replacement) else None


def can_be_replaced(module: nn.Module) -> bool:
    is_taken = "forward" in vars(module) or hasattr(module, _SCRIPTING)
    return not is_taken and not isinstance(module, torch.jit.ScriptModule)
