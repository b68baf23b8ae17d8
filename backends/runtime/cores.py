"""How many cores this process can keep busy."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ...ir.errors import ArgumentError


def thread_count() -> int:
    """For kernels, and for the processes that compile or test. More threads than CPUs would only take turns."""
    if text := os.environ.get("CELLC_THREADS", "").strip():
        if not text.isdecimal() or not 1 <= int(text) <= 1024:
            raise ArgumentError(f"CELLC_THREADS must be a whole number from 1 to 1024, but is {text!r}.")
        return min(int(text), _allowed_cpus())
    return usable_cores()


def usable_cores(root: Path = Path("/")) -> int:
    """The CPUs that the process may run on, or fewer if a control group's quota gives it the time of fewer."""
    return min([_allowed_cpus(), *map(math.ceil, _quotas(root))])


def _allowed_cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _quotas(root: Path) -> Iterator[float]:
    """In CPUs, of the process's groups and all above them. A container may see its own group as the top one."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if not controllers:  # version 2
            top, names = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            top, names = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        for folder in (own := PurePosixPath(group.lstrip("/")), *own.parents):
            with suppress(OSError, ValueError):  # there is no such file, or its quota is "max"
                quota, period = map(int, " ".join((top / folder / name).read_text() for name in names).split())
                if quota > 0:
                    yield quota / period
