"""Row-by-row work on blocks: summaries, rescaling, selection and column moments."""

from itertools import pairwise
from typing import Any

import cupy as cp
import numpy as np

from gpucorrect.backends.cuda.arrays import csr, floats, index_type, is_sparse, upload
from gpucorrect.backends.cuda.launch import launch, launch_on
from gpucorrect.backends.protocol import Block, Dense, Indices, RowSummary

FUNCTIONS = (None, "log1p", "expm1")
"""In the order of the enum in rescale.cu."""
# Tiles follow from the block's shape alone: the order of a sum, and so its bits, must not depend on free memory.
MOST_TILES, FEWEST_TILE_ROWS, TILE_MOMENTS_BYTES = 1024, 32, 256 << 20


def row_summary(block: Block) -> RowSummary:
    n = block.shape[0]
    # One buffer, widest fields first, so that the host waits once.
    packed, ends = cp.empty(18 * n, np.uint8), np.cumsum([0, 8, 4, 4, 1, 1]) * n

    def fields(buffer: Any) -> list[Any]:
        kinds = np.float64, np.float32, np.uint32, np.bool_, np.bool_
        total, maximum, pattern, negative, fractional = (
            buffer[start:stop].view(kind) for (start, stop), kind in zip(pairwise(ends.tolist()), kinds, strict=True)
        )
        return [total, negative, maximum, fractional, pattern]

    launch_on(block, "row_summary", n, n, *fields(packed))
    return RowSummary(*fields(packed.get()))


def rescale(block: Block, factors: Dense | None, function: str | None) -> Block:
    n, out = block.shape[0], cp.empty(block.nnz if is_sparse(block) else block.shape, np.float32)
    launch_on(block, "rescale", n, n, None if factors is None else floats(factors), FUNCTIONS.index(function), out)
    return csr(out, block.indices, block.indptr, block.shape) if is_sparse(block) else out


def take(block: Block, rows: Indices | None = None, columns: Indices | None = None) -> Block:
    if rows is None and columns is None:
        return block
    chosen = None if rows is None else upload(rows)[0]
    if not is_sparse(block):
        block = block if rows is None else block.take(chosen, axis=0)
        return block if columns is None else block.take(upload(columns)[0], axis=1)
    n, place = block.shape[0] if rows is None else len(rows), None
    if columns is not None:
        numbers = np.full(block.shape[1], -1)
        numbers[columns] = np.arange(len(columns))
        (place,) = upload(numbers)
    counts = cp.zeros(n + 1, np.int64)
    launch_on(block, "take_count", n, n, chosen, place, counts[1:])
    starts = counts.cumsum()
    n_values = int(starts[-1])
    kind = np.promote_types(block.indices.dtype, index_type(n_values))  # repeated rows can outgrow int32
    if kind != block.indices.dtype:
        block = csr(block.data, block.indices.astype(kind), block.indptr.astype(kind), block.shape)
    values, indices, starts = cp.empty(n_values, np.float32), cp.empty(n_values, kind), starts.astype(kind)
    launch_on(block, "take_copy", n, n, chosen, place, starts, values, indices)
    return csr(values, indices, starts, (n, block.shape[1] if columns is None else len(columns)))


def column_moments(
    block: Block, groups: Indices, n_groups: int, ceiling: Dense | None = None, out: Dense | None = None
) -> Dense:
    n_rows, width = block.shape
    affordable_tiles = min(max(TILE_MOMENTS_BYTES // (16 * max(width, 1)), 1), MOST_TILES)
    tile_rows = max(-(-n_rows // affordable_tiles), FEWEST_TILE_ROWS)
    sizes = np.bincount(groups, minlength=n_groups)
    n_tiles = -(-sizes // tile_rows)
    first_tiles, tile_groups = np.append(0, n_tiles.cumsum()), np.repeat(np.arange(n_groups), n_tiles)
    place_in_group = np.arange(len(tile_groups)) - first_tiles[tile_groups]
    tile_starts = np.append((sizes.cumsum() - sizes)[tile_groups] + tile_rows * place_in_group, n_rows)
    *tiles, group_tiles = upload(np.argsort(groups, kind="stable"), tile_starts, tile_groups, first_tiles)
    moments, total = cp.zeros((len(tile_groups), 2, width), np.float64), cp.empty((2, n_groups, width), np.float64)
    launch_on(block, "tile_moments", len(moments), *tiles, None if ceiling is None else floats(ceiling), moments)
    launch("group_moments", total.size, moments, group_tiles, n_groups, width, total)
    return total if out is None else cp.add(out, total, out=out)
