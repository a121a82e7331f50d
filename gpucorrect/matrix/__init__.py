"""Passes over a cells x genes matrix, one block of rows at a time, wherever it is stored."""

from typing import Any

from gpucorrect.backends.protocol import Backend
from gpucorrect.matrix.memory import MemorySource
from gpucorrect.matrix.passes import Matrix

__all__ = ["Matrix", "open_matrix"]


def open_matrix(array: Any, backend: Backend) -> Matrix:
    """The one place that tells kinds of array apart."""
    return Matrix(MemorySource(array, backend), backend)
