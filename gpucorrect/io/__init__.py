"""Reading the files that users bring, and writing results so that nothing is ever lost."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpucorrect.io.atomic import atomic_path, check_destinations

if TYPE_CHECKING:
    from gpucorrect.io.inputs import read_input

__all__ = ["atomic_path", "check_destinations", "read_input"]


def __getattr__(name: str) -> Any:
    """The readers load anndata, which a command should not wait for before it has checked its paths."""
    if name == "read_input":
        return import_module(f"{__name__}.inputs").read_input
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
