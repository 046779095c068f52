"""What a forked child's counters held when it began. Those counts are its parent's."""

import os
import weakref
from typing import Any, NamedTuple

from dnnact import _core


class Inherited(NamedTuple):
    counters: dict[str, Any]
    # By an entry's serial number.
    usage: dict[int, tuple[Any, ...]]


_caches: "weakref.WeakKeyDictionary[_core.PlanCache, Inherited]" = weakref.WeakKeyDictionary()
_pool: dict[str, int] = {}


def track(plans: _core.PlanCache) -> _core.PlanCache:
    _caches[plans] = Inherited({}, {})
    return plans


def inherited(plans: _core.PlanCache) -> Inherited:
    own = _caches[plans]
    return own._replace(counters=own.counters | _pool)


def _in_forked_child() -> None:
    _core.forget_waste()
    _pool.update(_core.pool_counters())
    for plans in list(_caches):
        usage = {row[1]: row[2:] for row in plans.entries(2**63)}
        _caches[plans] = Inherited(plans.counters(), usage)


track(_core.process_cache)
os.register_at_fork(after_in_child=_in_forked_child)
