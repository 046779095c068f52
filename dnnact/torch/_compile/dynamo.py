"""All that compiling uses of Dynamo's private interface."""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple, Protocol

import torch
from torch import nn
from torch.fx import GraphModule

Backend = Callable[[GraphModule, Sequence[Any]], Callable[..., Any]]
MOST_GRAPHS = 16
_GRAPH_NAME = "__compiled_fn"
_FINALIZERS: dict[Any, Any] = vars(weakref.finalize)["_registry"]

_SETTINGS = {
    "assume_static_by_default": False,  # one graph serves all sizes
    "nested_graph_breaks": False,  # so a function is either whole in a graph, or a frame
    "specialize_float": True,  # or each eps becomes an input
    "recompile_limit": MOST_GRAPHS,
    "cache_size_limit": MOST_GRAPHS,  # its earlier name
    # Each of these would let a change to the model go unnoticed.
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "use_recursive_dict_tags_for_guards": False,
}


@contextlib.contextmanager
def _settings() -> Iterator[None]:
    """Before torch 2.13 they hold for the whole process, so they last only for a build."""
    from torch._dynamo import config
    from torch.fx.experimental import _config as shapes

    known = {name: value for name, value in _SETTINGS.items() if hasattr(config, name)}
    if "recompile_limit" in known:
        del known["cache_size_limit"]
    # Sizes that are equal by chance must not be taken for one.
    with config.patch(known), shapes.patch(use_duck_shape=False):  # type: ignore[attr-defined]
        yield


def failure() -> type[Exception]:
    """What Dynamo raises when it cannot build a graph."""
    return torch._dynamo.exc.TorchDynamoException


def run_frame_as_it_is() -> object:
    """An answer for `Compiler`'s `build`."""
    make = getattr(torch._dynamo.types, "ConvertFrameReturn", None)
    return make() if make else None


def _invalidates_guards(finalizer: Any) -> bool:
    _, callback, *_ = finalizer.peek() or (None, None)
    method = getattr(callback, "func", callback)
    return type(getattr(method, "__self__", None)).__name__ == "CheckFunctionManager"


class Frame(Protocol):
    f_code: CodeType
    f_globals: dict[str, Any]


class Compiler:
    """`torch.compile(function, dynamic=True)`, whose graphs can be freed.

    For each frame that has no graph, it calls `build` with the frame and with the function
    that traces it. A RuntimeError says that this interpreter cannot compile.
    """

    def __init__(
        self,
        function: FunctionType,
        backend: Backend,
        build: Callable[[Frame, Callable[[], Any]], Any],
    ) -> None:
        torch.compile(function, disable=True)  # only this checks the interpreter
        self._invalidators: list[Callable[[], object]] = []
        # Each graph's function is a global of the code that it was built for.
        self._functions: list[tuple[dict[str, Any], str]] = []
        self._size_tables: list[object] = []
        # Dynamo keeps its backend for ever, so that holds on to nothing.
        self._backend = backend
        weak_self = weakref.ref(self)

        def lower(graph: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
            compiler = weak_self()
            assert compiler is not None
            compiler._size_tables.append(_frame().shape_env)
            return compiler._backend(graph, inputs)

        # Graph breaks lead to code that models share, and Dynamo limits the graphs of each code.
        options: dict[str, Any] = {}
        if "isolate_recompiles" in inspect.signature(torch.compile).parameters:
            options["isolate_recompiles"] = True
        context: Any = torch._dynamo.optimize(lower, **options)
        if convert := getattr(context, "callback", None):  # unless TORCHDYNAMO_DISABLE is set

            def on_miss(frame: Any, *others: Any) -> Any:
                return build(frame, functools.partial(self._trace, convert, frame, *others))

            # By these, Dynamo finds the backend that a graph is for.
            vars(on_miss).update(
                _torchdynamo_orig_callable=convert, _torchdynamo_orig_backend=convert
            )
            context.callback = on_miss
        self.call: Callable[..., Any] = context(function)

    def _trace(self, convert: Callable[..., Any], frame: Frame, *others: Any) -> Any:
        finalizers, names = set(_FINALIZERS), set(frame.f_globals)
        try:
            with _settings():
                return convert(frame, *others)
        finally:
            self._invalidators += filter(_invalidates_guards, set(_FINALIZERS) - finalizers)
            added = set(frame.f_globals) - names
            self._functions += [(frame.f_globals, n) for n in added if n.startswith(_GRAPH_NAME)]

    def discard(self) -> None:
        """Frees the graphs, as Dynamo does when an object that their guards name has died."""
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        for invalidate in self._invalidators:
            invalidate()
        for names, name in self._functions:
            if name in names:
                names[name] = None  # Dynamo expects to delete it
        # What a trace knew of its sizes is in cycles through C++, and in the keys of some caches.
        for table in self._size_tables:
            vars(table).clear()
        for method in vars(ShapeEnv).values():
            if hasattr(method, "cache_clear"):
                method.cache_clear()


class TracedModule(NamedTuple):
    module: nn.Module
    source: Any  # how the frame reaches it


def _frame() -> Any:
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return InstructionTranslator.current_tx().output


def traced_modules() -> list[TracedModule]:
    """Those that the frame which is being compiled has used."""
    variables = _frame().side_effects.id_to_variable.values()
    found = (TracedModule(vars(own).get("value"), own.source) for own in variables)
    return [own for own in found if isinstance(own.module, nn.Module) and own.source]


def class_of_frame() -> type[nn.Module] | None:
    """Of the module whose method is being compiled."""
    # A decorator has the module among its `args`.
    scope = _frame().local_scope
    values = [*scope.values(), *(args if type(args := scope.get("args")) is tuple else ())]
    return next((type(value) for value in values if isinstance(value, nn.Module)), None)


def guard_attribute(traced: TracedModule, name: str) -> None:
    """Dynamo will build another graph if the attribute changes, comes or goes."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource

    if name in vars(traced.module):
        install_guard(AttrSource(traced.source, name).make_guard(GuardBuilder.CONSTANT_MATCH))
    else:
        is_absent = functools.partial(GuardBuilder.NOT_PRESENT_IN_GENERIC_DICT, attr=name)
        install_guard(traced.source.make_guard(is_absent))


def guard_forward(kind: type[nn.Module]) -> None:
    """Dynamo would not notice that a class whose `forward` it has traced is given another."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource, GlobalSource

    forward = AttrSource(
        GlobalSource(_frame().install_global_by_id("dnnact_class", kind)), "forward"
    )
    install_guard(AttrSource(forward, "__code__").make_guard(GuardBuilder.ID_MATCH))
    install_guard(forward.make_guard(GuardBuilder.ID_MATCH))


def guard_parameters() -> None:
    """Before torch 2.13, Dynamo may skip a parameter's guard while it is the same object, and so
    miss `.bfloat16()` and `requires_grad_()`. A guard in Python is never skipped."""
    from torch._dynamo.guards import install_guard

    arguments = _frame().graphargs if torch.__version__ < "2.13" else []
    given = [own for own in arguments if isinstance(own.example, nn.Parameter)]
    if not given:
        return
    names = [name() if callable(name := own.source.name) else name for own in given]
    states = [(own.example.dtype, own.example.requires_grad) for own in given]

    def add(builder: Any, _guard: object) -> None:
        listed = ", ".join(map(builder.arg_ref, names))
        code = f"[(own.dtype, own.requires_grad) for own in [{listed}]] == {states}"
        builder.add_python_lambda_leaf_guard_to_root([code], ["a parameter has changed"])

    install_guard(given[0].source.make_guard(add))
