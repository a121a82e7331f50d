"""The JSON summary of a job."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
import psutil

from gpucorrect._version import __version__
from gpucorrect.cli.session import as_failure
from gpucorrect.io.atomic import SUMMARY, atomic_path

SUMMARY_FORMAT = 1
STANDARD_OUTPUT = Path("-")


@contextmanager
def summarized(path: Path | None, **facts: Any) -> Iterator[dict[str, Any]]:
    """The block adds to the facts. A failure is written too, so that no earlier success is left standing."""
    start = time.perf_counter()

    def write(**outcome: Any) -> None:
        cost = {"seconds": round(time.perf_counter() - start, 3), "peak_memory_bytes": peak_memory()}
        summary = {"format": SUMMARY_FORMAT, "version": __version__, **outcome, **facts, **cost}
        text = json.dumps(
            summary, indent=2, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
        )
        if path == STANDARD_OUTPUT:
            click.echo(text)
        elif path is not None:
            with atomic_path(path, SUMMARY) as draft:
                draft.write_text(text + "\n")

    try:
        yield facts
    except BaseException as error:
        known = error if isinstance(error, click.ClickException) else as_failure(error)
        with suppress(OSError):  # the disk may be full
            write(
                status="failed",
                exit_code=known.exit_code if known else 1,
                error=known.message if known else repr(error),
            )
        raise
    write(status="ok", exit_code=0)


def peak_memory() -> int:
    if sys.platform == "linux":  # its getrusage would include the process that started this one
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
