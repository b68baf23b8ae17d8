"""How many cores this process can keep busy, alone or beside the other ranks of its job."""

import math
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path, PurePosixPath

from ...ir.errors import ArgumentError


class Machine:
    """The ranks of a job that run on this machine. `communication.init` finds them."""

    cpus: Sequence[frozenset[int]] = ()  # those that each may run on. It is empty outside a job
    place = 0  # this process's own among them


def thread_count() -> int:
    """For kernels, and for the processes that compile or test. More threads than CPUs would only take turns."""
    if text := os.environ.get("CELLC_THREADS", "").strip():
        if not text.isdecimal() or not 1 <= int(text) <= 1024:
            raise ArgumentError(f"CELLC_THREADS must be a whole number from 1 to 1024, but is {text!r}.")
        return min(int(text), len(allowed_cpus()))
    return usable_cores()


def usable_cores(root: Path = Path("/")) -> int:
    """The CPUs that the process may run on, or fewer if a control group's quota gives it the time of fewer.

    A rank has an even share of each CPU that it has in common with others, and of the quota.
    """
    ranks = Machine.cpus or [allowed_cpus()]
    users = Counter(cpu for cpus in ranks for cpu in cpus)
    share = math.floor(sum(Fraction(1, users[cpu]) for cpu in ranks[Machine.place]))
    return max(1, min([share, *(math.ceil(quota) // len(ranks) for quota in _quotas(root))]))


def allowed_cpus() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1))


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
