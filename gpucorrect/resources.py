"""The cores, memory and disk that this process may use, inside a container too."""

import math
import os
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

from gpucorrect.errors import InputError

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


class ResourceError(InputError):
    """The job needs more memory or disk than there is; the message states the need."""


@cache
def usable_cores() -> int:
    """The cores that the process may run on, capped by its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups("cpu"):
        quota = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def available_memory() -> int:
    """Bytes that can still be allocated without swapping or meeting the container's limit."""
    free = int(psutil.virtual_memory().available)
    for group in _control_groups("memory"):
        for limit in _numbers(group / "memory.max", group / "memory.limit_in_bytes"):
            words = (group / "memory.stat").read_text().split()
            used = dict(zip(words[::2], words[1::2], strict=True))
            # Cached file pages count against the limit too, but are given back on demand.
            free = min(free, limit - sum(int(used.get(kind, 0)) for kind in ("anon", "total_rss", "shmem")))
    return max(free, 0)


def require_memory(need: int, purpose: str, advice: str) -> None:
    if need > (free := available_memory()):
        raise ResourceError(
            f"{purpose} needs about {size_text(need)} of memory, and {size_text(free)} is free. {advice}"
        )


def require_disk(need: int, path: Path, advice: str) -> None:
    if need > (free := shutil.disk_usage(path.resolve().parent).free):
        raise ResourceError(f"{path} needs about {size_text(need)} of disk, and {size_text(free)} is free. {advice}")


def size_text(n_bytes: float) -> str:
    return f"{n_bytes / 2**30:,.1f} GiB" if n_bytes >= 2**30 else f"{n_bytes / 2**20:,.1f} MiB"


def _control_groups(controller: str) -> Iterator[Path]:
    """The process's control group and those above it, since any of them may set a limit. Versions 1 and 2."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            yield from (CGROUPS / (controller if controllers else "") / level for level in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """The limits in the files that exist. No limit is written as "max" or -1."""
    return [int(word) for file in files if file.exists() for word in file.read_text().split() if word.isdigit()]
