"""`optimize(model, compile=True)`: a module's `forward`, with graphs of its own."""

import weakref
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import nn
from torch.fx import GraphModule

from dnnact.torch._compile import dynamo, gate
from dnnact.torch._compile.backend import lower_graph
from dnnact.torch._compile.counts import Counts, Tally
from dnnact.torch._ops.fallback import Fallback, record_of

UNCOMPILED = object()
# When this module of transformers is traced, it collects hidden states in a global. That is safe
# within one graph. Across a graph break, other threads would find it half filled.
_COLLECTOR = "transformers.utils.output_capturing"


class _AnotherHasBuilt(Exception):
    """While this call waited, another thread built a graph, which may be the one that it needs."""


def _call(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return type(module).forward(module, *args, **kwargs)


def _why(error: Exception) -> str:
    is_ours = type(error) is Fallback
    return str(error) if is_ours else f"torch.compile failed with {type(error).__name__}"


class _Graphs:
    """What Dynamo holds on to. It must not lead back to the model."""

    def __init__(self, counts: Counts, class_name: str) -> None:
        self._counts, self._class_name, self._builds = counts, class_name, 0
        # The frames after a graph break that Dynamo has failed on.
        self._failed: dict[CodeType, Tally] = {}
        # Dynamo counts graphs by code object. Its globals get each graph's function, and the code
        # that torch 2.6 generates looks for `torch` there.
        names = {"__name__": __name__, "__builtins__": __builtins__, "torch": torch}
        self._entry = FunctionType(_call.__code__.replace(), names)
        self._compiler = dynamo.Compiler(self._entry, self._lower, self._build)
        self.call, self.discard = self._compiler.call, self._compiler.discard

    def _lower(self, graph: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        return lower_graph(graph, inputs, counts=self._counts)

    def _build(self, frame: dynamo.Frame, trace: Callable[[], Any]) -> Any:
        """Dynamo has no graph for this frame. In the entry's, the call has had no effect yet."""
        if frame.f_globals.get("__name__") == _COLLECTOR:
            return dynamo.run_frame_as_it_is()
        if tally := self._failed.get(frame.f_code):
            self._counts.runs[tally, b""] += 1
            return dynamo.run_frame_as_it_is()
        is_entry, builds = frame.f_code is self._entry.__code__, self._builds
        with gate.closed() as is_alone:
            if is_entry and self._builds != builds:
                raise _AnotherHasBuilt
            if is_entry and not is_alone:
                raise Fallback("another thread's long call kept a graph from being built")
            if not is_alone:
                return dynamo.run_frame_as_it_is()
            self._builds += 1
            try:
                return trace()
            except dynamo.failure() as error:
                if is_entry:
                    raise
                self._failed[frame.f_code] = Tally(fallbacks=[(self._class_name, _why(error))])
        return self._build(frame, trace)


class Compiled:
    def __init__(self) -> None:
        self.counts = Counts()
        self._graphs: _Graphs | None = None
        self._refusal: str | None = None

    def run(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Gives UNCOMPILED, and counts the reason, if the caller is to run the module itself."""
        runs = self.counts.in_this_thread.count
        try:
            result = self._run(module, args, kwargs)
        except (Fallback, dynamo.failure()) as error:
            if self.counts.in_this_thread.count != runs:
                raise
            # If the arguments are at fault, the plain code raises PyTorch's own error.
            record_of(module).fallbacks[_why(error)] += 1
            return UNCOMPILED
        if self.counts.in_this_thread.count == runs:
            reason = "torch.compile made no graph, or has reached its limit of them"
            record_of(module).fallbacks[reason] += 1
        return result

    def _run(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        graphs = self._graphs or self._start(type(module).__name__)
        while True:
            try:
                return graphs.call(module, args, kwargs)
            except _AnotherHasBuilt:
                continue

    def _start(self, class_name: str) -> _Graphs:
        if self._refusal is None:
            # No other thread may make them too, or fork while Dynamo is being imported.
            with gate.closed():
                try:
                    self._graphs = self._graphs or self._make_graphs(class_name)
                    return self._graphs
                except RuntimeError as error:
                    self._refusal = f"torch.compile is not available: {error}"
        raise Fallback(self._refusal)

    def _make_graphs(self, class_name: str) -> _Graphs:
        graphs = _Graphs(self.counts, class_name)
        weakref.finalize(self, graphs.discard).atexit = False
        return graphs
