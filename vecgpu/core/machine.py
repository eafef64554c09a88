"""The cores and the memory that this process may use, which in a container are not the host's."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_ROOT = Path("/")


def usable_cores() -> int:
    """A part of a core is left out: threads that wait by spinning would use the quota up."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(min(cores or 1, _cgroup_limits()[0])))


def host_memory() -> int:
    return int(min(psutil.virtual_memory().total, _cgroup_limits()[1]))


@functools.cache
def _cgroup_limits() -> tuple[float, float]:
    """In cores and bytes. The names are those of cgroup version 2, and then of version 1."""
    cores, memory = [math.inf], [math.inf]
    for folder in _cgroups():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            if quota := _numbers(folder, names):
                cores.append(quota[0] / quota[1])
        for name in ("memory.max", "memory.limit_in_bytes"):
            memory += _numbers(folder, [name])
    return min(cores), min(memory)


def _cgroups() -> Iterator[Path]:
    """The process's own, and those above them. A container may see its own as the topmost."""
    with suppress(FileNotFoundError):  # it is not Linux
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/"))
            yield from (_ROOT / "sys/fs/cgroup" / controllers / x for x in (own, *own.parents))


def _numbers(folder: Path, names: list[str]) -> list[int]:
    """Empty if a file is missing, or says that there is no limit: "max" or -1."""
    try:
        words = [word for name in names for word in (folder / name).read_text().split()]
    except OSError:
        return []
    return list(map(int, words)) if all(map(str.isdigit, words)) else []
