"""What a `forward` is given while it is captured. Each reports all that is asked of it."""

import operator
from collections.abc import Callable, Iterator
from functools import partial, partialmethod
from typing import TYPE_CHECKING, Any, NoReturn

from torch import Tensor, nn
from torch.fx import Node

if TYPE_CHECKING:
    from dnnact.torch._capture.forward import Capture


class Opaque(Exception):
    """The function does something that a graph would not show. It may say what."""


def _refuse(*_: object) -> NoReturn:
    raise Opaque


class ValueProxy:
    """A proxy for a tensor, or for something that follows from one."""

    __slots__ = ("_capture", "_dtype", "_node")

    def __init__(self, capture: "Capture", node: Node, dtype: Any = None) -> None:
        for name, value in (("_capture", capture), ("_node", node), ("_dtype", dtype)):
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and self._dtype is not None:
            return self._dtype()
        if name in ("dtype", "shape", "device", "T"):
            return self._capture.record(getattr, self, name)
        if name.startswith("_") or not callable(getattr(Tensor, name, None)):
            raise Opaque
        return FunctionProxy(partial(self._capture.record, name, self))

    def _apply(self, function: Any, swapped: bool, *others: Any) -> Any:
        return self._capture.record(function, *((*others, self) if swapped else (self, *others)))

    __bool__ = __eq__ = __ne__ = __hash__ = __iter__ = __setattr__ = __format__ = __repr__ = _refuse


for _name in ("add", "sub", "mul", "truediv", "matmul", "pow", "getitem", "neg"):
    for _form in ("",) if _name in ("getitem", "neg") else ("", "r", "i"):
        _operator = getattr(operator, _form.strip("r") + _name)
        setattr(
            ValueProxy,
            f"__{_form}{_name}__",
            partialmethod(ValueProxy._apply, _operator, _form == "r"),
        )


class FunctionProxy:
    """Can only be called."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    __bool__ = __eq__ = __ne__ = __hash__ = _refuse


class NamespaceProxy:
    """Has only attributes, which `member` gives by name."""

    def __init__(self, member: Callable[[str], Any]) -> None:
        vars(self)["_member"] = member

    def __getattr__(self, name: str) -> Any:
        return self._member(name)

    __bool__ = __eq__ = __ne__ = __hash__ = __setattr__ = _refuse


class ModuleProxy:
    def __init__(self, capture: "Capture", module: nn.Module) -> None:
        object.__setattr__(self, "parts", (capture, module))

    def __getattribute__(self, name: str) -> Any:
        capture, module = parts_of(self)
        return capture.attribute(module, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        capture, module = parts_of(self)
        return capture.call(module, args, kwargs)

    def __iter__(self) -> Iterator["ModuleProxy"]:
        capture, module = parts_of(self)
        return (ModuleProxy(capture, child) for child in capture.children(module))

    __bool__ = __eq__ = __ne__ = __hash__ = __setattr__ = __delattr__ = _refuse


def parts_of(proxy: ModuleProxy) -> tuple["Capture", nn.Module]:
    parts: tuple[Capture, nn.Module] = object.__getattribute__(proxy, "parts")
    return parts
