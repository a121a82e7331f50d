"""The cores, memory and disk that this process may use, inside a container too."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

from gpucorrect.errors import InputError

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
HOME_CACHES = {"CUPY_CACHE_DIR": "cupy", "CUDA_CACHE_PATH": "cuda", "MPLCONFIGDIR": "matplotlib"}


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


@cache
def memory_limit() -> int:
    """The machine's memory, or its container's share."""
    return min([int(psutil.virtual_memory().total), *(limit for _, limit in _memory_limits())])


def available_memory() -> int:
    """Bytes that can still be allocated without swapping or meeting the container's limit."""
    free = int(psutil.virtual_memory().available)
    for group, limit in _memory_limits():
        used = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        # Cached file pages count against the limit too, but are given back on demand.
        free = min(free, limit - sum(int(used.get(kind, 0)) for kind in ("anon", "total_rss", "shmem")))
    return max(free, 0)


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


def prepare_caches() -> bool:
    """Where the home folder is read-only, move the caches of compiled code to a private temporary folder.

    Returns whether there is anywhere to cache, since Numba refuses `cache=True` otherwise.
    """
    home = Path(os.path.expanduser("~"))  # noqa: PTH111  (Path.home() raises for a user id without a name)
    folder = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    if not _writable(folder / "numba"):
        if (private := _private_folder()) is None:
            return _writable(Path(os.environ.get("NUMBA_CACHE_DIR", "")))
        folder = private
        os.environ["XDG_CACHE_HOME"] = str(folder)  # Numba's choice after NUMBA_CACHE_DIR and the package's folder
    if not _writable(home):
        for variable, name in HOME_CACHES.items():
            os.environ.setdefault(variable, str(folder / name))
    return True


def size_text(n_bytes: float) -> str:
    return f"{n_bytes / 2**30:,.1f} GiB" if n_bytes >= 2**30 else f"{n_bytes / 2**20:,.1f} MiB"


def _writable(folder: Path) -> bool:
    """Whether the folder can be written to, or made. A user without a home gets "~" back unexpanded."""
    return folder.is_absolute() and os.access(next(filter(os.path.exists, (folder, *folder.parents))), os.W_OK)


def _private_folder() -> Path | None:
    """Cached code gets run, so a folder that another user could have prepared is not used."""
    try:
        folder = Path(tempfile.gettempdir()) / f"gpucorrect-cache-{os.getuid()}"
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        return folder if status.st_uid == os.getuid() and not status.st_mode & 0o022 else Path(tempfile.mkdtemp())
    except OSError:
        return None


def _memory_limits() -> Iterator[tuple[Path, int]]:
    for group in _control_groups("memory"):
        yield from ((group, limit) for limit in _numbers(group / "memory.max", group / "memory.limit_in_bytes"))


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
