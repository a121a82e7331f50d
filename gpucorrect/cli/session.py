"""What every command shares: plain logging, a clean stop on a signal, and one-line errors with exit codes."""

import errno
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from functools import partial
from typing import Any

import click

from gpucorrect.errors import DeviceError, InputError
from gpucorrect.resources import ResourceError

logger = logging.getLogger("gpucorrect")

WORDS = "gpucorrect.words"
"""Where click's context keeps the subcommand's arguments, in the order typed."""


class ExitCode(IntEnum):
    """A fault of the program exits with 1, a wrong option with click's 2, and a signal with 128 plus its number."""

    INPUT = 3
    DEVICE = 4
    RESOURCES = 5
    FILE_SYSTEM = 6


class Failure(click.ClickException):
    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(" ".join(message.splitlines()))
        self.exit_code = exit_code  # type: ignore[misc]


class _Stopped(KeyboardInterrupt):
    """Libraries already clean up after Ctrl-C, so other signals take the same route."""


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), err=True)


@contextmanager
def session(*, quiet: bool) -> Iterator[None]:
    with ExitStack() as restore:
        logger.addHandler(handler := _Lines())
        restore.callback(logger.removeHandler, handler)
        restore.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.WARNING if quiet else logging.INFO)
        restore.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
        if threading.current_thread() is threading.main_thread():
            restore.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _stop))
            restore.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
            sys.unraisablehook = partial(_signal_again, sys.unraisablehook)
        try:
            yield
        except BaseException as error:
            if (failure := as_failure(error)) is None:
                raise
            raise failure from error


def as_failure(error: BaseException) -> Failure | None:
    """The message and exit code for an error that the user can act on. Any other keeps its traceback."""
    if isinstance(error, KeyboardInterrupt):
        cause = _signal_of(error)
        return Failure(f"Stopped by {cause.name}.", 128 + cause)
    if isinstance(error, ResourceError):
        return Failure(str(error), ExitCode.RESOURCES)
    if isinstance(error, InputError) or (isinstance(error, ModuleNotFoundError) and error.name == "torch"):
        return Failure(str(error), ExitCode.INPUT)
    if isinstance(error, DeviceError):
        return Failure(str(error), ExitCode.DEVICE)
    if isinstance(error, MemoryError):
        return Failure(f"Out of memory. {error}", ExitCode.RESOURCES)
    if isinstance(error, OSError) and error.errno != errno.EPIPE:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        return Failure(str(error), ExitCode.RESOURCES if full else ExitCode.FILE_SYSTEM)
    return None


def _stop(*_: Any) -> None:
    raise _Stopped


def _signal_of(error: KeyboardInterrupt) -> signal.Signals:
    return signal.SIGTERM if isinstance(error, _Stopped) else signal.SIGINT


def _signal_again(report: Callable[[Any], Any], lost: Any) -> None:
    """Python drops an exception that is raised in a finaliser or a C callback, and h5py and Numba run many."""
    if isinstance(lost.exc_value, KeyboardInterrupt):
        threading.Timer(0.05, os.kill, [os.getpid(), _signal_of(lost.exc_value)]).start()
    else:
        report(lost)
