"""All that opens the pickles of earlier releases, and the private names that any pickle holds."""

import contextlib
import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch import nn

from dnnact import _aliases
from dnnact.torch._compile.backend import compile_graph
from dnnact.torch._layers import attention, patch
from dnnact.torch._layers.activations import ORIGINAL, DropIn
from dnnact.torch._layers.known import layer_of
from dnnact.torch._layers.replacement import Replacement, rebuild_replaced
from dnnact.torch._ops import frozen
from dnnact.torch._summary import Kind, Summary


def _new_module(kind: type[nn.Module]) -> nn.Module:
    """3bee022 and b4a235d made a patched MLP with this. Only its activation is replaced now."""
    return object.__new__(kind)


def _with_freeze(module: nn.Module, freeze: frozen.Freeze) -> nn.Module:
    if freeze:
        vars(module)[frozen.SETTING] = freeze
    return module


def _revive_traced(
    make: Callable[..., nn.Module],
    arguments: tuple[Any, ...],
    freeze: frozen.Freeze,
    _count: int,
    _gates_only: bool = False,
    compiles: bool = False,
) -> nn.Module:
    """b4a235d and d733979 made each module whose `forward` they traced with this."""
    module = _with_freeze(make(*arguments), freeze)
    if compiles or layer_of(module):
        Replacement(module, compiles).install()
    return module


class _WrappedForward(Replacement):
    """In b4a235d, a user's wrapper around `forward` held this object."""

    def __init__(self, module: nn.Module, freeze: frozen.Freeze, *_: object) -> None:
        super().__init__(_with_freeze(module, freeze))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.method(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _WrappedForward, (self.module, False)


def _set_drop_in_state(module: DropIn, state: dict[str, Any]) -> None:
    """3bee022 and b4a235d put None in the place of the function that a transformers class calls."""
    if state.get("act", ...) is None and ORIGINAL in state and "act" in state[ORIGINAL][2]:
        function, is_method = state[ORIGINAL][2]["act"]
        state["act"] = functools.partial(function, None) if is_method else function
    # 3bee022 did not note the class that it had replaced.
    if type(module) is patch._QuickGelu and ORIGINAL not in state:
        with contextlib.suppress(ImportError):
            original = importlib.import_module("transformers.activations").QuickGELUActivation
            state[ORIGINAL] = original, ["act"], {}
    nn.Module.__setstate__(module, state)


def _set_fields(record: Kind | Summary, state: dict[str, Any]) -> None:
    """Each release has added some."""
    added = ("fallbacks", "precisions")
    if isinstance(record, Summary):
        added = ("program_fallbacks", "left_to_pytorch")
    vars(record).update({name: {} for name in added} | state)


def install(package: ModuleType) -> None:
    for kind, migration in (
        (DropIn, _set_drop_in_state),
        (Kind, _set_fields),
        (Summary, _set_fields),
    ):
        setattr(kind, "__setstate__", migration)  # noqa: B010
    names = {
        "_AttentionMark": attention.Mark,
        "_QuickGelu": patch._QuickGelu,
        "_compile_graph": compile_graph,
        "_rebuild_replaced": rebuild_replaced,
        "_Forward": _WrappedForward,
        "_rebuild": _new_module,
        "_revive": _revive_traced,
    }
    vars(package).update(names)
    _aliases.publish(vars(package), *names)
    retired = "_modules _gated_mlp _patch _graph _graph.rewrite"
    _aliases.keep_retired_modules(package, retired, names | {"compile_graph": compile_graph})
