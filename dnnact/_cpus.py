"""How many CPUs this process may really use, and the sizes of their caches."""

import math
from collections.abc import Iterator
from pathlib import Path

from dnnact import _core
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
    limits = [len(_core.allowed_cpus()), *map(math.ceil, _quotas(root))]
    asked = variable("OMP_NUM_THREADS").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        limits.append(int(asked))
    return min(limits)


def cache_sizes(root: Path = Path("/")) -> tuple[int, int]:
    """The bytes of the second and third levels, or 0. The C library misreads some machines'."""
    folder = root / f"sys/devices/system/cpu/cpu{_core.allowed_cpus()[0]}/cache"
    sizes = {
        _read(cache / "level").strip(): _read(cache / "size").strip().removesuffix("K")
        for cache in folder.glob("index*")
    }
    second, third = (sizes.get(level, "") for level in "23")
    return int(second.isdecimal() and second) << 10, int(third.isdecimal() and third) << 10
