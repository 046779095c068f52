"""`optimize` and `restore`."""

import copy
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from torch import Tensor, nn

from dnnact._errors import describe
from dnnact._interop.packed import check_precision
from dnnact._types import Precision
from dnnact.torch._compile import counts
from dnnact.torch._layers import attention
from dnnact.torch._layers.known import layer_of
from dnnact.torch._layers.patch import check_model, swap_activations, unswap
from dnnact.torch._layers.replacement import Replacement, can_be_replaced, replacement_of
from dnnact.torch._ops import frozen
from dnnact.torch._ops.fallback import record_of
from dnnact.torch._roles import spared_modules

_Model = TypeVar("_Model", bound=nn.Module)


def _reset(model: nn.Module) -> None:
    for module in model.modules():
        if replacement := replacement_of(module):
            replacement.remove_from(module)
        vars(module).pop(frozen.SETTING, None)
        attention.unmark(module)
        record_of(module).clear()
    frozen.forget(model.parameters())
    for parameter in model.parameters():
        vars(parameter).pop(counts.ATTRIBUTE, None)


def _outermost(module: nn.Module, is_wanted: Callable[[nn.Module], bool]) -> Iterator[nn.Module]:
    if is_wanted(module):
        yield module
    else:
        for child in module.children():
            yield from _outermost(child, is_wanted)


def _is_callable(module: nn.Module) -> bool:
    return type(module).forward is not nn.Module.forward


def _is_of_transformers(module: nn.Module) -> bool:
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    return isinstance(module, base)


def _modules_to_compile(model: nn.Module) -> set[nn.Module]:
    """Libraries wrap transformers' models in code that is not worth tracing, and may call those
    directly. So does `generate` with an encoder."""
    found = set(_outermost(model, _is_of_transformers))
    for module in list(found):
        if getattr(module.config, "is_encoder_decoder", False):
            # A model with a head may have no `get_encoder`, or one that gives the model itself.
            inner: Any = module.base_model
            found.update([inner.get_encoder()] if hasattr(inner, "get_encoder") else [])
    return found or set(_outermost(model, _is_callable))


def optimize(
    model: _Model,
    *,
    freeze: bool = False,
    precision: Precision | None = None,
    exact: Iterable[str] = (),
    compile: bool = False,
) -> _Model:
    """Make the model's products, convolutions, attention, norms and activations run on dnnact.

    Args:
        model: Any module. It is changed in place, and keeps its parameters and hooks.
        freeze: In eval mode without grad, keep packed copies of the weights. After a write that
            PyTorch does not count, such as one through `.data`, call `optimize` again.
        precision: Freeze, and pack the weights of matrix products as "bfloat16" or "int8". The
            parameters keep their values. Under "int8", a language model's output layer gets
            float16.
        exact: The names of modules, or fnmatch patterns, that keep their own precision.
        compile: Also compile the model, so that layers are fused and no Python runs between them.
            The first call without grad takes seconds, and so does the first of each new kind.

    Example:
        >>> model = optimize(nn.Sequential(nn.Linear(8, 32), nn.GELU()).eval(), freeze=True)
    """
    check_model("optimize", model)
    for name, flag in (("freeze", freeze), ("compile", compile)):
        if not isinstance(flag, bool):
            raise TypeError(f"optimize: {name} must be True or False, got {describe(flag)}")
    check_precision("optimize", precision)
    spared = spared_modules("optimize", model, precision, exact)
    _reset(model)
    swap_activations(model)
    compiled = _modules_to_compile(model) if compile else set()
    entries = {*_outermost(model, _is_callable), *filter(_is_of_transformers, model.modules())}
    for module in model.modules():
        attention.mark(module)
        frozen.set_freeze(module, spared.get(module, precision) or freeze or bool(precision))
        is_wanted = module in entries or module in compiled or layer_of(module)
        if is_wanted and can_be_replaced(module):
            Replacement(module, compiles=module in compiled).install()
    return model


def restore(model: _Model) -> _Model:
    """Undo `optimize` or `patch`, also on a copy or an unpickled model, and return it."""
    check_model("restore", model)
    _reset(model)
    for module in model.modules():
        unswap(module)
    return model


def plain_copy(model: nn.Module) -> nn.Module:
    """In eval mode, and not optimized. It has parameters of its own, over the same memory."""
    shared: dict[int, Any] = {}
    for parameter in model.parameters():
        if type(parameter) is nn.Parameter:
            shared[id(parameter)] = nn.Parameter(parameter.detach(), requires_grad=False)
    for module in model.modules():  # deepcopy refuses what autograd has computed
        computed = (v for v in vars(module).values() if isinstance(v, Tensor) and not v.is_leaf)
        shared.update({id(value): value.detach().clone() for value in computed})
    return restore(copy.deepcopy(model, shared)).eval()
