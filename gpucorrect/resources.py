"""The cores, memory and disk that this process may use, inside a container too."""

import math
import os
import shutil
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from gpucorrect.errors import InputError


class ResourceError(InputError):
    """The job needs more memory or disk than there is; the message states the need."""


@cache
def _limits() -> Any:
    import proclimits  # not at the top, for `--help` to stay quick

    return proclimits.describe()


@cache
def usable_cores() -> int:
    """The cores that the process may run on, capped by its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, math.ceil(_limits().cpu_limit or cores))


@cache
def memory_limit() -> int:
    """The machine's memory, or its container's share."""
    return int(min(filter(None, [psutil.virtual_memory().total, _limits().raw_memory_limit])))


def available_memory() -> int:
    """Bytes that can still be allocated. A container's own count of usage includes cached files, which give way."""
    return int(max(min(psutil.virtual_memory().available, memory_limit() - psutil.Process().memory_info().rss), 0))


def require_memory(need: int, purpose: str, advice: str) -> None:
    if need > (free := available_memory()):
        raise ResourceError(
            f"{purpose} needs about {size_text(need)} of memory, and {size_text(free)} is free. {advice}"
        )


def require_disk(need: int, folder: Path, purpose: str, advice: str) -> None:
    if need > (free := shutil.disk_usage(folder).free):
        raise ResourceError(
            f"{purpose} needs about {size_text(need)} of disk, and {size_text(free)} is free in {folder}. {advice}"
        )


def size_text(n_bytes: float) -> str:
    return f"{n_bytes / 2**30:,.1f} GiB" if n_bytes >= 2**30 else f"{n_bytes / 2**20:,.1f} MiB"
