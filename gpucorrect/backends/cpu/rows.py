"""Row-by-row work on blocks: summaries, rescaling, selection and column moments."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numba import uint32, uint64

from gpucorrect.backends.cpu.threads import FAST_SUMS, for_tiles, kernel, map_items
from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Block, Dense, Indices, RowSummary

VALUES_PER_TILE = 1 << 19
SMALL_COUNTS = 12
RESIDUE = np.float32(1e-5)
"""As in row_summary.cu: what rounding may leave of a zero."""


def rows_per_tile(block: Block) -> int:
    """Enough rows to outweigh the cost of handing a tile to a thread."""
    n_values = block.nnz if sp.issparse(block) else block.size
    return max(1, VALUES_PER_TILE * block.shape[0] // max(n_values, 1))


def flat(block: Block) -> tuple[Any, Any, Any]:
    """Values, columns and row starts, so that one kernel reads both kinds of block. Dense ones have no columns."""
    if sp.issparse(block):
        return _frozen(block.data), _frozen(block.indices), block.indptr.astype(np.int64, copy=False)
    return _frozen(block.reshape(-1)), None, np.arange(len(block) + 1) * block.shape[1]


def _frozen(array: Any) -> Any:
    """Numba would compile each kernel again for read-only input, so all input is passed as read-only."""
    view = array.view()
    view.flags.writeable = False
    return view


@kernel(inline="always")
def column_hash(column: int) -> Any:
    mixed = uint32(uint32(column + 1) * uint32(0x9E3779B1))
    return uint32(uint32(mixed ^ (mixed >> uint32(15))) * uint32(0x85EBCA6B))


@kernel(fastmath=FAST_SUMS)
def _summarize(values: Any, columns: Any, starts: Any, first: int, last: int, summary: Any) -> None:
    total, negative, maximum, fractional, pattern = summary
    # Non-negative floats sort as their bits do, and an integer maximum vectorises.
    bits, maximum_bits = values.view(np.int32), maximum.view(np.int32)
    for row in range(first, last):
        row_total, top, any_negative, any_fraction, hashed = 0.0, np.int32(0), False, False, uint32(0)
        for at in range(uint64(starts[row]), uint64(starts[row + 1])):
            value = values[at]
            column = np.int64(at) - starts[row] if columns is None else columns[at]
            row_total += value
            top = max(top, bits[at])
            any_negative |= value < -RESIDUE
            any_fraction |= value != np.floor(value)
            hashed = uint32(hashed + (column_hash(column) if value > 0 else uint32(0)))
        total[row], maximum_bits[row], pattern[row] = row_total, top, hashed
        negative[row], fractional[row] = any_negative, any_fraction


def row_summary(block: Block) -> RowSummary:
    n, parts = block.shape[0], flat(block)
    fields: Any = tuple(np.empty(n, dtype) for dtype in (np.float64, np.bool_, np.float32, np.bool_, np.uint32))
    for_tiles(lambda first, last: _summarize(*parts, first, last, fields), n, rows_per_tile(block))
    return RowSummary(*fields)


@kernel()
def _log_scaled(values: Any, starts: Any, factors: Any, first: int, last: int, out: Any) -> None:
    """Most of a cell's counts are a few small numbers, whose logarithms are taken once."""
    known = np.empty(SMALL_COUNTS, np.float32)
    for row in range(first, last):
        for count in range(SMALL_COUNTS):
            known[count] = np.log1p(np.float32(count) * factors[row])
        for at in range(uint64(starts[row]), uint64(starts[row + 1])):
            value = values[at]
            small = np.uint32(value if 0 < value < SMALL_COUNTS else np.float32(0))
            out[at] = known[small] if np.float32(small) == value else np.log1p(max(value, np.float32(0)) * factors[row])


