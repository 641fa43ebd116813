"""The cores and the memory that this process may use. Containers and Slurm set cgroups' limits."""

import contextlib
import functools
import math
import os
import pathlib
from collections.abc import Iterator

_ASSUMED_MEMORY = 16 * 2**30
_OWN_GROUPS, _GROUPS = pathlib.Path("/proc/self/cgroup"), pathlib.Path("/sys/fs/cgroup")


def cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    visible = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    quotas = _limits("cpu", "cpu.max") + _limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([visible, *(math.ceil(quota / period) for quota, period in quotas)])


def memory() -> int:
    """In bytes."""
    if not hasattr(os, "sysconf"):
        return _ASSUMED_MEMORY
    limits = _limits("memory", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *(x for (x,) in limits)])


@functools.cache
def _limits(controller: str, *files: str) -> list[list[int]]:
    """The numbers in some files, for each group that has them. "max" and -1 set no limit."""
    found = []
    for group in _groups(controller):
        with contextlib.suppress(OSError, ValueError):
            found.append([int(x) for name in files for x in (group / name).read_text().split()])
    return [numbers for numbers in found if numbers and numbers[0] > 0]


def _groups(controller: str) -> Iterator[pathlib.Path]:
    """This process's group and those above it. Version 2 of cgroups names no controllers."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = pathlib.PurePath(path.lstrip("/"))
            yield from (_GROUPS / controllers / group for group in (own, *own.parents))
