"""Interpolating quantile normalisation of blocks: whole, or by rows and columns."""

from itertools import product

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.errors import InputError
from gpucorrect.matrix.source import even_spans
from gpucorrect.methods.quantnorm.groups import Groups
from gpucorrect.methods.quantnorm.ranks import VALUES_PER_SORT, Runs
from gpucorrect.progress import track

SEGMENT_GAP = 4.0
"""More than any dissimilarity, so that one sort orders many segments, each within itself."""


class ReferenceBlocks:
    """The sorted non-zero values of each block between two references: of one block, unless there are levels."""

    def __init__(self, backend: Backend, values: Dense, groups: Groups) -> None:
        xp, spans = backend.xp, groups.spans()[: groups.n_levels]
        blocks = (values[rows, columns] for rows, columns in product(spans, spans))
        ordered = [xp.sort(block[block > 0]) for block in blocks]
        self._lengths = np.array([len(block) for block in ordered]).reshape(len(spans), len(spans))
        if not self._lengths.all():
            names = groups.names[int(np.argwhere(self._lengths == 0)[0, 0])]
            raise InputError(
                f"The reference batch {names[0]!r} has no two cells that differ, so there are no dissimilarities to "
                "normalise the other batches to. Choose another reference, or more genes."
            )
        self._starts = np.cumsum(self._lengths).reshape(self._lengths.shape) - self._lengths
        self._values = xp.concatenate([*ordered, ordered[-1][-1:]])
        self._backend = backend

    def normalize(self, values: Dense, sizes: Indices, row_levels: Indices, segment_levels: Indices) -> Dense:
        """Cut each row into segments of `sizes`, and give each the distribution of its levels' reference block.

        A segment's smallest non-zero value becomes the reference's smallest, its largest the largest, and the others
        are interpolated between by rank. A lone value becomes the median. Zeros stay zero.
        """
        xp, place = self._backend.xp, self._backend.asarray
        segments = place(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes))
        runs = Runs(xp, values + SEGMENT_GAP * segments)

        # In the sorted rows, laid end to end, each segment starts with its zeros.
        ends = place((np.arange(len(values))[:, None] * values.shape[1] + np.cumsum(sizes)).ravel())
        zeros = xp.searchsorted(ends, xp.flatnonzero(values == 0), side="right")
        # The extra entry keeps CuPy's bincount from an empty input.
        n_zeros = xp.bincount(xp.append(zeros, len(ends)))[:-1]
        gaps = place(np.tile(sizes, len(values))) - n_zeros - 1
        blocks = np.ix_(row_levels, segment_levels)
        starts, spans = place(self._starts[blocks].ravel()), place(self._lengths[blocks].ravel() - 1)
        slopes = spans / xp.maximum(gaps, 1)
        centers = ends - 1 - gaps / 2

        own = (segments + len(sizes) * xp.arange(len(values), dtype=np.int32)[:, None]).take(runs.first)
        positions = (runs.middle - centers[own]) * slopes[own] + (starts + spans / 2)[own]
        positions = xp.clip(positions, 0, len(self._values) - 2)
        below = positions.astype(np.int64)
        low = self._values[below]
        mapped = low + (self._values[1:][below] - low) * (positions - below).astype(low.dtype)
        return runs.spread(mapped) * (values > 0)


def normalize_whole_blocks(backend: Backend, values: Dense, groups: Groups, references: ReferenceBlocks) -> None:
    """The vectorised method, in place."""
    spans, levels = groups.spans(), groups.references
    for group in track(range(groups.n_levels, len(spans)), "Normalising blocks", len(spans) - groups.n_levels):
        columns, width = spans[group], groups.sizes[group]
        for some in even_spans(group + 1, VALUES_PER_SORT // (width * groups.sizes.max())):
            rows = slice(spans[some.start].start, spans[some.stop - 1].stop)
            blocks = values[rows, columns].reshape(1, -1)
            blocks = references.normalize(blocks, groups.sizes[some] * width, levels[[group]], levels[some])
            blocks = blocks.reshape(-1, width)
            values[rows, columns], values[columns, rows] = blocks, blocks.T
        # A GPU's product need not be symmetric to the last bit.
        values[columns, columns] = (values[columns, columns] + values[columns, columns].T) / 2


def normalize_rows_and_columns(
    backend: Backend, values: Dense, groups: Groups, references: ReferenceBlocks, max_passes: int, tolerance: float
) -> tuple[Dense, list[float]]:
    """The row/column method. As the matrix is symmetric, its normalised columns are its normalised rows transposed."""
    xp, fixed = backend.xp, slice(0, groups.n_fixed)
    row_levels = groups.references[groups.codes()]
    changes: list[float] = []
    for _ in track(range(max_passes), "Normalising rows and columns", max_passes):
        by_rows = xp.empty_like(values)
        for rows in even_spans(len(values), VALUES_PER_SORT // len(values)):
            by_rows[rows] = references.normalize(values[rows], groups.sizes, row_levels[rows], groups.references)
        by_rows[fixed, fixed] = values[fixed, fixed]
        before, values = values, (by_rows + by_rows.T) / 2
        changes.append(float(xp.linalg.norm(values - before)))
        if changes[-1] <= tolerance:
            break
    return values, changes
