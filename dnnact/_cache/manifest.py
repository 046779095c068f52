"""Warm-up manifests: a cache's keys as versioned JSON."""

import json
import math
import os
import warnings
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dnnact import _core
from dnnact._cache.cache import cache_info, selected_plans
from dnnact._cache.snapshots import for_json
from dnnact._errors import UnsupportedError, describe
from dnnact._files import write_atomically
from dnnact._interop.packed import EXACT, PRECISIONS
from dnnact._ops.traits import OPERATIONS

if TYPE_CHECKING:
    from dnnact._core import Description

_Key = tuple[str, list[Any], tuple[Any, ...], str, int, str | None]

_FORMAT = "dnnact-manifest"
# Version 2 adds absent inputs and packed weights, version 3 their precision, and version 4
# a result's dtype.
_VERSIONS = (1, 2, 3, 4)
_MOST_BYTES = 8 * 2**20
_INFINITIES = {"inf": math.inf, "-inf": -math.inf}  # JSON has no literal for them


def _record_of(dtype: str, shape: object, order: object) -> dict[str, object]:
    record = {"dtype": dtype, "shape": shape, "order": order}
    return record | {"order": EXACT, "precision": order} if order in PRECISIONS else record


def _version_for(given: dict[str, object] | None) -> int:
    return 2 if given is None else 3 if "precision" in given else 1 + (given["order"] == EXACT)


def key_of(description: "Description") -> dict[str, Any]:
    device = description["device"]
    key = {
        "op": description["name"],
        "params": for_json(description["params"]),
        "inputs": [given and _record_of(*given) for given in description["inputs"]],
        "backend": description["requested"],
        "device": "cpu" if device < 0 else f"cuda:{device}",
    }
    return key | {"result": description["result"]} if "result" in description else key


def format_manifest(keys: list[dict[str, Any]]) -> bytes:
    """Of keys with the most recent first."""
    # Oldest first, so that warming up restores the order of eviction.
    lines = [json.dumps(key) for key in reversed(keys)]
    # The lowest version that will do, so that older releases read as much as they can.
    version = max((_version_for(given) for key in keys for given in key["inputs"]), default=1)
    version = 4 if any("result" in key for key in keys) else version
    header = f'{{"format": "{_FORMAT}", "version": {version}, "entries": [\n'
    data = (header + ",\n".join(lines) + "\n]}\n").encode()
    if len(data) > _MOST_BYTES:
        raise ValueError(f"save_manifest: {len(lines)} entries exceed the limit of 8 MiB")
    return data


def save_manifest(path: str | os.PathLike[str]) -> None:
    """Write the keys of the selected cache's entries to `path`, atomically."""
    keys = [key_of(usage[0]) for usage in selected_plans().entries(0)]
    write_atomically(Path(path), [format_manifest(keys)])


def _field(record: object, name: str, kind: type) -> Any:
    if not isinstance(record, dict):
        raise ValueError(f"expected an object with {name!r}, got {describe(record)}")
    if name not in record:
        raise ValueError(f"{name!r} is missing")
    if type(record[name]) is not kind:
        raise ValueError(f"{name!r} must be of type {kind.__name__}, got {describe(record[name])}")
    return record[name]


def _read_entries(path: Path) -> list[object]:
    with path.open("rb") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise ValueError("the file is larger than the limit of 8 MiB")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the file is truncated or is not JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise ValueError("the file is not a dnnact manifest")
    version = _field(document, "version", int)
    if version not in _VERSIONS:
        age = "newer than this release; upgrade dnnact" if version > _VERSIONS[-1] else "unknown"
        raise ValueError(f"format version {describe(version)} is {age}")
    entries: list[object] = _field(document, "entries", list)
    return entries


def _device(text: str) -> int:
    ordinal = text.removeprefix("cuda:")
    if text != "cpu" and not (ordinal != text and ordinal.isdecimal() and len(ordinal) < 5):
        raise ValueError(f"'device' must be cpu or cuda:N, got {describe(text)}")
    return -1 if text == "cpu" else int(ordinal)


def _input(item: object) -> tuple[str, list[object], object] | None:
    if item is None:
        return None
    dtype, shape = ascii(_field(item, "dtype", str))[1:-1], _field(item, "shape", list)
    assert isinstance(item, dict)
    is_packed, precision = item.get("order") == EXACT, item.get("precision")
    if precision is not None and not (is_packed and precision in PRECISIONS):
        raise ValueError(
            f"'precision' must be bfloat16 or int8, on a packed weight, got {describe(precision)}"
        )
    return dtype, shape, (precision or EXACT) if is_packed else _field(item, "order", list)


def _checked(entry: object) -> _Key:
    name, given = _field(entry, "op", str), _field(entry, "params", dict)
    if name not in OPERATIONS:
        raise UnsupportedError(f"this release has no operation {describe(name)}")
    expected = OPERATIONS[name]["parameters"]
    if given.keys() != expected.keys():
        raise ValueError(f"{name} has the params {list(expected)}, got {describe(list(given))}")
    params = tuple(
        _INFINITIES.get(v, v) if isinstance(v, str) else v for v in map(given.get, expected)
    )
    inputs = [*map(_input, _field(entry, "inputs", list))]
    backend, device = _field(entry, "backend", str), _device(_field(entry, "device", str))
    assert isinstance(entry, dict)
    result = ascii(_field(entry, "result", str))[1:-1] if "result" in entry else None
    _core.layouts_described(name, inputs, params, backend, device, result=result)
    return name, inputs, params, backend, device, result


def warm_up(path: str | os.PathLike[str]) -> int:
    """Build a manifest's entries in the selected cache, counting no miss, and return how many.

    An entry that this machine cannot build is skipped with a warning. A bad file is a ValueError
    and leaves the cache as it was.
    """
    try:
        entries = _read_entries(Path(path))
    except ValueError as error:
        raise ValueError(f"warm_up: {path}: {error}") from None
    keys = []
    skipped: Counter[str] = Counter()
    for number, entry in enumerate(entries, start=1):
        try:
            keys.append(_checked(entry))
        except UnsupportedError as error:
            skipped[str(error)] += 1
        except (TypeError, ValueError, MemoryError) as error:
            raise ValueError(f"warm_up: {path}: entry {number}: {error}") from None

    # Newest first, since building what would be evicted could take all the memory.
    plans: list[_core.PlanHandle] = []
    room = cache_info().maxsize
    while keys and len(plans) < room:
        try:
            plans.append(_core.plan_described(*keys.pop()))
        except UnsupportedError as error:
            skipped[str(error)] += 1
        except MemoryError as error:
            raise MemoryError(f"warm_up: {path}: {error}") from None
    for reason, count in skipped.items():
        warnings.warn(f"warm_up: skipped {count} of {len(entries)} entries: {reason}", stacklevel=2)
    if keys:
        total = len(plans) + len(keys)
        warnings.warn(f"warm_up: the cache holds only {room} of {total} entries", stacklevel=2)
    for plan in reversed(plans):
        plan.store()
    return len(plans)
