"""How many CPUs this process may really use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from dnnact._environment import variable


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _quotas(root: Path) -> Iterator[float]:
    """The CPU quota of this process's cgroup and of each ancestor, version 1 or 2."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = [word for name in files for word in _read(folder / name).split()]
            if len(words) == 2 and all(word.isdecimal() and int(word) > 0 for word in words):
                yield int(words[0]) / int(words[1])


def usable_cpus(root: Path = Path("/")) -> int:
    """The least of the affinity mask, the cgroup quotas and OMP_NUM_THREADS."""
    limits = [len(os.sched_getaffinity(0)), *map(math.ceil, _quotas(root))]
    asked = variable("OMP_NUM_THREADS").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        limits.append(int(asked))
    return min(limits)
