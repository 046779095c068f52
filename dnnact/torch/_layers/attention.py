"""Attention in transformers' models.

They look their attention function up by the name "sdpa". That name also chooses their masks, so it
stays. Its function is wrapped, and the wrapper acts only for modules that `optimize` has marked.
"""

import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.nn import functional

from dnnact.torch._ops import equivalents
from dnnact.torch._ops.fallback import attempt, fall_back, record_of
from dnnact.torch._ops.originals import find_replaced, is_attention, package_of
from dnnact.torch._private import in_compiled_call

_MARK, _TABLE, _SDPA = (
    "_dnnact_attention",
    "ALL_ATTENTION_FUNCTIONS",
    "scaled_dot_product_attention",
)
NOT_THROUGH_SDPA = "it computes attention without transformers' 'sdpa' function"
_module: ContextVar[nn.Module] = ContextVar("dnnact.attention")


class _Overlay:
    """A namespace with some members replaced."""

    def __init__(self, base: Any, **members: Any) -> None:
        vars(self).update(members, _base=base)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)


class _Globals(dict[str, Any]):
    """The same for a function's globals."""

    base: dict[str, Any]

    def __missing__(self, name: str) -> Any:
        return self.base[name]


def _attend(*args: Any, **kwargs: Any) -> Any:
    plain = functools.partial(functional.scaled_dot_product_attention, **kwargs)
    record = record_of(_module.get())
    if reason := find_replaced([(functional, _SDPA)]):
        return fall_back(reason, plain, args, record)
    return attempt(functools.partial(equivalents.attention, **kwargs), plain, args, record)


def _redirected(original: FunctionType) -> Callable[..., Any]:
    """Its own code, which knows each model's masks and biases, around dnnact's attention."""
    ours = _Overlay(nn, functional=_Overlay(functional, **{_SDPA: _attend}))
    # Without grad, shared heads need no copy, whatever the mask.
    asks = original.__globals__.get("use_gqa_in_sdpa", lambda *_: False)

    def shares_heads(mask: Any, key: torch.Tensor, *others: Any) -> Any:
        return (key.is_cpu and not torch.is_grad_enabled()) or asks(mask, key, *others)

    names = _Globals(torch=_Overlay(torch, nn=ours), use_gqa_in_sdpa=shares_heads)
    names.base = original.__globals__
    return FunctionType(original.__code__.replace(), names, None, original.__defaults__)


def _wrapped(original: FunctionType) -> Callable[..., Any]:
    redirected = _redirected(original)

    @functools.wraps(original)
    def forward(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or in_compiled_call() or _MARK not in module.__dict__:
            return original(module, *args, **kwargs)
        token = _module.set(module)
        try:
            return redirected(module, *args, **kwargs)
        finally:
            _module.reset(token)

    vars(forward)[_MARK] = True
    return forward


def _table() -> Any:
    return getattr(sys.modules.get("transformers.modeling_utils"), _TABLE, {})


class Mark:
    """On a module. Making one, as unpickling does, wraps transformers' function."""

    def __init__(self) -> None:
        function = _table().get("sdpa")
        if isinstance(function, FunctionType) and package_of(function) == "transformers":
            register = getattr(_table(), "register", _table().__setitem__)
            register("sdpa", _wrapped(function))

    def __reduce__(self) -> tuple[Any, ...]:
        return Mark, ()


def mark(module: nn.Module) -> None:
    if is_attention(type(module).__name__) or hasattr(module, "is_causal"):
        vars(module)[_MARK] = Mark()


def unmark(module: nn.Module) -> None:
    vars(module).pop(_MARK, None)


def why_not(module: nn.Module) -> str | None:
    """Of an attention module that has not run."""
    if _TABLE not in vars(sys.modules.get(type(module).__module__, sys)):
        return NOT_THROUGH_SDPA
    chosen = getattr(getattr(module, "config", None), "_attn_implementation", "sdpa")
    if chosen != "sdpa":
        return f"its attn_implementation is {chosen!r}, not 'sdpa'"
    if _MARK not in vars(module):
        return "optimize has not been called"
    return None if hasattr(_table().get("sdpa"), _MARK) else "'sdpa' is not transformers' own"