def rescale(block: Block, factors: Dense | None, function: str | None) -> Block:
    values, _, starts = flat(block)
    out = np.empty_like(values)

    def work(first: int, last: int) -> None:
        span = slice(starts[first], starts[last])
        source = values[span]
        if factors is not None:
            source = np.multiply(source, np.repeat(factors[first:last], np.diff(starts[first : last + 1])), out[span])
        getattr(np, function or "positive")(source, out=out[span])

    on_counts = factors is not None and function == "log1p"
    log_scaled = partial(_log_scaled, values, starts, factors, out=out)
    for_tiles(log_scaled if on_counts else work, block.shape[0], rows_per_tile(block))
    return csr(out, block.indices, block.indptr, block.shape) if sp.issparse(block) else out.reshape(block.shape)


@kernel()
def _count_kept(columns: Any, starts: Any, rows: Any, place: Any, first: int, last: int, counts: Any) -> None:
    for i in range(first, last):
        kept = 0
        for at in range(uint64(starts[rows[i]]), uint64(starts[rows[i] + 1])):
            kept += place[uint32(columns[at])] >= 0
        counts[i] = kept


@kernel()
def _copy_kept(values: Any, columns: Any, starts: Any, rows: Any, place: Any, first: int, last: int, out: Any) -> None:
    out_values, out_columns, out_starts = out
    for i in range(first, last):
        at, to, end = uint64(starts[rows[i]]), uint64(out_starts[i]), uint64(out_starts[i + 1])
        while to < end:  # every value is written, and a dropped one overwritten: no branch to mispredict
            column = place[uint32(columns[at])]
            out_values[to], out_columns[to] = values[at], column
            to += uint64(column >= 0)
            at += uint64(1)


def row_range(block: Block, span: slice) -> Block:
    if not sp.issparse(block):
        return block[span]
    starts = block.indptr[span.start : span.stop + 1]
    values = slice(starts[0], starts[-1])
    return csr(block.data[values], block.indices[values], starts - starts[0], (len(starts) - 1, block.shape[1]))


def take(block: Block, rows: Indices | None = None, columns: Indices | None = None) -> Block:
    if not sp.issparse(block):
        block = block if rows is None else block.take(rows, axis=0)
        return block if columns is None else block.take(columns, axis=1)
    if rows is None and columns is None:
        return block
    values, indices, starts = flat(block)
    chosen = np.arange(block.shape[0]) if rows is None else np.ascontiguousarray(rows, np.int64)
    n, tile = len(chosen), rows_per_tile(block)
    counts = starts[chosen + 1] - starts[chosen]
    place = np.arange(block.shape[1], dtype=np.int32)
    if columns is not None:
        place[:] = -1
        place[columns] = np.arange(len(columns))
        for_tiles(lambda first, last: _count_kept(indices, starts, chosen, place, first, last, counts), n, tile)
    out_starts = np.concatenate([[0], np.cumsum(counts)])
    index_type = np.int32 if out_starts[-1] < 2**31 else np.int64
    out = np.empty(out_starts[-1], np.float32), np.empty(out_starts[-1], index_type), out_starts
    for_tiles(lambda first, last: _copy_kept(values, indices, starts, chosen, place, first, last, out), n, tile)
    return csr(*out[:2], out_starts.astype(index_type), (n, block.shape[1] if columns is None else len(columns)))


@kernel()
def _add_moments(values: Any, columns: Any, starts: Any, rows: Any, ceiling: Any, sums: Any, squares: Any) -> None:
    for row in rows:
        for at in range(uint64(starts[row]), uint64(starts[row + 1])):
            column = uint32(np.int64(at) - starts[row] if columns is None else columns[at])
            value = np.float64(min(values[at], ceiling[column]))
            sums[column] += value
            squares[column] += value * value


def column_moments(
    block: Block, groups: Indices, n_groups: int, ceiling: Dense | None = None, out: Dense | None = None
) -> Dense:
    parts, moments = flat(block), np.zeros((2, n_groups, block.shape[1])) if out is None else out
    order = np.argsort(groups, kind="stable")
    offsets = np.searchsorted(groups[order], np.arange(n_groups + 1))
    no_ceiling = np.full(block.shape[1], np.inf, np.float32)

    def work(group: int) -> None:
        rows = order[offsets[group] : offsets[group + 1]]
        _add_moments(*parts, rows, no_ceiling if ceiling is None else ceiling[group], *moments[:, group])

    present = np.flatnonzero(np.diff(offsets)).tolist()
    map_items(work, present)
    return moments
