"""Per-column medians of many segments of rows."""

from typing import Any

import numpy as np
from numba import uint64

from gpucorrect.backends.cpu.rows import VALUES_PER_TILE
from gpucorrect.backends.cpu.threads import for_tiles, kernel
from gpucorrect.backends.protocol import Dense, Indices

SHORT_SEGMENT = 16
STRIPE = 256


@kernel(fastmath=True)
def _short_medians(values: Any, offsets: Any, segments: Any, out: Any) -> None:
    """Sorts a stripe of columns at once with compare-and-swap steps, which vectorise."""
    work = np.empty((SHORT_SEGMENT, STRIPE), np.float32)
    for segment in segments:
        first, n = offsets[segment], offsets[segment + 1] - offsets[segment]
        for left in range(uint64(0), uint64(values.shape[1]), uint64(STRIPE)):
            width = min(uint64(STRIPE), uint64(values.shape[1]) - left)
            for i in range(n):
                for column in range(width):
                    work[i, column] = values[first + i, left + column]
                for j in range(i, 0, -1):
                    above, below = work[j - 1], work[j]
                    for column in range(width):
                        above[column], below[column] = (
                            min(above[column], below[column]),
                            max(above[column], below[column]),
                        )
            for column in range(width):
                out[segment, left + column] = np.float32(0.5) * (work[(n - 1) // 2, column] + work[n // 2, column])


@kernel()
def _most_of_one_sign(values: Any, first: int, last: int, left: int, width: int) -> Any:
    negative, positive = np.zeros(width, np.int32), np.zeros(width, np.int32)
    for i in range(first, last):
        row = values[i, left : left + width]
        for column in range(width):
            negative[column] += np.int32(row[column] < 0)
            positive[column] += np.int32(row[column] > 0)
    return np.maximum(negative, positive)


def batched_median(values: Dense, offsets: Indices) -> Dense:
    values, offsets = np.ascontiguousarray(values), np.asarray(offsets, np.int64)
    sizes, n_columns = np.diff(offsets), values.shape[1]
    out = np.zeros((len(sizes), n_columns), np.float32)
    short = np.flatnonzero((sizes > 0) & (sizes <= SHORT_SEGMENT))
    tile = max(1, VALUES_PER_TILE // (SHORT_SEGMENT * max(n_columns, 1)))
    for_tiles(lambda first, last: _short_medians(values, offsets, short[first:last], out), len(short), tile)

    stripes = [(long, left) for long in np.flatnonzero(sizes > SHORT_SEGMENT) for left in range(0, n_columns, STRIPE)]

    def long_median(task: int, _: int) -> None:
        """In sparse data most medians are zero, and counting signs shows that without sorting."""
        segment, left = stripes[task]
        first, last = offsets[segment], offsets[segment + 1]
        counts = _most_of_one_sign(values, first, last, left, min(STRIPE, n_columns - left))
        columns = left + np.flatnonzero(2 * counts >= last - first)
        out[segment, columns] = np.median(values[first:last].T[columns], axis=1, overwrite_input=True)

    for_tiles(long_median, len(stripes), 1)
    return out
