"""All that lowering uses of the private interface of PyTorch's tracers."""

import contextlib
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._python_dispatch import TorchDispatchMode

SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
# PyTorch's decompositions end in a few operators, unless two of them lead to each other.
_DEEPEST_DECOMPOSITION = 16


def is_operator(target: object) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def schema_of(operator: Any) -> Any:
    return operator._schema


def written_by(node: Node) -> list[Node]:
    """The operands that its schema says it writes to."""
    found: list[Node] = []
    for i, argument in enumerate(schema_of(node.target).arguments):
        if argument.alias_info and argument.alias_info.is_write:
            given = node.args[i] if i < len(node.args) else node.kwargs.get(argument.name)
            torch.fx.node.map_arg(given, found.append)
    return found


def storage_id(tensor: Tensor) -> int:
    has_storage = is_plain_fake(tensor)
    return int(tensor.untyped_storage()._cdata) if has_storage else id(tensor)


def is_plain_fake(tensor: Tensor) -> bool:
    kinds = (torch._subclasses.FakeTensor, Tensor, torch.nn.Parameter)
    return type(tensor) in kinds and tensor.layout is torch.strided and not tensor.is_nested


def depends_on_values(traced: Any) -> bool:
    """Whether a number, or a tensor's shape, follows from the values of some tensor."""
    sizes = traced.shape if isinstance(traced, Tensor) else [traced]
    symbols = (own for x in sizes if isinstance(x, SYMBOLS) for own in x.node.expr.free_symbols)
    return any(symbol.name.startswith("u") for symbol in symbols)


def _fake_mode_of(values: Any) -> Any:
    for leaf in torch.utils._pytree.tree_leaves(values):
        if isinstance(leaf, torch._subclasses.FakeTensor):
            return leaf.fake_mode
    return torch._guards.detect_fake_mode(values)


@contextlib.contextmanager
def _computing_on(values: Any) -> Iterator[None]:
    """Tensors that are made inside it are as fake as these."""
    mode = _fake_mode_of(values) or contextlib.nullcontext()
    with torch.inference_mode(False), torch.no_grad(), mode, enable_python_dispatcher():
        yield


class _Decomposing(TorchDispatchMode):
    def __init__(self, known: Container[object]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[tuple[Any, ...]] = []
        self._known, self._depth = known, 0

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in self._known:
            result = func(*args, **kwargs)
            self.steps.append((func, args, kwargs, result))
            return result
        if func.namespace == "prim":  # such as a tensor's device
            return func(*args, **kwargs)
        rule = torch._decomp.decomposition_table.get(func, func.decompose)
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if is_random or schema_of(func).is_mutable or self._depth == _DEEPEST_DECOMPOSITION:
            raise NotImplementedError
        self._depth += 1
        with self:
            result = rule(*args, **kwargs)
        self._depth -= 1
        if result is NotImplemented:
            raise NotImplementedError
        return result


def keeping_composites() -> contextlib.AbstractContextManager[object]:
    """Outside it, autograd takes an operator such as `conv2d` apart before `decompose` sees it."""
    guard: contextlib.AbstractContextManager[object] = torch._C._AutoDispatchBelowAutograd()
    return guard


def decompose(
    operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any], known: Container[object]
) -> tuple[list[tuple[Any, ...]], Any] | None:
    """Each known operator that PyTorch's decompositions lead to, with its arguments and its result,
    and then the operator's own result. None if they lead to any other."""
    try:
        with _computing_on((args, kwargs)), _Decomposing(known) as mode:
            return mode.steps, operator(*args, **kwargs)
    except Exception:  # a decomposition may raise anything for a case that it lacks
        return None


def to_aten(module: GraphModule, carried: str) -> GraphModule:
    """Dynamo's graph in ATen's operators. Each node keeps its origin's `meta[carried]`."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx

    class Carrying(Interpreter):
        def run_node(self, node: Node) -> Any:
            graph = get_proxy_mode().tracer.graph  # type: ignore[union-attr]
            last = graph._root.prev
            result = super().run_node(node)
            while (last := last.next) is not graph._root:
                last.meta[carried] = node.meta.get(carried)
            return result

    def run(*inputs: Any) -> Any:
        return Carrying(module).run(*inputs)

    examples = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    with _computing_on(examples):
        traced: GraphModule = make_fx(run, pre_dispatch=True)(*examples)
    for node, example in zip(traced.graph.find_nodes(op="placeholder"), examples, strict=True):
        node.meta["val"] = example
    for node in traced.graph.find_nodes(op="get_attr"):
        node.meta.setdefault("val", getattr(traced, str(node.target)))
    return traced


def to_function(graph: torch.fx.Graph) -> Callable[..., Any]:
    """It takes the graph's module first. A GraphModule would keep its source for ever."""
    code = graph.python_code("self")
    names: dict[str, Any] = {"torch": torch} | code.globals  # torch 2.6 may leave it out
    exec(code.src, names)
    function: Callable[..., Any] = names["forward"]
    return function


def conditions_of(traced: Tensor, shapes: Sequence[Sequence[Any]]) -> list[Any]:
    """All that tracing has assumed of these shapes' symbols. `traced` is one of its tensors."""
    known = traced.fake_mode.shape_env  # type: ignore[attr-defined]
    asserted = [own for listed in known.deferred_runtime_asserts.values() for own in listed]
    found = [known.replace(own.expr) for own in (*known.guards, *asserted)]
    sizes = (size for shape in shapes for size in shape if isinstance(size, sympy.Basic))
    for symbol in dict.fromkeys(symbol for size in sizes for symbol in size.free_symbols):
        bounds = known.var_to_range[symbol]
        found += [sympy.Le(symbol, bounds.upper)] if bounds.upper < 2**62 else []
        found.append(sympy.Ge(symbol, bounds.lower))
    return [own for own in dict.fromkeys(found) if own is not sympy.true]
