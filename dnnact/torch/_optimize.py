"""`optimize` and `restore`."""

from typing import TypeVar

from torch import nn

from dnnact._errors import describe
from dnnact._interop.packed import check_precision
from dnnact._types import Precision
from dnnact.torch._capture import attention, backend
from dnnact.torch._capture.compiled import Compiled, modules_to_compile
from dnnact.torch._capture.method import is_listed
from dnnact.torch._lowering import frozen
from dnnact.torch._nn.patch import check_model, new_forward, swap_activations, take_forward, unswap
from dnnact.torch._ops.fallback import record_of

_Model = TypeVar("_Model", bound=nn.Module)


def _reset(model: nn.Module) -> None:
    for module in model.modules():
        take_forward(module)
        attention.unmark(module)
        record_of(module).clear()
    frozen.forget(model.parameters())
    for parameter in model.parameters():
        vars(parameter).pop(backend.RECORDS, None)


def optimize(
    model: _Model,
    *,
    freeze: bool = False,
    precision: Precision | None = None,
    compile: bool = False,
) -> _Model:
    """Make the model's products, convolutions, attention, norms and activations run on dnnact.

    Args:
        model: Any module. It is changed in place, and keeps its parameters and hooks.
        freeze: In eval mode without grad, keep packed copies of the weights, with batch norms
            folded in. They follow every change but an uncounted write to a small part of a weight.
        precision: Freeze, and pack the weights of matrix products as "bfloat16" or "int8". The
            parameters keep their values. To keep a layer exact, optimize it afterwards without.
        compile: Also compile the model, so that no Python runs between its layers. The first call
            without grad takes seconds, and so does the first of each new kind.

    Example:
        >>> model = optimize(nn.Sequential(nn.Linear(8, 32), nn.GELU()).eval(), freeze=True)
    """
    check_model("optimize", model)
    for name, flag in (("freeze", freeze), ("compile", compile)):
        if not isinstance(flag, bool):
            raise TypeError(f"optimize: {name} must be True or False, got {describe(flag)}")
    check_precision("optimize", precision)
    _reset(model)
    swap_activations(model)
    compiled = modules_to_compile(model) if compile else []
    for module in model.modules():
        attention.mark(module)
        # What a container can fuse is found out in its first call.
        new = new_forward(module, precision or freeze, compiles=module in compiled)
        if new and (new.compiles or not is_listed(module) or new.lowered(1)[1]):
            new.install()
    Compiled.era = object()
    return model


def restore(model: _Model) -> _Model:
    """Undo `optimize` or `patch`, also on a copy or an unpickled model, and return it."""
    check_model("restore", model)
    _reset(model)
    for module in model.modules():
        unswap(module)
    Compiled.era = object()
    return model
