"""Turns a module's `forward` into a graph, together with the conditions under which that holds.

The function runs once, on stand-ins for its arguments, its module and `torch`, and with no other
global. So it can have no effect, and all that it learns is noted as a condition. If it asks for
anything else, it is not analysed.
"""

import contextlib
import dis
import inspect
import operator
import types
from collections.abc import Callable, Iterator
from functools import cache, partial, partialmethod
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from dnnact.torch import _gated_mlp
from dnnact.torch._graph.nodes import is_known, mark_activation
from dnnact.torch._modules import Twin
from dnnact.torch._private import CHILDREN, COMPILED_CALL, HOOKS, TENSORS, has_hooks

_MOST_NODES = 5000
_SCALARS = (bool, int, float, str, type(None), torch.dtype)
_NAMESPACES = (torch, nn, nn.functional)
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_ABSENT = object()


class Opaque(Exception):
    """The function does something that a graph would not show."""


def _is_scalar(value: object) -> bool:
    return (
        all(map(_is_scalar, value))
        if type(value) in (tuple, torch.Size) and isinstance(value, tuple)
        else type(value) in _SCALARS
    )


@cache
def _is_transparent(code: types.CodeType) -> bool:
    """Stand-ins cannot answer `is`, except where an attribute is compared with None."""
    names = [i.opname for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    for before, name in zip(["", *names], names, strict=False):
        if name == "IS_OP" or (name.endswith("NONE") and before != "LOAD_ATTR"):
            return False
    barred = ("_GLOBAL", "EXC", "FINALLY", "WITH", "YIELD", "MAKE_FUNCTION")
    return not code.co_freevars and not any(
        word in name for name in names if name != "LOAD_GLOBAL" for word in barred
    )


def _sets_nothing(module: nn.Module) -> bool:
    is_standard = type(module).__module__.startswith(("torch.nn.modules.", "dnnact."))
    return is_standard and not vars(module)[CHILDREN]


def _refuse(*_: object) -> NoReturn:
    raise Opaque


class _Value:
    """Stands for a tensor, or for something that follows from one."""

    __slots__ = ("_analysis", "_dtype", "_node")

    def __init__(
        self, analysis: "Analysis", node: Node, dtype: Callable[[], torch.dtype] | None = None
    ) -> None:
        for name, value in (("_analysis", analysis), ("_node", node), ("_dtype", dtype)):
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and self._dtype is not None:
            return self._dtype()
        if name in ("dtype", "shape", "device", "T"):
            return self._analysis.record(getattr, self, name)
        if name.startswith("_") or not callable(getattr(Tensor, name, None)):
            raise Opaque
        return _Function(partial(self._analysis.record, name, self))

    def _apply(self, function: Any, swapped: bool, *others: Any) -> Any:
        return self._analysis.record(function, *((*others, self) if swapped else (self, *others)))

    __bool__ = __eq__ = __ne__ = __hash__ = __iter__ = __setattr__ = __format__ = __repr__ = _refuse


for _name in ("add", "sub", "mul", "truediv", "matmul", "pow"):
    setattr(_Value, f"__{_name}__", partialmethod(_Value._apply, getattr(operator, _name), False))
    setattr(_Value, f"__r{_name}__", partialmethod(_Value._apply, getattr(operator, _name), True))
    setattr(
        _Value, f"__i{_name}__", partialmethod(_Value._apply, getattr(operator, "i" + _name), False)
    )
for _name in ("getitem", "neg"):
    setattr(_Value, f"__{_name}__", partialmethod(_Value._apply, getattr(operator, _name), False))


class _Function:
    """Can only be called."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    __bool__ = __eq__ = __ne__ = __hash__ = _refuse


class _Namespace:
    def __init__(self, analysis: "Analysis", module: types.ModuleType) -> None:
        vars(self).update(_analysis=analysis, _module=module)

    def __getattr__(self, name: str) -> Any:
        return self._analysis.outer(getattr(self._module, name))

    __setattr__ = _refuse


class _Module:
    def __init__(self, analysis: "Analysis", module: nn.Module) -> None:
        object.__setattr__(self, "parts", (analysis, module))

    def __getattribute__(self, name: str) -> Any:
        analysis, module = _parts(self)
        return analysis.attribute(module, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        analysis, module = _parts(self)
        return analysis.call(module, args, kwargs)

    def __iter__(self) -> Iterator["_Module"]:
        analysis, module = _parts(self)
        return (_Module(analysis, child) for child in analysis.children(module))

    __bool__ = __eq__ = __ne__ = __hash__ = __setattr__ = __delattr__ = _refuse


def _parts(stand_in: _Module) -> tuple["Analysis", nn.Module]:
    parts: tuple[Analysis, nn.Module] = object.__getattribute__(stand_in, "parts")
    return parts


class Analysis:
    """The graph's inputs are the call's tensors, and then the values of `reads`.

    `conditions` and `reads` are Python expressions, in which `objects` gives each name its value.
    """

    def __init__(self, module: nn.Module, is_ours: Callable[[object], bool]) -> None:
        self.graph = Graph()
        self.conditions: dict[str, None] = {}
        self.reads: dict[str, Node] = {}
        self.objects: dict[str, Any] = {}
        self.inlined = [module]
        self.batch_norms: dict[Node, nn.Module] = {}
        self._is_ours = is_ours
        # Reads and conditions precede the graph, so none may follow code that could change them.
        self._is_disturbed = False
        function = self._forward_of(module)
        parameters = list(inspect.signature(function).parameters.values())[1:]
        if not parameters or any(
            p.kind is not p.POSITIONAL_OR_KEYWORD or p.default is not p.empty for p in parameters
        ):
            raise Opaque
        self.count = len(parameters)
        inputs = [self.graph.placeholder(f"x{i}") for i in range(self.count)]
        self._last_input = inputs[-1]
        result = self._run(function, _Module(self, module), *[_Value(self, x) for x in inputs])
        if not isinstance(result, _Value):
            raise Opaque
        self.graph.output(result._node)
        self._is_disturbed = False

    def _name(self, value: object) -> str:
        self.objects[name := f"o{id(value):x}"] = value
        return name

    def _pin(self, expression: str, value: Any) -> Any:
        """Notes that `expression` must still be `value`."""
        self.conditions[f"{expression} is {self._name(value)}"] = None
        return value

    def _read(self, expression: str) -> Node:
        if expression not in self.reads:
            with self.graph.inserting_after(self._last_input):
                self._last_input = self.reads[expression] = self.graph.placeholder(
                    f"read{len(self.reads)}"
                )
        return self.reads[expression]

    def _state(self, module: nn.Module) -> str:
        self._pin(f"type({self._name(module)})", type(module))
        return f"{self._name(module)}.__dict__"

    def _forward_of(self, module: nn.Module) -> Any:
        self._state(module)
        kind = _gated_mlp.unfused(type(module))
        return self._pin(f"{self._name(kind)}.forward", kind.forward)

    def _run(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(function, types.FunctionType) or not _is_transparent(function.__code__):
            raise Opaque
        if function.__kwdefaults__ or not _is_scalar(function.__defaults__):
            raise Opaque
        allowed: dict[str, Any] = {"__builtins__": {}}
        for name in function.__code__.co_names:
            with contextlib.suppress(KeyError, Opaque):
                if isinstance(value := function.__globals__[name], types.ModuleType):
                    allowed[name] = self.outer(value)
        try:
            return types.FunctionType(function.__code__, allowed, None, function.__defaults__)(
                *args, **kwargs
            )
        except Exception as error:
            raise Opaque from error

    def outer(self, value: Any) -> Any:
        """What the function gets for something of `torch`."""
        if any(value is namespace for namespace in _NAMESPACES):
            return _Namespace(self, value)
        if isinstance(value, torch.dtype):
            return value
        if not is_known(value):
            raise Opaque
        return _Function(partial(self.record, value))

    def record(self, target: Any, *args: Any, **kwargs: Any) -> _Value:
        def bare(value: Any) -> Any:
            if not (type(value) is _Value or _is_scalar(value) or value is ...):
                raise Opaque
            return value._node if type(value) is _Value else value

        if len(self.graph.nodes) > _MOST_NODES:
            raise Opaque
        op = "call_method" if isinstance(target, str) else "call_function"
        return _Value(
            self, self.graph.create_node(op, target, *map_aggregate((args, kwargs), bare))
        )

    def attribute(self, module: nn.Module, name: str) -> Any:
        state, kind = self._state(module), type(module)
        member = inspect.getattr_static(kind, name, _ABSENT)
        if kind.__getattr__ is not nn.Module.__getattr__ or hasattr(type(member), "__set__"):
            raise Opaque
        tables = {state: vars(module)}
        tables |= {f"{state}[{key!r}]": vars(module)[key] for key in (*TENSORS, CHILDREN)}
        for source, table in tables.items():
            if name in table:
                return self._value(f"{source}.get({name!r}, ...)", table[name])
        self.conditions[f"{name!r} not in {state}"] = None
        self._pin(f"getattr({self._name(kind)}, {name!r})", member)
        if isinstance(member, types.FunctionType):
            return _Function(partial(self._run, member, _Module(self, module)))
        raise Opaque

    def _value(self, expression: str, value: Any) -> Any:
        if self._is_disturbed and not isinstance(value, nn.Module):
            raise Opaque
        if isinstance(value, Tensor):
            self.conditions[f"isinstance({expression}, {self._name(Tensor)})"] = None
            return _Value(
                self, self._read(expression), lambda: self._pin(f"{expression}.dtype", value.dtype)
            )
        if isinstance(value, nn.Module):
            return _Module(self, self._pin(expression, value))
        if _is_scalar(value):
            return self._pin(expression, value)
        return self.outer(self._pin(expression, value))

    def children(self, module: nn.Module) -> list[nn.Module]:
        if getattr(type(module), "__iter__", None) not in (
            nn.Sequential.__iter__,
            nn.ModuleList.__iter__,
        ):
            raise Opaque
        children = list(vars(module)[CHILDREN].values())
        self.conditions[
            f"[*{self._state(module)}[{CHILDREN!r}].values()] == {self._name(children)}"
        ] = None
        return children

    def call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Inlines a child's call if only its `forward` would run, and that can be analysed."""
        own, state = vars(module).get("forward"), self._state(module)
        is_bare = (
            type(module).__call__ is nn.Module.__call__
            and not has_hooks(module)
            and vars(module).get(COMPILED_CALL) is None
        )
        if is_bare and not self._is_disturbed and (own is None or self._is_ours(own)):
            self.conditions[f"not ({' or '.join(f'{state}[{key!r}]' for key in HOOKS)})"] = None
            self._pin(f"{state}.get({COMPILED_CALL!r})", None)
            self._pin(f"{state}.get('forward')", own)
            before = set(self.graph.nodes), dict(self.conditions), len(self.inlined)
            self.inlined.append(module)
            try:
                return self._inline(module, args, kwargs)
            except Opaque:
                self._undo(*before)
            self._is_disturbed = not _sets_nothing(module)
        else:
            self._is_disturbed = True
        return self._call_as_it_is(module, args, kwargs)

    def _undo(self, nodes: set[Node], conditions: dict[str, None], inlined: int) -> None:
        for node in reversed(list(self.graph.nodes)):
            if node not in nodes:
                self.graph.erase_node(node)
        self.reads = {source: node for source, node in self.reads.items() if node in nodes}
        self._last_input = [node for node in self.graph.nodes if node.op == "placeholder"][-1]
        self.conditions = conditions
        del self.inlined[inlined:]

    def _call_as_it_is(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Value:
        return self.record(
            "__call__", _Value(self, self._read(self._name(module))), *args, **kwargs
        )

    def _inline(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, get = self._forward_of(module), partial(self.attribute, module)
        is_unary = len(args) == 1 and not kwargs
        # These two stay calls, with a note of what they do, unless they are fused.
        if (
            is_unary
            and function is Twin.forward
            and isinstance(module, Twin)
            and _gated_mlp.is_fusable(module)
            and type(module)._takes is Twin._takes
        ):
            params = (*map(get, module._attributes), *module._constants)
            result = self._call_as_it_is(module, args, kwargs)
            mark_activation(
                result._node, module._name, params, 1, "inplace" in vars(module) and get("inplace")
            )
            return result
        if (
            is_unary
            and type(module) in _BATCH_NORMS
            and not get("training")
            and module.running_mean is not None
        ):
            values = map(get, ("running_mean", "running_var", "weight", "bias", "eps"))
            statistics = [value._node if type(value) is _Value else value for value in values]
            result = self._call_as_it_is(module, args, kwargs)
            result._node.meta["batch_norm"] = statistics
            self.batch_norms[result._node] = module
            return result
        return self._run(function, _Module(self, module), *args, **kwargs)
