from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias, TypedDict, overload, type_check_only

from dnnact._types import Array, Needs, Pair

# dtype or "number", shape, and the axes from slowest to fastest
_Input: TypeAlias = tuple[str, tuple[int, ...], tuple[int, ...]]

@type_check_only
class Description(TypedDict):
    name: str
    params: dict[str, Any]
    inputs: list[_Input]
    requested: str
    device: int
    dtype: str
    backend: str
    implementation: str
    reason: str
    hits: int
    build_seconds: float

@type_check_only
class Traits(TypedDict):
    inputs: tuple[str, ...]
    parameters: dict[str, str]
    read_by_backward: tuple[bool, ...]
    has_from_output: bool
    broadcasts: bool

class PlanCache:
    def __init__(self, maxsize: int, /) -> None: ...
    def resize(self, maxsize: int, /) -> None: ...
    def clear(self) -> None: ...
    def counters(self) -> tuple[int, int, int, int, int, int, int, dict[str, int]]: ...
    def entries(self) -> list[Description]: ...

class Pin:
    @property
    def cache(self) -> PlanCache: ...
    def describe(self) -> Description: ...
    def store(self) -> None: ...

class PooledBuffer: ...

process_cache: PlanCache
# The selected cache, and the selection that it replaced.
selection: ContextVar[tuple[PlanCache, Any] | None]

def forward(
    name: str, inputs: Sequence[Array], params: Sequence[Any], out: Any, backend: str | None, /
) -> Any: ...
@overload
def backward(
    name: str,
    incoming: Array,
    inputs: tuple[Array, Array],
    params: Sequence[Any],
    out: Any,
    backend: str | None,
    accumulate: bool,
    from_output: bool,
    needs: Needs,
    /,
) -> Pair: ...
@overload
def backward(
    name: str,
    incoming: Array,
    inputs: Sequence[Array],
    params: Sequence[Any],
    out: Any,
    backend: str | None,
    accumulate: bool,
    from_output: bool = False,
    needs: Needs | None = None,
    pin: Pin | None = None,
    /,
) -> Any: ...
def pin(
    name: str, inputs: Sequence[Array], params: Sequence[Any], backend: str | None, /
) -> Pin: ...
def check_described(
    name: str, inputs: Sequence[Any], params: Sequence[Any], backend: str, device: int, /
) -> None: ...
def pin_described(
    name: str, inputs: Sequence[Any], params: Sequence[Any], backend: str, device: int, /
) -> Pin: ...
def operations() -> dict[str, Traits]: ...
def cuda_sources(name: str, dtype: str, /) -> list[str]: ...
def pool_counters() -> tuple[int, int, int, int]: ...
def set_pool_limit(limit: int, /) -> None: ...
def clear_pool() -> None: ...
def set_thread_limit(threads: int, /) -> None: ...
def usable_threads() -> int: ...
def set_default_backend(name: str, /) -> None: ...
def supported_isas() -> list[str]: ...
def isa() -> str: ...
def choose_isa(cap: str, /) -> None: ...
def onednn_version() -> str: ...
