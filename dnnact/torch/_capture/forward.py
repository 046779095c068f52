"""Turns a module's `forward` into a graph, together with the guards under which that holds.

The function runs once, on proxies for its arguments, its module and `torch`, and with no other
global. So it can have no effect, and all that it learns is noted as a guard. If it asks for
anything else, it is not captured.
"""

import contextlib
import inspect
import sys
import types
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, Node
from torch.fx.immutable_collections import immutable_list
from torch.fx.node import map_aggregate
from torch.jit import ScriptModule
from torch.nn.utils import parametrize

from dnnact.torch._capture.bytecode import is_transparent, only_reads
from dnnact.torch._capture.proxies import (
    FunctionProxy,
    ModuleProxy,
    NamespaceProxy,
    Opaque,
    ValueProxy,
    parts_of,
)
from dnnact.torch._lowering.nodes import Like, call_batch_norm, known_name
from dnnact.torch._ops.originals import Place, find_replaced, package_of, places_of
from dnnact.torch._private import (
    CACHING,
    CHILDREN,
    COMPILED_CALL,
    HOOKS,
    TENSORS,
    WeightNorm,
    weight_norm,
)

_MOST_NODES = 5000
_SCALARS = (bool, int, float, str, type(None), torch.dtype)
_NAMESPACES = (torch, nn, nn.functional)
_RANKS = {nn.BatchNorm1d: (2, 3), nn.BatchNorm2d: (4,), nn.BatchNorm3d: (5,)}
_ABSENT = object()
_Test = Callable[[nn.Module], bool]


def _is_scalar(value: Any) -> bool:
    is_tuple = type(value) in (tuple, torch.Size)
    return all(map(_is_scalar, value)) if is_tuple else type(value) in _SCALARS


