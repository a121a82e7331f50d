"""Outputs that appear whole or not at all, and never in place of an input."""

import ctypes
import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import combinations
from pathlib import Path
from typing import BinaryIO

from gpucorrect.errors import InputError

AT_FDCWD, RENAME_EXCHANGE = -100, 2
LOCK_NAME = ".writing"


def is_zarr(path: Path) -> bool:
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def check_destinations(outputs: Iterable[str | Path | None], inputs: Iterable[str | Path | None] = ()) -> None:
    """Refuse, before any work, outputs that cannot be written or that would harm an input or each other."""
    targets = [Path(path) for path in outputs if path is not None]
    sources = [Path(path) for path in inputs if path is not None]
    for target in targets:
        for source in sources:
            if _overlap(target, source):
                raise InputError(f"Writing {target} would change the input {source}. Choose another name.")
        _check_replaceable(target)
    check_apart(targets)


def check_apart(outputs: Iterable[Path | None]) -> None:
    for first, second in combinations(filter(None, outputs), 2):
        if first.resolve().is_relative_to(second.resolve()) or second.resolve().is_relative_to(first.resolve()):
            raise InputError(f"The outputs {first} and {second} would be written over each other.")


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """A free path of the same name, for a file or a Zarr store, that replaces `path` if the block succeeds."""
    _check_replaceable(Path(path))
    target = Path(path).resolve()
    prefix = f".{target.name[:100]}.partial-"
    for earlier in target.parent.glob(f"{glob.escape(prefix)}*/{LOCK_NAME}"):
        with suppress(OSError), earlier.open("r+b") as lock:  # a killed run cannot remove its draft, which may be large
            if _take(lock):
                shutil.rmtree(earlier.parent)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
    try:
        with (folder / LOCK_NAME).open("wb") as lock:
            _take(lock)
            draft = folder / Path(path).name
            yield draft
            if target.exists() and target.is_dir() == draft.is_dir():
                shutil.copymode(target, draft)
            _replace(draft, target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _overlap(target: Path, source: Path) -> bool:
    """By identity, not by name, so that links, bind mounts and case-blind disks cannot hide a clash."""
    target, source = target.resolve(), source.resolve()
    if not source.exists():
        return False
    if target.exists() and any(target.samefile(holder) for holder in (source, *source.parents)):
        return True
    inside = any(holder.exists() and source.samefile(holder) for holder in target.parents)
    return inside and (target.exists() or is_zarr(source))


def _check_replaceable(path: Path) -> None:
    target = path.resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.is_dir():
        if any(target.iterdir()) and not (is_zarr(target) and path.suffix.lower() == ".zarr"):
            raise InputError(f"Cannot write {path}: it is a folder that holds other files.")
    elif target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file.")
    for place in (target.parent, target):
        if place.exists() and not os.access(place, os.W_OK):
            raise InputError(f"Cannot write {path}: {place} is read-only.")


def _take(lock: BinaryIO) -> bool:
    """A lock ends with its process, however that ends. False if it is held, or the system has no locks."""
    with suppress(OSError, ImportError):
        import fcntl

        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _replace(draft: Path, target: Path) -> None:
    if not target.exists() or not (target.is_dir() or draft.is_dir()):
        draft.replace(target)
    elif not _exchange(draft, target):
        # Outside the draft's folder, so that a kill between the two renames leaves it to be found.
        earlier = target.rename(target.with_name(f"{target.name}.earlier-{os.getpid()}"))
        try:
            draft.rename(target)
        finally:
            earlier.rename(draft if target.exists() else target)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names in one step, where the system can: a folder cannot be renamed over another."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return swap is not None and swap(AT_FDCWD, bytes(first), AT_FDCWD, bytes(second), RENAME_EXCHANGE) == 0
