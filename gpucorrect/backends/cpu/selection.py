"""Picking the k smallest of each row of squared distances, without sorting and with few unpredictable branches."""

from typing import Any

import numpy as np
from numba import uint64

from gpucorrect.backends.cpu.simd import at_most_mask, count_bits, lowest_bit
from gpucorrect.backends.cpu.threads import kernel, step

FAR = np.float32(1e30)
"""Pads rows to a multiple of 64."""


def padded(n: int) -> int:
    return -(-n // 64) * 64


@kernel(inline="always")
def count_at_most(values: Any, n: int, limit: float) -> int:
    count = 0
    for at in range(0, n, 64):
        count += count_bits(at_most_mask(values, at, limit))
    return count


@kernel(inline="always")
def is_among_smallest(row: Any, n: int, place: int, k: int) -> bool:
    """Whether `row[place]` is among the k smallest of the n values, earlier ones winning ties."""
    value = row[place]
    count = count_at_most(row, n, value)
    if count > k > count_at_most(row, n, np.nextafter(value, -FAR)):
        for later in range(place + 1, n):
            count -= row[later] == value
    return count <= k


@step(fastmath=True, _nrt=False)
def _bound(values: Any, n: int, k: int, slack: int) -> Any:
    """A limit with k to k + slack of the n values at or below it, or more where they tie. Found by bisection."""
    low = high = values[0]
    for i in range(uint64(n)):
        low, high = min(low, values[i]), max(high, values[i] if values[i] < FAR / 2 else values[0])
    if count_at_most(values, n, high) < k:
        return FAR / np.float32(2)
    while True:
        middle = np.float32(0.5) * (low + high)
        if not low < middle < high:
            return low if count_at_most(values, n, low) >= k else high
        count = count_at_most(values, n, middle)
        if uint64(count - k) <= uint64(slack):
            return middle
        low, high = (middle, high) if count < k else (low, middle)


@step(fastmath=True, _nrt=False)
def _first_bound(row: Any, k: int, lows: Any) -> float:
    """The k-th smallest of the minima of strided groups is at least the row's k-th smallest, and close to it."""
    n_groups = uint64(min(len(lows), len(row)))
    for j in range(n_groups):
        lows[j] = row[j]
    for start in range(n_groups, uint64(len(row)), n_groups):
        for j in range(min(n_groups, uint64(len(row)) - start)):
            lows[j] = min(lows[j], row[start + j])
    return _bound(lows, np.int64(n_groups), k, 3)


@step(_nrt=False)
def _collect(row: Any, limit: float, first: int, values: Any, found: Any, n: int) -> int:
    for start in range(0, len(row), 64):
        mask = at_most_mask(row, start, limit)
        while mask:
            at = uint64(start + lowest_bit(mask))
            values[uint64(n)], found[uint64(n)] = row[at], first + np.int64(at)
            n += 1
            mask &= mask - uint64(1)
    return n


@step(_nrt=False)
def _keep_smallest(values: Any, found: Any, n: int, k: int) -> float:
    """Move the k smallest to the front, earlier ones winning ties, and return a limit that they do not exceed."""
    for i in range(uint64(n), uint64(n + 64)):
        values[i] = FAR
    limit = _bound(values, n, k, 0)
    ties_to_drop, kept = count_at_most(values, n, limit) - k, uint64(0)
    for i in range(n - 1, -1 if ties_to_drop > 0 else n - 1, -1):
        if ties_to_drop and values[i] == limit:
            values[i] = FAR
            ties_to_drop -= 1
    for i in range(uint64(n)):
        value = values[i]
        values[kept], found[kept] = value, found[i]
        kept += uint64(value <= limit)
    return limit


@kernel()
def fold_nearest(squares: Any, first: int, best: Any, nearest: Any, limits: Any) -> None:
    """Fold a tile, whose columns start at `first`, into each row's k smallest values and their columns, in no order.

    `limits` ends up at or above a row's kept values, and at or below its others.
    """
    k = best.shape[1]
    values, found = np.empty(squares.shape[1] + k + 64, np.float32), np.empty(squares.shape[1] + k, np.int32)
    lows = np.empty(-(-3 * k // 64) * 64, np.float32)
    for i in range(len(squares)):
        row, n = squares[i], k if first else 0
        for j in range(n):
            values[j], found[j] = best[i, j], nearest[i, j]
        total = _collect(row, limits[i] if first else _first_bound(row, k, lows), first, values, found, n)
        if total > n:
            limits[i] = _keep_smallest(values, found, total, k)
            for j in range(k):
                best[i, j], nearest[i, j] = values[j], found[j]
