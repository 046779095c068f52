"""Turns a module's `forward` into a graph, together with the guards under which that holds.

The function runs once, on proxies for its arguments, its module and `torch`, and with no other
global. So it can have no effect, and all that it learns is noted as a guard. If it asks for
anything else, it is not captured.
"""

import contextlib
import dis
import inspect
import operator
import types
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial, partialmethod
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate
from torch.jit import ScriptModule

from dnnact.torch._lowering.nodes import call_batch_norm, known_name
from dnnact.torch._ops.originals import Place, find_replaced, package_of, places_of
from dnnact.torch._private import CHILDREN, COMPILED_CALL, HOOKS, TENSORS

_MOST_NODES = 5000
_SCALARS = (bool, int, float, str, type(None), torch.dtype)
_NAMESPACES = (torch, nn, nn.functional)
_RANKS = {nn.BatchNorm1d: (2, 3), nn.BatchNorm2d: (4,), nn.BatchNorm3d: (5,)}
_BARRED = ("_GLOBAL", "STORE_ATTR", "EXC", "FINALLY", "WITH", "YIELD", "MAKE_FUNCTION")
_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_ABSENT = object()
_Test = Callable[[nn.Module], bool]


class Opaque(Exception):
    """The function does something that a graph would not show. It may say what."""


def _is_scalar(value: Any) -> bool:
    is_tuple = type(value) in (tuple, torch.Size)
    return all(map(_is_scalar, value)) if is_tuple else type(value) in _SCALARS


@lru_cache(1024)
def _is_transparent(code: types.CodeType) -> bool:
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
    return not code.co_freevars


def argument_count(module: nn.Module) -> int:
    """Of its `forward`. 0 unless all are required and positional, and it may be captured."""
    function = inspect.getattr_static(type(module), "forward")
    if not isinstance(function, types.FunctionType) or function.__defaults__:
        return 0
    code = function.__code__
    has_more = code.co_kwonlyargcount or code.co_flags & _VARIADIC
    return max(code.co_argcount - 1, 0) if _is_transparent(code) and not has_more else 0


def _sets_nothing(module: nn.Module) -> bool:
    is_standard = type(module).__module__.startswith(("torch.nn.modules.", "dnnact."))
    return is_standard and not vars(module)[CHILDREN]


def _refuse(*_: object) -> NoReturn:
    raise Opaque


class _Value:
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
        return _Function(partial(self._capture.record, name, self))

    def _apply(self, function: Any, swapped: bool, *others: Any) -> Any:
        return self._capture.record(function, *((*others, self) if swapped else (self, *others)))

    __bool__ = __eq__ = __ne__ = __hash__ = __iter__ = __setattr__ = __format__ = __repr__ = _refuse


for _name in ("add", "sub", "mul", "truediv", "matmul", "pow", "getitem", "neg"):
    for _form in ("",) if _name in ("getitem", "neg") else ("", "r", "i"):
        _operator = getattr(operator, _form.strip("r") + _name)
        setattr(
            _Value, f"__{_form}{_name}__", partialmethod(_Value._apply, _operator, _form == "r")
        )


