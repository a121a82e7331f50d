"""One minus the correlation of each pair of cells."""

from typing import Any, Literal, TypeAlias

import numpy as np

from gpucorrect.backends.protocol import Backend, Block, Dense
from gpucorrect.matrix.source import even_spans
from gpucorrect.methods.quantnorm.ranks import VALUES_PER_SORT, row_ranks

Correlation: TypeAlias = Literal["pearson", "spearman"]

ROUNDING_STEPS = 32
"""Below this many steps of the float type, a dissimilarity is the zero of two equal cells."""


def unit_profiles(backend: Backend, block: Block, correlation: Correlation, dtype: Any) -> Dense:
    """Centred rows of length 1, whose products are correlations. A constant row becomes zero."""
    xp = backend.xp
    profiles = xp.empty(block.shape, dtype)
    for span in even_spans(block.shape[0], VALUES_PER_SORT // block.shape[1]):
        rows, out = backend.dense(backend.row_range(block, span)), profiles[span]
        out[:] = row_ranks(xp, rows) if correlation == "spearman" else rows
        out -= out[:, :1].copy()  # leaves a constant row at exactly zero, which its rounded mean would not
        out -= out.mean(axis=1, keepdims=True)
        lengths = xp.linalg.norm(out, axis=1, keepdims=True)
        out /= xp.where(lengths > 0, lengths, 1)
    return profiles


def dissimilarities(backend: Backend, block: Block, correlation: Correlation, dtype: Any) -> Dense:
    """A constant cell is at 1 from all others."""
    xp = backend.xp
    profiles = unit_profiles(backend, block, correlation, dtype)
    values = profiles @ profiles.T
    xp.subtract(1, values, out=values)
    values *= values > ROUNDING_STEPS * np.finfo(dtype).eps
    xp.fill_diagonal(values, 0)
    return values
