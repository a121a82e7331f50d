"""Batch correction for single-cell RNA-seq, with corrected expression for every gene."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpucorrect._version import __version__

if TYPE_CHECKING:
    from gpucorrect.api.canek import canek
    from gpucorrect.api.corrected import corrected
    from gpucorrect.api.quantnorm import quantnorm
    from gpucorrect.api.reference import Reference
    from gpucorrect.api.scaeqn import scaeqn

# Loaded on first use, so that the import and `gpucorrect --help` stay quick.
_HOMES = {
    "canek": "api.canek",
    "corrected": "api.corrected",
    "quantnorm": "api.quantnorm",
    "Reference": "api.reference",
    "scaeqn": "api.scaeqn",
}
_SUBPACKAGES = ("datasets", "errors", "io", "metrics", "pl", "report")

__all__ = ["Reference", "__version__", "canek", "corrected", "quantnorm", "scaeqn"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBPACKAGES})