class _Function:
    """Can only be called."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    __bool__ = __eq__ = __ne__ = __hash__ = _refuse


class _Namespace:
    def __init__(self, capture: "Capture", module: types.ModuleType) -> None:
        vars(self).update(_capture=capture, _module=module)

    def __getattr__(self, name: str) -> Any:
        return self._capture.member(self._module, name)

    __setattr__ = _refuse


class _Module:
    def __init__(self, capture: "Capture", module: nn.Module) -> None:
        object.__setattr__(self, "parts", (capture, module))

    def __getattribute__(self, name: str) -> Any:
        capture, module = _parts(self)
        return capture.attribute(module, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        capture, module = _parts(self)
        return capture.call(module, args, kwargs)

    def __iter__(self) -> Iterator["_Module"]:
        capture, module = _parts(self)
        return (_Module(capture, child) for child in capture.children(module))

    __bool__ = __eq__ = __ne__ = __hash__ = __setattr__ = __delattr__ = _refuse


def _parts(proxy: _Module) -> tuple["Capture", nn.Module]:
    parts: tuple[Capture, nn.Module] = object.__getattribute__(proxy, "parts")
    return parts


class Capture:
    """The graph's inputs are the call's `count` tensors, and then the values of `reads`.

    `guards` and `reads` are Python expressions, in which `objects` gives each name its value. Up to
    `levels` of children are inlined. With `finds_gates`, so are drop-ins in any case.
    """

    def __init__(
        self, module: nn.Module, count: int, levels: int, is_untouched: _Test, finds_gates: bool
    ) -> None:
        self.graph = Graph()
        self.guards: dict[str, None] = {}
        self.reads: dict[str, Node] = {}
        self.objects: dict[str, Any] = {}
        self._calls: list[Node] = []
        self.inlined, self._stack = [module], [module]
        self._levels, self._is_untouched, self._finds_gates = levels, is_untouched, finds_gates
        # Reads and guards precede the graph, so none may follow code that could change them.
        self._is_disturbed = False
        self._inputs = [self.graph.placeholder(f"x{i}") for i in range(count)]
        # Why there is no graph, for as long as the guards hold.
        self.failure: str | None = None
        try:
            inputs = [_Value(self, x) for x in self._inputs]
            result = self._run(self._forward_of(module), _Module(self, module), *inputs)
            if type(result) is not _Value:
                raise Opaque
            self.graph.output(result._node)
        except Opaque as opaque:
            self.failure = str(opaque) or "its forward is more than plain tensor code"

    def _name(self, value: object) -> str:
        self.objects[name := f"o{id(value):x}"] = value
        return name

    def _pin(self, expression: str, value: Any) -> Any:
        """Notes that `expression` must still be `value`."""
        self.guards[f"{expression} is {self._name(value)}"] = None
        return value

    def _watch(self, places: Iterable[Place]) -> None:
        for space, name in places:
            self._pin(f"{self._name(space)}.{name}", getattr(space, name))
        if reason := find_replaced(places):
            raise Opaque(reason)

    def _read(self, expression: str, owner: nn.Module | None = None) -> Node:
        if expression not in self.reads:
            with self.graph.inserting_after(next(reversed(self.reads.values()), self._inputs[-1])):
                self.reads[expression] = self.graph.placeholder(f"read{len(self.reads)}")
            self.reads[expression].meta["owner"] = owner
        return self.reads[expression]

    def is_training(self, module: nn.Module) -> Any:
        return self._pin(f"{self._name(module)}.training", module.training)

    def _state(self, module: nn.Module) -> str:
        self._pin(f"type({self._name(module)})", type(module))
        return f"{self._name(module)}.__dict__"

    def _forward_of(self, module: nn.Module) -> Any:
        self._state(module)
        kind = type(module)
        self._pin(f"{self._name(kind)}.forward", kind.forward)
        return inspect.getattr_static(kind, "forward")

    def _run(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(function, types.FunctionType) or not _is_transparent(function.__code__):
            raise Opaque
        if function.__kwdefaults__ or not _is_scalar(function.__defaults__):
            raise Opaque
        allowed: dict[str, Any] = {"__builtins__": {}}
        for name in function.__code__.co_names:
            if isinstance(value := function.__globals__.get(name), types.ModuleType):
                with contextlib.suppress(Opaque):
                    allowed[name] = self.outer(value)
                    self._pin(f"{self._name(function.__globals__)}.get({name!r})", value)
        isolated = types.FunctionType(function.__code__, allowed, None, function.__defaults__)
        try:
            return isolated(*args, **kwargs)
        except Exception as error:
            raise Opaque(*error.args if type(error) is Opaque else ()) from error

    def member(self, namespace: types.ModuleType, name: str) -> Any:
        value = self._pin(f"{self._name(namespace)}.{name}", getattr(namespace, name))
        if known_name(name):
            self._watch(places_of(name))
        return self.outer(value)

    def outer(self, value: Any) -> Any:
        """What the function gets for something of `torch`."""
        if any(value is namespace for namespace in _NAMESPACES):
            return _Namespace(self, value)
        if isinstance(value, torch.dtype):
            return value
        if not (callable(value) and known_name(value)):
            raise Opaque
        return _Function(partial(self.record, value))

    def record(self, target: Any, *args: Any, **kwargs: Any) -> _Value:
        def bare(value: Any) -> Any:
            if not (type(value) is _Value or _is_scalar(value) or value is ...):
                raise Opaque
            return value._node if type(value) is _Value else value

        if len(self._calls) > _MOST_NODES:
            raise Opaque
        self._watch(places_of(name) if (name := known_name(target)) else ())
        op = "call_method" if isinstance(target, str) else "call_function"
        node = self.graph.create_node(op, target, *map_aggregate((args, kwargs), bare))
        node.meta.update(owner=self._stack[-1], in_container=bool([*self._stack[-1].children()]))
        self._calls.append(node)
        return _Value(self, node)

    def attribute(self, module: nn.Module, name: str) -> Any:
        state, kind = self._state(module), type(module)
        member = inspect.getattr_static(kind, name, _ABSENT)
        if kind.__getattr__ is not nn.Module.__getattr__ or hasattr(type(member), "__set__"):
            raise Opaque
        tables = {state: vars(module)}
        tables |= {f"{state}[{key!r}]": vars(module)[key] for key in (*TENSORS, CHILDREN)}
        for source, table in tables.items():
            if name in table:
                return self._value(f"{source}.get({name!r}, ...)", table[name], module)
        self.guards.update({f"{name!r} not in {source}": None for source in tables})
        if isinstance(member, types.FunctionType):
            self._pin(f"getattr({self._name(kind)}, {name!r})", member)
            return _Function(partial(self._run, member, _Module(self, module)))
        raise Opaque

    def _value(self, expression: str, value: Any, owner: nn.Module) -> Any:
        if self._is_disturbed and not isinstance(value, nn.Module):
            raise Opaque
        if isinstance(value, Tensor):
            self.guards[f"isinstance({expression}, {self._name(Tensor)})"] = None
            node = self._read(expression, owner)
            return _Value(self, node, lambda: self._pin(f"{expression}.dtype", value.dtype))
        if isinstance(value, nn.Module):
            return _Module(self, self._pin(expression, value))
        if _is_scalar(value):
            return self._pin(expression, value)
        return self.outer(self._pin(expression, value))

    def children(self, module: nn.Module) -> list[nn.Module]:
        iterate = getattr(type(module), "__iter__", None)
        if iterate not in (nn.Sequential.__iter__, nn.ModuleList.__iter__):
            raise Opaque
        children = list(vars(module)[CHILDREN].values())
        listed = f"[*{self._state(module)}[{CHILDREN!r}].values()]"
        self.guards[f"{listed} == {self._name(children)}"] = None
        for child in children:
            self._name(child)
        return children

    def _is_bare(self, module: nn.Module) -> bool:
        """Whether a call runs nothing but its class's `forward`."""
        if type(module).__call__ is not nn.Module.__call__ or isinstance(module, ScriptModule):
            return False
        state, hooked = self._state(module), any(vars(module)[key] for key in HOOKS)
        hooks = " or ".join(f"{state}[{key!r}]" for key in HOOKS)
        self.guards[f"({hooks})" if hooked else f"not ({hooks})"] = None
        self._pin(f"{state}.get('forward')", vars(module).get("forward"))
        compiled = self._pin(f"{state}.get({COMPILED_CALL!r})", vars(module).get(COMPILED_CALL))
        return not hooked and compiled is None and self._is_untouched(module)

    def call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        was_disturbed = self._is_disturbed
        opens = not was_disturbed and len(self._stack) <= self._levels
        if self._finds_gates and hasattr(type(module), "_places"):
            opens, self._is_disturbed = True, False
        self._stack.append(module)
        try:
            if not (opens and self._is_bare(module)):
                self._is_disturbed = True
                return self._call_as_it_is(module, args, kwargs)
            sizes = len(self._calls), len(self.guards), len(self.reads)
            with contextlib.suppress(Opaque):
                return self._inline(module, args, kwargs)
            self._undo(*sizes)
            self._is_disturbed = not _sets_nothing(module)
            return self._call_as_it_is(module, args, kwargs)
        finally:
            self._stack.pop()
            self._is_disturbed |= was_disturbed

    def _undo(self, calls: int, guards: int, reads: int) -> None:
        while len(self._calls) > calls:
            self.graph.erase_node(self._calls.pop())
        while len(self.reads) > reads:
            self.graph.erase_node(self.reads.popitem()[1])
        while len(self.guards) > guards:
            self.guards.popitem()

    def _call_as_it_is(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> _Value:
        child = _Value(self, self._read(self._name(module)))
        return self.record("__call__", child, *args, **kwargs)

    def _inline(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, kind = self._forward_of(module), type(module)
        self.inlined.append(module)
        if getattr(function, "__qualname__", "") == "DropIn.forward" and package_of(function):
            self._watch(module._places())
            function = self._pin(f"{self._name(kind._base)}.forward", kind._base.forward)
        get = partial(self.attribute, module)
        is_norm = kind in _RANKS and len(args) == 1 and not kwargs
        if not is_norm or get("training") or get("running_mean") is None:
            return self._run(function, _Module(self, module), *args, **kwargs)
        # A batch norm stays a call, unless it is folded.
        self._watch([(kind, "forward"), (kind, "_check_input_dim"), *places_of("batch_norm")])
        values = map(get, ("running_mean", "running_var", "weight", "bias", "eps"))
        child = _Value(self, self._read(self._name(module)))
        result = self.record(call_batch_norm, child, *args, *values)
        result._node.meta["batch_norm"] = _RANKS[kind]
        return result
