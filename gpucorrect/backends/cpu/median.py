"""Per-column medians of many segments of rows."""

from typing import Any

import numpy as np

from gpucorrect.backends.cpu.rows import VALUES_PER_TILE
from gpucorrect.backends.cpu.threads import for_tiles, kernel
from gpucorrect.backends.protocol import Dense, Indices

SHORT_SEGMENT = 16
STRIPE = 256


@kernel(fastmath=True)
def _short_median(rows: Any, out: Any, work: Any) -> None:
    """Sorts all columns at once with compare-and-swap steps, which vectorise."""
    n, width = rows.shape
    for i in range(n):
        for column in range(width):
            work[i, column] = rows[i, column]
        for j in range(i, 0, -1):
            above, below = work[j - 1], work[j]
            for column in range(width):
                above[column], below[column] = min(above[column], below[column]), max(above[column], below[column])
    for column in range(width):
        out[column] = np.float32(0.5) * (work[(n - 1) // 2, column] + work[n // 2, column])


@kernel()
def _long_median(rows: Any, out: Any) -> None:
    """In sparse data most medians are zero, and counting signs shows that without sorting."""
    n, width = rows.shape
    negative, positive = np.zeros(width, np.int32), np.zeros(width, np.int32)
    for i in range(n):
        row = rows[i]
        for column in range(width):
            negative[column] += np.int32(row[column] < 0)
            positive[column] += np.int32(row[column] > 0)
    for column in range(width):
        if 2 * max(negative[column], positive[column]) >= n:
            out[column] = np.median(rows[:, column])


@kernel()
def _medians(values: Any, offsets: Any, first: int, last: int, out: Any) -> None:
    work, n_stripes = np.empty((SHORT_SEGMENT, STRIPE), np.float32), -(-values.shape[1] // STRIPE)
    for task in range(first, last):
        segment, left = task // n_stripes, task % n_stripes * STRIPE
        rows = values[offsets[segment] : offsets[segment + 1], left : left + STRIPE]
        if len(rows) > SHORT_SEGMENT:
            _long_median(rows, out[segment, left : left + STRIPE])
        elif len(rows):
            _short_median(rows, out[segment, left : left + STRIPE], work)


def batched_median(values: Dense, offsets: Indices) -> Dense:
    out = np.zeros((len(offsets) - 1, values.shape[1]), np.float32)
    n_tasks, offsets = len(out) * -(-values.shape[1] // STRIPE), np.asarray(offsets, np.int64)
    tile = max(1, VALUES_PER_TILE * n_tasks // max(values.size, 1))
    for_tiles(lambda first, last: _medians(values, offsets, first, last, out), n_tasks, tile)
    return out
