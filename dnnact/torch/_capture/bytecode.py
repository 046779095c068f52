"""What can be told of a function from its code alone."""

import dis
import inspect
import types
from collections.abc import Iterable
from functools import lru_cache

from torch import nn

from dnnact.torch._lowering.nodes import known_name

_BARRED = ("_GLOBAL", "STORE_ATTR", "EXC", "FINALLY", "WITH", "YIELD", "MAKE_FUNCTION")
_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_ARITHMETIC = ("int", "len", "max", "min", "abs", "divmod", "ceil", "floor")
_MODULES = ("torch", "torch.nn", "torch.nn.functional", "math")


@lru_cache(1024)
def is_transparent(code: types.CodeType) -> bool:
    """Proxies cannot answer `is`, except where an attribute is compared with None."""
    before = ""
    for step in dis.get_instructions(code):
        name, before = step.opname, "" if step.is_jump_target else before
        if name != "LOAD_GLOBAL" and any(word in name for word in _BARRED):
            return False
        if (name == "IS_OP" and before != "None") or ("NONE" in name and before != "LOAD_ATTR"):
            return False
        if name != "EXTENDED_ARG":
            is_none = (before, name, step.argval) == ("LOAD_ATTR", "LOAD_CONST", None)
            before = "None" if is_none else name
    return code.co_freevars in ((), ("__class__",))  # which `super()` needs


def argument_count(module: nn.Module) -> int:
    """Of its `forward`. 0 unless all are required and positional, and it may be captured."""
    function = inspect.getattr_static(type(module), "forward")
    if not isinstance(function, types.FunctionType) or function.__defaults__:
        return 0
    code = function.__code__
    has_more = code.co_kwonlyargcount or code.co_flags & _VARIADIC
    return max(code.co_argcount - 1, 0) if is_transparent(code) and not has_more else 0


def only_reads(function: types.FunctionType, modules: Iterable[nn.Module]) -> bool:
    """Whether it names nothing but arithmetic, pure operations on tensors, and plain attributes of
    these modules. Then it cannot change a module, whatever it does with a tensor's sizes."""
    plain = {name for m in modules for name, v in vars(m).items() if type(v) in (int, tuple, str)}

    def is_harmless(name: str) -> bool:
        if name in function.__globals__:
            value = function.__globals__[name]
            is_module = isinstance(value, types.ModuleType)
            return is_module and value.__name__ in _MODULES
        is_pure = known_name(name) == name.removesuffix("_")
        return is_pure or name in ("shape", "nn", "functional", *_ARITHMETIC, *plain)

    code = function.__code__
    return is_transparent(code) and not code.co_freevars and all(map(is_harmless, code.co_names))
