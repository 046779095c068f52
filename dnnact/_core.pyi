from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias, TypedDict, type_check_only

from typing_extensions import NotRequired

from dnnact._types import Array

# dtype or "number", shape, and the axes from slowest to fastest or a packing; None if it is absent
_Input: TypeAlias = tuple[str, tuple[int, ...], Any] | None
# terms of (which input or parameter, its axis, a factor), an offset, and a divisor
_Extent: TypeAlias = tuple[list[tuple[int, int, int]], int, int]

@type_check_only
class Description(TypedDict):
    name: str
    params: dict[str, Any]
    inputs: list[_Input]
    requested: str
    device: int
    dtype: str
    result: NotRequired[str]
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
    # For each input, the gradients that depend on its values if backward has the kept results
    readers: tuple[tuple[int, ...], ...]
    optional: tuple[bool, ...]
    kept: int
    has_backward: bool
    has_from_output: bool

@type_check_only
class Layouts(TypedDict):
    # dtype, each axis's size, and the axis order
    results: list[tuple[str, list[_Extent], tuple[int, ...]]]
    gradient_orders: list[tuple[int, ...]]
    facts: dict[str, tuple[int, ...]]
    backend: str

# The description, serial number, hits, calls, and seconds spent running and reordering a weight
_Usage: TypeAlias = tuple[Description, int, int, int, float, float]

class PlanCache:
    def __init__(self, maxsize: int, /) -> None: ...
    def resize(self, maxsize: int, /) -> None: ...
    def clear(self) -> None: ...
    def counters(self) -> dict[str, Any]: ...
    # Most recent first. Up to that serial number, the description is None.
    def entries(self, described_up_to: int, /) -> list[_Usage]: ...
    def costliest(self, most: int, /) -> list[_Usage]: ...

class PlanHandle:
    @property
    def cache(self) -> PlanCache: ...
    def describe(self) -> Description: ...
    def store(self) -> None: ...

class Packed:
    def describe(self) -> tuple[str, tuple[int, ...], str]: ...
    def unpack(self) -> Array: ...
    def store(self) -> bytes: ...
    def stored_bytes(self) -> int: ...

# Takes a key, a stamp and the tensors, and gives what it derives from them
_Store: TypeAlias = Callable[[Hashable, bytes, tuple[Any, ...]], Any]

class Program:
    def __init__(
        self,
        instructions: list[list[Any]],  # docs/model-files.md describes them
        constants: Sequence[Any] = (),
        # For each frozen weight: its use, and the positions of its sources among the arguments
        derivations: Sequence[tuple[Hashable, Sequence[int], _Store]] = (),
        is_trusted: bool = False,  # which lifts the limits on a call's memory and work
    ) -> None: ...
    # The results, and how each frozen weight is packed.
    def run(
        self, arguments: tuple[Any, ...], observe: Callable[[str], Any] | None = None
    ) -> tuple[list[Any], bytes]: ...

class PooledBuffer: ...

process_cache: PlanCache
# The selected cache, and the selection that it replaced.
selection: ContextVar[tuple[PlanCache, Any] | None]

def forward(
    name: str,
    inputs: Sequence[Array],
    params: Sequence[Any],
    out: Any,
    backend: str | None,
    keeps: bool = False,
    /,
) -> Any: ...
def backward(
    name: str,
    incoming: Array,
    inputs: Sequence[Array],
    params: Sequence[Any],
    out: Any,
    backend: str | None,
    accumulate: bool,
    from_output: bool = False,
    needs: Sequence[bool] | None = None,
    saved: PlanHandle | None = None,
    kept: Sequence[Array] | None = None,
    /,
) -> Any: ...
def plan(
    name: str, inputs: Sequence[Array], params: Sequence[Any], backend: str | None, /
) -> PlanHandle: ...
def layouts_described(
    name: str,
    inputs: Sequence[Any],
    params: Sequence[Any],
    backend: str,
    device: int,
    /,
    features: set[str] | None = None,
    result: str | None = None,
) -> Layouts: ...
def plan_described(
    name: str,
    inputs: Sequence[Any],
    params: Sequence[Any],
    backend: str,
    device: int,
    result: str | None,
    /,
) -> PlanHandle: ...
def pack(weight: Array, packing: str, /) -> Packed: ...
def restore_packed(dtype: str, shape: Sequence[int], packing: str, stored: bytes, /) -> Packed: ...
def derived(use: Hashable, tensors: tuple[Any, ...], store: _Store, /) -> Any: ...
def relaid(array: Array, order: Sequence[int], /) -> Array: ...

# On a GPU it is an array that is still being computed, or None while a graph is being captured.
def start_checksum(array: Array, name: str, /) -> int | Array | None: ...
def finish_checksum(started: int | Array, /) -> int: ...
def checksum_source() -> str: ...
def operations() -> dict[str, Traits]: ...
def cuda_sources(name: str, dtype: str, /) -> list[str]: ...
def axis_order(shape: Sequence[int], strides: Sequence[int], /) -> tuple[int, ...]: ...
def schedule(
    name: str, compute: str, domain: Sequence[int], slots: tuple[Any, ...], threads: int, /
) -> dict[str, Any]: ...
def set_hooks(module: object, /) -> None: ...
def set_cache_byte_limit(limit: int, /) -> None: ...
def forget_waste() -> None: ...
def pool_counters() -> dict[str, int]: ...
def set_sweep_period(seconds: float, /) -> None: ...
def set_pool_limit(limit: int, /) -> None: ...
def clear_pool() -> None: ...
def set_thread_limit(threads: int, /) -> None: ...
def usable_threads() -> int: ...
def cpus_before_pinning() -> int: ...
def set_cache_sizes(second_level: int, last_level: int, /) -> None: ...
def splits_during(work: Callable[[], object], /) -> list[tuple[int, int]]: ...
def set_default_backend(name: str, /) -> None: ...
def supported_isas() -> list[str]: ...
def isa() -> str: ...
def choose_isa(cap: str, /) -> None: ...
def features() -> set[str]: ...
def onednn_version() -> str: ...
