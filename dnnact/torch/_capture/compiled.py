"""`optimize(model, compile=True)`: which modules are compiled, and how."""

import inspect
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from dnnact.torch import _private
from dnnact.torch._capture.backend import lower_graph
from dnnact.torch._lowering.frozen import Freeze
from dnnact.torch._ops.fallback import record_of

UNCOMPILED = object()
_Freezes = Callable[[nn.Module], dict[int, Freeze]]


def _outermost(module: nn.Module, is_wanted: Callable[[nn.Module], bool]) -> Iterator[nn.Module]:
    if is_wanted(module):
        yield module
    else:
        for child in module.children():
            yield from _outermost(child, is_wanted)


def modules_to_compile(model: nn.Module) -> list[nn.Module]:
    """Libraries wrap transformers' models in code that is not worth tracing, and may call those
    directly. So does `generate` with an encoder."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    found: list[Any] = [*_outermost(model, lambda module: isinstance(module, base))]
    found += [m.get_encoder() for m in found if getattr(m.config, "is_encoder_decoder", False)]
    return found or [*_outermost(model, lambda m: type(m).forward is not nn.Module.forward)]


def _call(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return type(module).forward(module, *args, **kwargs)


class Compiled:
    """A module's `forward`, with graphs that no other module shares.

    `find_freezes` says how each of the module's parameters is frozen, by its id.
    """

    # Each `optimize` or `restore` makes a new one, since it may be of a compiled module's child.
    era = object()

    def __init__(self, module: nn.Module, find_freezes: _Freezes) -> None:
        # Dynamo keeps the backend, which must not keep the model.
        owner, runs = weakref.ref(module), [0]

        def backend(graph: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
            latest: list[Any] = [None, None]

            def choose(weights: Callable[[], Sequence[Tensor]]) -> Any:
                runs[0] += 1
                if latest[0] is not (era := Compiled.era):
                    freezes = find_freezes(owner() or nn.Module())
                    latest[:] = era, tuple([freezes.get(id(w), False) for w in weights()])
                return latest[1]

            return lower_graph(graph, inputs, choose)

        # Dynamo counts graphs by code object. Graph breaks lead to code that models share.
        own = FunctionType(_call.__code__.replace(), _call.__globals__)
        can_isolate = "isolate_recompiles" in inspect.signature(torch.compile).parameters
        options: Any = {"isolate_recompiles": True} if can_isolate else {}
        self._function = torch.compile(own, backend=backend, dynamic=True, **options)
        self._runs, self._settings = runs, _private.compile_settings()

    def __call__(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        before, undos = self._runs[0], [change() for change in self._settings]
        try:
            result = self._function(module, args, kwargs)
        except _private.compile_error() as error:
            if self._runs[0] != before:
                raise
            # If the arguments are at fault, the plain code raises PyTorch's own error.
            reason, result = f"torch.compile failed with {type(error).__name__}", UNCOMPILED
        else:
            reason = "torch.compile made no graph, or has reached its limit of them"
        finally:
            for undo in undos:
                undo()
        if self._runs[0] == before:
            record_of(module).fallbacks[reason] += 1
        return result