def _sets_nothing(module: nn.Module) -> bool:
    is_standard = type(module).__module__.startswith(("torch.nn.modules.", "dnnact."))
    return is_standard and not vars(module)[CHILDREN]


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
            inputs = [ValueProxy(self, x) for x in self._inputs]
            result = self._run(self._forward_of(module), ModuleProxy(self, module), *inputs)
            if type(result) is not ValueProxy:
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
        if not isinstance(function, types.FunctionType) or not is_transparent(function.__code__):
            raise Opaque
        if function.__kwdefaults__ or not _is_scalar(function.__defaults__):
            raise Opaque
        allowed: dict[str, Any] = {"__builtins__": {}}
        for name in function.__code__.co_names:
            value = function.__globals__.get(name)
            with contextlib.suppress(Opaque):
                if isinstance(value, types.FunctionType):
                    allowed[name] = FunctionProxy(partial(self._call_helper, value))
                elif isinstance(value, types.ModuleType):
                    allowed[name] = self.outer(value)
                if name in allowed:
                    self._pin(f"{self._name(function.__globals__)}.get({name!r})", value)
        for cell in function.__closure__ or ():
            inherited = partial(self._inherited, cell.cell_contents, args[0])
            allowed["super"] = FunctionProxy(partial(NamespaceProxy, inherited))
        cells = function.__closure__ and (types.CellType(),)
        isolated = types.FunctionType(
            function.__code__, allowed, None, function.__defaults__, cells
        )
        try:
            return isolated(*args, **kwargs)
        except Exception as error:
            raise Opaque(*error.args if type(error) is Opaque else ()) from error

    def _inherited(self, kind: type[Any], proxy: ModuleProxy, name: str) -> FunctionProxy:
        own = type(parts_of(proxy)[1])
        expression = f"super({self._name(kind)}, {self._name(own)}).{name}"
        method = self._pin(expression, getattr(super(kind, own), name))
        return FunctionProxy(partial(self._run, method, proxy))

    def _call_helper(self, function: types.FunctionType, *args: Any) -> Any:
        """It stays a call, since it may work something out from a tensor's sizes."""
        if function.__globals__ is vars(nn.modules.utils) and _is_scalar(args):  # such as `_pair`
            return function(*args)
        modules = {i: parts_of(x)[1] for i, x in enumerate(args) if type(x) is ModuleProxy}
        if not only_reads(function, modules.values()):
            raise Opaque
        self._watch(
            [
                place
                for name in function.__code__.co_names
                if known_name(name)
                for place in places_of(name)
            ]
        )
        read = {i: ValueProxy(self, self._read(self._name(m))) for i, m in modules.items()}
        return self.record(function, *(read.get(i, x) for i, x in enumerate(args)))

    def member(self, namespace: types.ModuleType, name: str) -> Any:
        value = self._pin(f"{self._name(namespace)}.{name}", getattr(namespace, name))
        if known_name(name):
            self._watch(places_of(name))
        return self.outer(value)

    def outer(self, value: Any) -> Any:
        """What the function gets for something of `torch`."""
        if any(value is namespace for namespace in _NAMESPACES):
            return NamespaceProxy(partial(self.member, value))
        if isinstance(value, torch.dtype):
            return value
        if not (callable(value) and known_name(value)):
            raise Opaque
        return FunctionProxy(partial(self.record, value))

    def record(self, target: Any, *args: Any, **kwargs: Any) -> ValueProxy:
        def bare(value: Any) -> Any:
            if not (type(value) is ValueProxy or _is_scalar(value) or value is ...):
                raise Opaque
            return value._node if type(value) is ValueProxy else value

        if len(self._calls) > _MOST_NODES:
            raise Opaque
        self._watch(places_of(name) if (name := known_name(target)) else ())
        op = "call_method" if isinstance(target, str) else "call_function"
        node = self.graph.create_node(op, target, *map_aggregate((args, kwargs), bare))
        node.meta.update(owner=self._stack[-1], in_container=bool([*self._stack[-1].children()]))
        self._calls.append(node)
        return ValueProxy(self, node)

    def attribute(self, module: nn.Module, name: str) -> Any:
        state, kind = self._state(module), type(module)
        member = inspect.getattr_static(kind, name, _ABSENT)
        if kind.__getattr__ is not nn.Module.__getattr__:
            raise Opaque
        if hasattr(type(member), "__set__"):
            self._pin(f"getattr({self._name(kind)}, {name!r}, None)", member)
            return self._normalized_weight(module, name)
        tables = {state: vars(module)}
        tables |= {f"{state}[{key!r}]": vars(module)[key] for key in (*TENSORS, CHILDREN)}
        for source, table in tables.items():
            if name in table:
                return self._value(f"{source}.get({name!r}, ...)", table[name], module)
        self.guards.update({f"{name!r} not in {source}": None for source in tables})
        if isinstance(member, types.FunctionType):
            self._pin(f"getattr({self._name(kind)}, {name!r})", member)
            return FunctionProxy(partial(self._run, member, ModuleProxy(self, module)))
        raise Opaque

    def _normalized_weight(self, module: nn.Module, name: str) -> ValueProxy:
        """Of all properties, only that of `parametrizations.weight_norm` is known."""
        if self._is_disturbed or not parametrize.is_parametrized(module, name):
            raise Opaque
        table = parts_of(self.attribute(module, "parametrizations"))[1]
        chain = parts_of(self.attribute(table, name))[1]
        norm, *others = self.children(chain)
        is_cached = self._pin(f"{self._name(parametrize)}.{CACHING}", getattr(parametrize, CACHING))
        if type(norm) is not WeightNorm or others or is_cached:
            raise Opaque
        if not (self._is_bare(chain) and self._is_bare(norm)):
            raise Opaque
        self._watch(
            [(WeightNorm, "forward"), (type(chain), "forward"), (torch, weight_norm.__name__)]
        )
        scale, direction = (self.attribute(chain, f"original{i}") for i in range(2))
        direction._node.meta["owner"] = module
        weight = self.record(weight_norm, direction, scale, self.attribute(norm, "dim"))
        weight._node.meta["like"] = direction._node.meta.get("like", ())
        return weight

    def _value(self, expression: str, value: Any, owner: nn.Module) -> Any:
        if self._is_disturbed and not isinstance(value, nn.Module):
            raise Opaque
        if isinstance(value, Tensor):
            self.guards[f"isinstance({expression}, {self._name(Tensor)})"] = None
            node = self._read(expression, owner)
            if type(value) is nn.Parameter and value.dim() > 2:
                node.meta["like"] = [Like(value.shape, value.dtype)]
            return ValueProxy(self, node, lambda: self._pin(f"{expression}.dtype", value.dtype))
        if isinstance(value, nn.Module):
            return ModuleProxy(self, self._pin(expression, value))
        if _is_scalar(value):
            return self._pin(expression, value)
        if type(value) is list and _is_scalar(tuple(value)):
            self.guards[f"{expression} == {self._name([*value])}"] = None
            return immutable_list(value)
        configs = sys.modules.get("transformers.configuration_utils")
        if isinstance(value, getattr(configs, "PretrainedConfig", ())):
            return NamespaceProxy(partial(self._setting, self._pin(expression, value)))
        return self.outer(self._pin(expression, value))

    def _setting(self, config: Any, name: str) -> Any:
        if self._is_disturbed or name not in vars(config) or not _is_scalar(vars(config)[name]):
            raise Opaque
        return self._pin(f"vars({self._name(config)}).get({name!r}, ...)", vars(config)[name])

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

    def _call_as_it_is(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> ValueProxy:
        child = ValueProxy(self, self._read(self._name(module)))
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
            return self._run(function, ModuleProxy(self, module), *args, **kwargs)
        # A batch norm stays a call, unless it is folded.
        self._watch([(kind, "forward"), (kind, "_check_input_dim"), *places_of("batch_norm")])
        values = map(get, ("running_mean", "running_var", "weight", "bias", "eps"))
        child = ValueProxy(self, self._read(self._name(module)))
        result = self.record(call_batch_norm, child, *args, *values)
        result._node.meta["batch_norm"] = _RANKS[kind]
        return result
