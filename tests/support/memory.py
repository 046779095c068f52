"""This process's memory, in bytes."""

import re
from collections.abc import Callable
from pathlib import Path


def resident(field: str = "VmRSS") -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_growth(work: Callable[[], object]) -> int:
    """How far the resident set rose during `work`, in bytes."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = resident()
    work()
    return resident("VmHWM") - before
