"""A cache's counters and entries as users see them."""

from typing import TYPE_CHECKING, Any, NamedTuple

from dnnact._cache import words
from dnnact._interop.packed import EXACT, PACKINGS

if TYPE_CHECKING:
    from dnnact._core import Description


class CacheInfo(NamedTuple):
    """A cache's counters. Those of the pool are the process's."""

    hits: int
    misses: int
    maxsize: int
    currsize: int
    evictions: int
    hit_rate: float
    backward_hits: int
    saved_inputs: int
    pool_hits: int
    pool_misses: int
    pool_bytes: int


class CacheEntry(NamedTuple):
    """One plan: the call that it serves, what runs it, and why."""

    op: str
    params: dict[str, Any]
    dtype: str
    shapes: tuple[tuple[int, ...], ...]
    backend: str
    implementation: str
    reason: str
    hits: int
    build_seconds: float

    @classmethod
    def _of(cls, description: "Description") -> "CacheEntry":
        op, _, activation = description["name"].partition(":")
        params = ({"activation": activation} if activation else {}) | description["params"]
        if "seed" in params:  # every seed shares one entry
            params["seeded"] = params.pop("seed") is not None
        inputs = [given for given in description["inputs"] if given is not None]
        for packing in (order for _, _, order in inputs if order in PACKINGS):
            params |= {"packed": True} | ({} if packing == EXACT else {"precision": packing})
        return cls(
            op,
            params,
            description["dtype"],
            tuple(shape for _, shape, _ in inputs),
            description["backend"],
            description["implementation"],
            description["reason"],
            description["hits"],
            description["build_seconds"],
        )

    def __str__(self) -> str:
        call = f"{words.call(self.op, self.params)} on {words.inputs(self.dtype, self.shapes)}"
        return f"{call}: {self.backend}, {self.implementation} ({self.reason})"
