"""The integrations that load on demand. Each imports the package; the package imports none."""

import importlib
from collections.abc import Sequence
from typing import Any, Protocol

from dnnact._forks import fork_lock
from dnnact._types import Array

NAMES = ("torch", "cuda", "prometheus", "asgi", "text")


class Autograd(Protocol):
    """Records a call in a graph. The arguments are the core's."""

    def record_forward(
        self, name: str, inputs: Sequence[Array], params: Sequence[Any], backend: str | None
    ) -> Array: ...

    def record_backward(
        self,
        name: str,
        incoming: Array,
        inputs: Sequence[Array],
        params: Sequence[Any],
        backend: str | None,
        needs: Sequence[Any] | None,
        from_output: bool,
        saved: Any,
    ) -> Any: ...


class Gpu(Protocol):
    def check_available(self) -> str:
        """Describe the GPUs, or say in an UnsupportedError what is missing."""

    def prepare(self, ordinal: int, source: str) -> str: ...

    def open_session(self, *place: Any) -> object: ...


def load(name: str) -> Any:
    with fork_lock:
        return importlib.import_module(f"dnnact.{name}")


_provided: dict[str, Any] = {}


def _provided_by(name: str, attribute: str) -> Any:
    if name not in _provided:
        _provided[name] = getattr(load(name), attribute)
    return _provided[name]


def autograd() -> Autograd:
    provided: Autograd = _provided_by("torch", "_autograd")
    return provided


def gpu() -> Gpu:
    provided: Gpu = _provided_by("cuda", "_session")
    return provided
