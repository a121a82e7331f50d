"""QuantNorm (Fei et al. 2018): quantile normalisation of the blocks of a cell-to-cell dissimilarity matrix."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gpucorrect.backends.protocol import Dense
from gpucorrect.matrix import Matrix
from gpucorrect.methods.design import Design
from gpucorrect.methods.quantnorm.blocks import ReferenceBlocks, normalize_rows_and_columns, normalize_whole_blocks
from gpucorrect.methods.quantnorm.dissimilarity import Correlation, dissimilarities, unit_profiles
from gpucorrect.methods.quantnorm.groups import Groups

Method: TypeAlias = Literal["auto", "vectorized", "rowcol"]

VECTORIZED_FROM_CELLS = 1000


@dataclass(frozen=True)
class QuantNormOptions:
    method: Method = "auto"
    correlation: Correlation = "pearson"
    max_passes: int = 50
    tolerance: float = 0.01


class Normalized(NamedTuple):
    dissimilarities: Dense
    """In the order of `Groups.rows`."""
    method: Method
    changes: list[float]
    """The Euclidean norm of what each row/column pass changed."""


def normalized_dissimilarities(matrix: Matrix, groups: Groups, options: QuantNormOptions) -> Normalized:
    backend, method = matrix.backend, options.method
    if method == "auto":
        method = "vectorized" if len(groups.rows) >= VECTORIZED_FROM_CELLS else "rowcol"
    # One swapped rank in a short row moves a value far, and later passes magnify it.
    precision = np.float64 if method == "rowcol" else np.float32
    values = dissimilarities(backend, matrix.take(groups.rows), options.correlation, precision)
    references = ReferenceBlocks(backend, values, groups)
    if method == "vectorized":
        normalize_whole_blocks(backend, values, groups, references)
        return Normalized(values, method, [])
    values, changes = normalize_rows_and_columns(
        backend, values, groups, references, options.max_passes, options.tolerance
    )
    return Normalized(values.astype(np.float32), method, changes)


def settle_tie(matrix: Matrix, design: Design, correlation: Correlation) -> Design:
    """Of several largest batches, put first the one whose cells correlate best: it is the least noisy reference."""
    backend, batches = matrix.backend, design.batches
    n_tied = sum(len(batch.rows) == len(batches[0].rows) for batch in batches)
    if n_tied == 1 or len(design.levels()) > 1:
        return design
    tied = matrix.take(np.concatenate([batch.rows for batch in batches[:n_tied]]))
    sums = unit_profiles(backend, tied, correlation, np.float32).reshape(n_tied, -1, matrix.shape[1]).sum(axis=1)
    best = int((sums * sums).sum(axis=1).argmax())
    return replace(design, batches=[batches[best], *batches[:best], *batches[best + 1 :]])
