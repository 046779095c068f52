"""All that `dnnact.torch` uses of PyTorch's private interface, but for its tracers'."""

import contextlib
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import _C, Tensor, nn
from torch.autograd import forward_ad, profiler
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as modules
from torch.utils import _device, _python_dispatch

PLAIN_TYPES = (Tensor, nn.Parameter)
# Where a module keeps these in its __dict__.
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
REPLICATING, LOADING = "_replicate_for_data_parallel", "_load_from_state_dict"
CONV_FORWARD = "_conv_forward"
without_function_modes: Any = _C.DisableTorchFunction
without_dispatch_modes: Any = _python_dispatch._disable_current_modes
is_autocasting = _C._is_any_autocast_enabled
# It is truthy within a call of a compiled function, even in frames that Dynamo skips.
in_compiled_call = _C._dynamo.eval_frame.get_eval_frame_callback
# Every replaced layer asks these.
_dispatch_modes, _function_modes = _C._len_torch_dispatch_stack, _C._len_torch_function_stack
_is_tracing, _is_functorch_on = _C._is_tracing, _C._are_functorch_transforms_active
is_profiling: Callable[[], Any] = partial(vars(profiler).get, "_is_profiler_enabled", False)
global_hooks: Callable[[], tuple[dict[int, Any], ...]] = partial(
    operator.itemgetter(*(f"_global{name}" for name in HOOKS)), vars(modules)
)


def is_observed(x: Any) -> bool:
    """Whether a compiler, tracer, mode or subclass needs to see a call on `x` as an operator."""
    return (
        is_dynamo_compiling()
        or type(x) not in PLAIN_TYPES
        or x.is_meta
        or _C._len_torch_dispatch_stack() > 0
        or _C._are_functorch_transforms_active()
        or _C._get_tracing_state() is not None
    )


def is_transformed() -> bool:
    """Whether vmap, torch.func.grad or forward-mode derivatives are at work."""
    return _C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_traced() -> bool:
    return _C._is_tracing() or is_transformed()


def is_intercepted() -> Any:
    """Whether a mode, a tracer or a transform has a say in what PyTorch's calls do."""
    has_mode = _dispatch_modes() or _function_modes()
    return has_mode or _is_tracing() or _is_functorch_on() or forward_ad._current_level >= 0


def active_modes() -> list[Any]:
    """Less that of `set_default_device`, which changes only the functions that make tensors."""
    stack = torch.overrides._get_current_function_mode_stack()
    stack += _python_dispatch._get_current_dispatch_mode_stack()
    return [mode for mode in stack if type(mode) is not _device.DeviceContext]


def is_watched() -> Any:
    """Whether anything would notice that calls are fused, or that a child is not called."""
    return (is_intercepted() and (is_traced() or active_modes())) or any(global_hooks())


def is_batched(incoming: Tensor) -> bool:
    """Whether it is one of `is_grads_batched`, which has a vmap of its own."""
    return not is_dynamo_compiling() and _C._functorch.is_legacy_batchedtensor(incoming)


def is_leaf_or_its_view(x: Tensor) -> bool:
    return x.is_leaf or (x._base is not None and x._base.is_leaf)


def is_exporting() -> bool:
    """Whether a graph is being recorded that may be loaded without dnnact."""
    # PyTorch's flag is for the whole process. Only the exporting thread has a tracer or a mode.
    is_set = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)
    if is_dynamo_compiling():
        return bool(is_set())
    return bool(_is_tracing() or (is_intercepted() and is_set()))


def explicit_padding(layer: nn.Conv1d | nn.Conv2d | nn.Conv3d) -> Sequence[int]:
    """What the layer gives `pad`, unless its mode is "zeros"."""
    return layer._reversed_padding_repeated_twice


def fuser_methods() -> dict[tuple[type, ...], Any]:
    """The table in which `fuse_modules` looks up exact classes, for as long as PyTorch has one."""
    with contextlib.suppress(ImportError, AttributeError):
        from torch.ao.quantization import fuser_method_mappings

        return fuser_method_mappings._DEFAULT_OP_LIST_TO_FUSER_METHOD
    return {}


def has_fused_attention(*args: Any, **kwargs: Any) -> bool:
    """Whether `scaled_dot_product_attention` would take its fused kernel, and not its formula."""
    return torch._fused_sdp_choice(*args, **kwargs) != 0


def example_of(number: Any) -> Any:
    """A symbol's value in the call being traced, with no guard on it. Others stay as they are."""
    if not isinstance(number, torch.SymInt):
        return number
    return 2 if number.node.hint is None else number.node.hint
