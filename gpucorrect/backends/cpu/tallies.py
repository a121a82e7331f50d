"""What the model of expression learns from a block: each cell's measures, exact sums, and shrunk ratios."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numba import float32, int32, uint32, uint64

from gpucorrect.backends.counts import N_MEASURES, SQUARE_STEPS, UNIT_QUANTILE, WEIGHT_STEPS, Cell
from gpucorrect.backends.cpu.elementary import expm1, prefetch, scramble
from gpucorrect.backends.cpu.rows import VALUES_PER_TILE, flat, rows_per_tile
from gpucorrect.backends.cpu.threads import FAST_SUMS, for_tiles, kernel, step
from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Block, Dense

NO_VALUE = np.int32(0x7F800000)
"""The bits of infinity. Positive floats sort as their bits do, and integer comparisons vectorise."""


@step(fastmath={"contract"})
def linearize(values: Any, log_base: float, out: Any) -> None:
    if log_base:
        for at in range(len(values)):
            out[at] = expm1(min(max(values[at], float32(0)) * float32(log_base), float32(80)))
    else:
        for at in range(len(values)):
            out[at] = max(values[at], float32(0))


@step()
def _count_up_to(bits: Any, limit: Any) -> Any:
    count = int32(0)
    for at in range(len(bits)):
        count = int32(count + ((bits[at] > 0) & (bits[at] <= limit)))
    return count


@step()
def _low_quantile(bits: Any, smallest: Any, detected: int) -> Any:
    if UNIT_QUANTILE * _count_up_to(bits, smallest) >= detected:
        return smallest
    low, high = smallest, NO_VALUE
    while high - low > 1:
        middle = int32(low + (high - low) // 2)
        low, high = (low, middle) if UNIT_QUANTILE * _count_up_to(bits, middle) >= detected else (middle, high)
    return high


@step(fastmath=FAST_SUMS)
def _total(linear: Any) -> Any:
    total = 0.0
    for at in range(len(linear)):
        total += linear[at]
    return float32(total)


@kernel()
def _measure(
    values: Any, columns: Any, starts: Any, log_base: float, whole: bool, first: int, last: int, out: Any
) -> None:
    weighted, measures = out
    all_bits, one = values.view(np.int32), np.empty(1, np.float32)
    for row in range(first, last):
        start, stop = starts[row], starts[row + 1]
        bits, linear, cell = all_bits[start:stop], weighted[start:stop], measures[row]
        detected, smallest, key = int32(0), NO_VALUE, uint32(0)
        for at in range(len(bits)):
            column = at if columns is None else columns[uint64(start + at)]
            detected = int32(detected + (bits[at] > 0))
            smallest = min(smallest, bits[at] if bits[at] > 0 else NO_VALUE)
            key = uint32(key + (scramble(uint32(column + 1)) if bits[at] > 0 else uint32(0)))
        linearize(values[start:stop], log_base, linear)
        cell[:] = 0
        cell[Cell.UNIT.value], cell[Cell.WITNESS.value] = 1, -1
        if not detected:
            continue
        total = _total(linear)
        factor = float32(WEIGHT_STEPS * detected) / total
        for at in range(len(bits)):
            linear[at] = max(np.rint(linear[at] * factor), float32(1)) if bits[at] > 0 else float32(0)
        if not whole:
            one[0] = np.int32(_low_quantile(bits, smallest, detected)).view(np.float32)
            linearize(one, log_base, cell[Cell.UNIT.value : Cell.UNIT.value + 1])
        witness = np.int64(key) % len(bits)
        while bits[witness] <= 0:
            witness = (witness + 1) % len(bits)
        cell[Cell.TOTAL.value], cell[Cell.DETECTED.value], cell[Cell.KEY.value] = total, detected, key >> 8
        cell[Cell.SMALLEST.value] = np.int32(smallest).view(np.float32)
        cell[Cell.WITNESS.value] = witness if columns is None else columns[start + witness]
        cell[Cell.WITNESS_VALUE.value] = values[start + witness]


def measure_cells(block: Block, log_base: float, whole: bool) -> tuple[Block, Dense]:
    parts, n = flat(block), block.shape[0]
    weighted, measures = out = np.empty_like(parts[0]), np.empty((n, N_MEASURES), np.float32)
    for_tiles(lambda a, b: _measure(*parts, float(log_base), bool(whole), a, b, out), n, rows_per_tile(block))
    if sp.issparse(block):
        return csr(weighted, block.indices, block.indptr, block.shape), measures
    return weighted.reshape(block.shape), measures


@kernel()
def _by_label(labels: Any, n_labels: int) -> tuple[Any, Any]:
    """The rows of each label, and where each label starts among them."""
    offsets = np.zeros(n_labels + 2, np.int64)
    for label in labels:
        if label >= n_labels:
            raise IndexError("A label has no row among the sums.")
        offsets[label + 2] += label >= 0
    offsets = np.cumsum(offsets)
    rows = np.empty(offsets[-1], np.int64)
    for row, label in enumerate(labels):
        if label >= 0:
            rows[offsets[label + 1]] = row
            offsets[label + 1] += 1
    return rows, offsets[:-1]


@kernel()
def _add(values: Any, columns: Any, starts: Any, labels: Any, rows: Any, sums: Any, weights: Any, squares: Any) -> None:
    for place, row in enumerate(rows):
        following = rows[min(place + 1, len(rows) - 1)]
        for at in range(starts[following], starts[following + 1], 16):
            prefetch(values, at)
            if columns is not None:
                prefetch(columns, at)
        start, target = uint64(starts[row]), sums[labels[row]]
        if squares is not None:
            squared, factor = squares[labels[row]], float32(SQUARE_STEPS) / max(weights[row], float32(1))
        for at in range(start, uint64(starts[row + 1])):
            column, value = at - start if columns is None else uint32(columns[at]), values[at]
            target[column] += np.int64(value)
            if squares is not None:
                squared[column] += np.int64(value * value * factor + float32(0.5))


def add_rows(block: Block, labels: Any, sums: Any, weights: Dense | None = None, squares: Any = None) -> None:
    """A label's rows go to one thread, one after another, so that its sums stay in cache."""
    parts, (rows, offsets) = flat(block), _by_label(labels, len(sums))
    tile = max(rows_per_tile(block) * len(sums) // max(len(rows), 1), 1)
    for_tiles(lambda a, b: _add(*parts, labels, rows[offsets[a] : offsets[b]], sums, weights, squares), len(sums), tile)


@kernel(fastmath=FAST_SUMS)
def _shrink(observed: Any, expected: Any, noise: Any, freedom: Any, priors: Any, rule: Any, out: Any) -> None:
    margin, significance, half_weight, boldness, errors = rule
    one, tiny = float32(1), float32(1e-20)
    for row in range(len(out)):
        scatter = margin * freedom[row]
        excess, signal, chance = float32(0), float32(0), float32(0)
        for gene in range(out.shape[1]):
            scale = one / noise[row, gene] if expected[row, gene] > 0 else float32(0)
            seen, due = observed[row, gene] * scale, expected[row, gene] * scale
            weight = one / (due + half_weight) ** 2
            excess += min(((seen - due) ** 2 - scatter * due) * weight, one)
            signal += due * due * weight
            chance += (due + due + one) * due * weight * weight
        real = excess > significance * scatter * np.sqrt(chance)
        variance = priors[row] = min(max(boldness * excess / (signal + tiny) if real else float32(0), priors[row]), one)
        for gene in range(out.shape[1]):
            scale = one / noise[row, gene]
            seen, due = observed[row, gene] * scale, expected[row, gene] * scale
            # A count's square root has a standard error of a half.
            own = one if abs(np.sqrt(seen) - np.sqrt(due)) > float32(0.5) * errors else variance
            ratio = (seen * own + one) / (due * own + one)
            out[row, gene] = ratio if expected[row, gene] > 0 else one


def shrunk_ratios(
    observed: Dense, expected: Dense, noise: Dense, freedom: Dense, least_priors: Dense, rule: tuple[float, ...]
) -> tuple[Dense, Dense]:
    out, priors, numbers = np.empty_like(expected), least_priors.copy(), tuple(map(np.float32, rule))

    def work(first: int, last: int) -> None:
        rows = slice(first, last)
        _shrink(observed[rows], expected[rows], noise[rows], freedom[rows], priors[rows], numbers, out[rows])

    for_tiles(work, len(out), max(VALUES_PER_TILE // (2 * out.shape[1]), 1))
    return out, priors
