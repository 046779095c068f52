"""All that `dnnact.torch` uses of PyTorch's private interface."""

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad, profiler
from torch.nn.modules import module as modules

PLAIN_TYPES = (Tensor, nn.Parameter)
# Where a module keeps these in its __dict__.
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
COMPILED_CALL = "_compiled_call_impl"
REPLICATING = "_replicate_for_data_parallel"
CHILDREN = "_modules"
TENSORS = ("_parameters", "_buffers")
# Calls that torch.compile leaves in a graph, and that have no effect on it.
QUERIES = (torch._C._are_functorch_transforms_active, torch._C._log_api_usage_once)
version_of: Callable[[Tensor], int] = operator.attrgetter("_version")


def is_observed(x: Any) -> bool:
    """Whether a compiler, tracer, mode or subclass needs to see a call on `x` as an operator."""
    return (
        torch.compiler.is_compiling()
        or type(x) not in PLAIN_TYPES
        or x.is_meta
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state() is not None
    )


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_transformed() -> bool:
    """Whether vmap, torch.func.grad or forward-mode derivatives are at work."""
    return torch._C._are_functorch_transforms_active() or in_forward_mode()


def is_batched(incoming: Tensor) -> bool:
    """Whether it is one of `is_grads_batched`, which has a vmap of its own."""
    return not torch.compiler.is_compiling() and torch._C._functorch.is_legacy_batchedtensor(
        incoming
    )


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def is_leaf_or_its_view(x: Tensor) -> bool:
    return x.is_leaf or (x._base is not None and x._base.is_leaf)


def is_intercepted() -> bool:
    """Whether a mode, a tracer, a transform or autocast has a say in what PyTorch's calls do."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch._C._is_any_autocast_enabled()
        or forward_ad._current_level >= 0
    )


def is_exporting() -> bool:
    """Whether a graph is being recorded that may be loaded without dnnact."""
    if torch.compiler.is_compiling():
        return bool(getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)())
    return bool(torch._C._is_tracing())


def is_profiling() -> bool:
    return bool(profiler._is_profiler_enabled)


def has_no_memory(x: Tensor) -> bool:
    return not torch.compiler.is_compiling() and bool(x._is_zerotensor())


def has_global_hooks() -> bool:
    return bool(
        modules._global_forward_hooks
        or modules._global_forward_pre_hooks
        or modules._global_backward_hooks
        or modules._global_backward_pre_hooks
    )


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def fuser_methods() -> dict[tuple[type, ...], Any]:
    """The table in which `fuse_modules` looks up exact classes, for as long as PyTorch has one."""
    with contextlib.suppress(ImportError, AttributeError):
        from torch.ao.quantization import fuser_method_mappings

        return fuser_method_mappings._DEFAULT_OP_LIST_TO_FUSER_METHOD
    return {}


def example_rank(value: Any) -> int | None:
    """Of a node that torch.compile has traced."""
    return getattr(getattr(value, "meta", {}).get("example_value"), "ndim", None)


def example_of(number: Any) -> Any:
    """A symbol's value in the call being traced, with no guard on it. Others stay as they are."""
    if not isinstance(number, torch.SymInt):
        return number
    return 2 if number.node.hint is None else number.node.hint
