"""Corrected counts for a block. Look-ups and arithmetic are separate loops, as only the arithmetic vectorises."""

from typing import Any

import numpy as np
from numba import float32, int32, uint32, uint64

from gpucorrect.backends.counts import N_BANDS, Cell, Encoding, Tables
from gpucorrect.backends.cpu.elementary import count_bits, count_quantile, log1p, scramble
from gpucorrect.backends.cpu.rows import flat, rows_per_tile
from gpucorrect.backends.cpu.tallies import linearize
from gpucorrect.backends.cpu.threads import for_tiles, kernel, map_items
from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Block, Dense, Sparse

STEP = np.uint32(0x9E3779B1)
ONE = np.float32(1)


@kernel()
def _uniform(bits: Any) -> Any:
    """From the upper 22 bits; the lower 10 choose a gene within a band."""
    return float32(int32(uint32(bits) >> uint32(10))) * float32(1 / (1 << 22))


@kernel(fastmath={"contract"})
def _encode(linear: Any, log_base: float) -> None:
    if log_base:
        for at in range(len(linear)):
            linear[at] = log1p(linear[at]) * float32(1 / log_base)


@kernel()
def _positive_entries(values: Any, columns: Any, start: int, stop: int, found: Any, found_columns: Any) -> Any:
    n = uint64(0)
    for at in range(uint64(start), uint64(stop)):
        found[n], found_columns[n] = values[at], np.int64(at) - start if columns is None else columns[at]
        n += uint64(values[at] > 0)
    return np.int64(n)


@kernel(fastmath={"contract"})
def _change_stored(stored: Any, columns: Any, cell: Any, factor: Any, tables: Any, encoding: Any, room: Any) -> None:
    """The new value of each stored one goes to `room[0]`."""
    ratios, sources, _, _, gene_of, _ = tables
    log_base_in, log_base_out, counts = encoding
    out, ratio, shared, own, genes = room
    n, group = len(stored), int32(cell[Cell.GROUP.value])
    ratios, sources = ratios[max(group, 0)], sources[max(int32(cell[Cell.CLUSTER.value]), 0)]
    for at in range(n):
        gene = gene_of[uint32(columns[at])]
        known = uint32(max(gene, 0))
        ratio[at] = ratios[known] if (gene | group) >= 0 else float32(0)
        genes[at], shared[at], own[at] = gene, sources[known, 0], sources[known, 1]
    linearize(stored, log_base_in, out)

    per_unit, scale, gain = ONE / cell[Cell.UNIT.value], cell[Cell.SCALE.value], cell[Cell.GAIN.value]
    depth, key = cell[Cell.TOTAL.value] * per_unit * gain, scramble(uint32(cell[Cell.KEY.value]))
    per_gain = ONE / gain
    for at in range(n):
        count, corrected = out[at] * per_unit, ratio[at] > 0
        pieces = max(np.rint(count), ONE)  # of equal size, where the values are not whole counts
        growth = (scale - ratio[at]) / ratio[at] if corrected else float32(0)
        share = growth * (own[at] + depth * shared[at] / ((growth + ONE) * count)) if growth > 0 else growth
        # Thinning draws whichever are fewer, the counts that go or those that stay.
        chance = max(min(-share, ONE + share), float32(0))
        drawn = count_quantile(pieces * max(share, chance), chance, _uniform(scramble(uint32(key + genes[at] * STEP))))
        kept = (
            pieces + drawn if share >= 0 else max(pieces - drawn, float32(0)) if share >= -0.5 else min(drawn, pieces)
        )
        change = kept / pieces * (per_gain if corrected else ONE)
        ratio[at], out[at] = change, kept if counts else out[at] * factor * change
    if not counts:
        _encode(out[:n], log_base_out)
        if factor == 1 and log_base_in == log_base_out:
            for at in range(n):
                out[at] = stored[at] if ratio[at] == 1 else out[at]


@kernel(fastmath={"contract"})
def _draw_missing(cell: Any, tables: Any, room: Any, out: Any, out_genes: Any) -> Any:
    """Counts for genes that the cell may have missed: one gene is tried in each stretch of a band."""
    ratios, sources, order, band_ends, _, _ = tables
    luck, levels, places = room
    cluster = int32(cell[Cell.CLUSTER.value])
    ratios, sources, order = ratios[int32(cell[Cell.GROUP.value])], sources[cluster], order[cluster]
    scale, key = cell[Cell.SCALE.value], scramble(uint32(~uint32(cell[Cell.KEY.value])))
    depth = cell[Cell.TOTAL.value] / cell[Cell.UNIT.value] * cell[Cell.GAIN.value] / scale
    n_found, start = uint64(0), int32(0)
    for band in range(N_BANDS):
        end, stride = band_ends[cluster, band], int32(1 << band)
        n = (end - start + stride - 1) >> band
        for at in range(n):
            place = int32(start + int32(int32(at) * stride))
            bits = scramble(uint32(key + place * STEP))
            place = int32(place + (bits & uint32(stride - 1)))
            places[at], luck[at] = min(place, int32(end - 1)), _uniform(bits) if place < end else -np.float32(np.inf)
        first = n_found
        for at in range(n):
            gene = uint32(order[uint32(places[at])])
            ratio = ratios[gene]
            mean = (scale - ratio) * sources[gene, 0] * depth
            out[n_found], out_genes[n_found], levels[n_found] = mean, gene, luck[at]
            n_found += uint64((mean * float32(stride) + luck[at] >= 1) & (ratio > 0))
        # A gene that is tried once in `stride` times takes its luck from that share of the upper tail.
        for at in range(first, n_found):
            weighted, level = out[at] * float32(stride), ONE - (ONE - levels[at]) / float32(stride)
            exact = count_quantile(out[at], float32(0), level)
            out[at] = np.floor(weighted + levels[at]) if stride > 1 and weighted > 1 else exact
        start = end
    return np.int64(n_found)


@kernel()
def _redraw(values: Any, columns: Any, starts: Any, cells: Any, tables: Any, encoding: Any) -> Any:
    """Values, columns and lengths of the rows. A bit for each column puts a row in order without sorting."""
    column_of, (_, log_base_out, counts) = tables[5], encoding
    width, most = len(tables[4]), len(tables[4]) + len(column_of) + 1
    stored, new = np.empty(most, np.float32), np.empty(most, np.float32)
    first, second, third = np.empty(most, np.float32), np.empty(most, np.float32), np.empty(most, np.float32)
    places, numbers, genes = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most, np.int32)
    seen, present = np.full(width + 1, -1, np.int32), np.empty(width // 64 + 1, np.uint64)
    before, lengths = np.empty(len(present), np.uint64), np.empty(len(cells), np.int64)
    room = (starts[len(cells)] - starts[0]) * (0 if columns is None else 5) // 4 + most
    out, out_columns, used = np.empty(room, np.float32), np.empty(room, np.int32), np.int64(0)
    for row in range(len(cells)):
        cell, factor = cells[row], cells[row, Cell.FACTOR.value]
        n_stored = _positive_entries(values, columns, starts[row], starts[row + 1], stored, places)
        _change_stored(stored[:n_stored], places, cell, factor, tables, encoding, (new, first, second, third, numbers))
        n = uint64(0)
        for at in range(n_stored):
            column, value = places[at], new[at]
            seen[uint32(column)], places[n], new[n] = row, column, value
            n += uint64(value > 0)
        if cell[Cell.GROUP.value] >= 0:
            n_kept, n_drawn = np.int64(n), _draw_missing(cell, tables, (first, second, numbers), third, genes)
            size = ONE if counts else cell[Cell.UNIT.value] * factor / cell[Cell.GAIN.value]
            for at in range(n_drawn):
                column = column_of[uint32(genes[at])]
                places[n], new[n] = column, third[at] * size
                n += uint64((third[at] > 0) & (column >= 0) & (seen[uint32(max(column, 0))] != row))
            _encode(new[n_kept : np.int64(n)], 0.0 if counts else log_base_out)

        if used + width > len(out):
            out, out_columns = np.concatenate((out, out)), np.concatenate((out_columns, out_columns))
        present[:] = 0
        for at in range(n):
            present[uint32(places[at]) >> 6] |= uint64(1) << uint64(places[at] & 63)
        total = uint64(used)
        for word in range(len(present)):
            before[word] = total
            total += count_bits(present[word])
        for at in range(n):
            word, lower = uint32(places[at]) >> 6, (uint64(1) << uint64(places[at] & 63)) - uint64(1)
            to = before[word] + count_bits(present[word] & lower)
            out[to], out_columns[to] = new[at], places[at]
        lengths[row], used = n, np.int64(total)
    return out[:used], out_columns[:used], lengths


def redraw(block: Block, cells: Dense, tables: Tables, encoding: Encoding) -> Sparse:
    (values, columns, starts), tile = flat(block), rows_per_tile(block)
    cells = np.require(cells, np.float32, ["C", "W"])
    codes = float(encoding.log_base_in), float(encoding.log_base_out), bool(encoding.counts)

    def work(first: int) -> Any:
        rows = slice(first, first + tile)
        return _redraw(values, columns, starts[first:], cells[rows], tuple(tables), codes)

    tiles = map_items(work, range(0, block.shape[0], tile))
    out_starts = np.concatenate([[0], *(lengths for _, _, lengths in tiles)]).cumsum()
    out, out_columns = np.empty(out_starts[-1], np.float32), np.empty(out_starts[-1], np.int32)

    def join(number: int, _: int) -> None:
        start, (some, their_columns, _lengths) = out_starts[number * tile], tiles[number]
        out[start : start + len(some)], out_columns[start : start + len(some)] = some, their_columns

    for_tiles(join, len(tiles), 1)
    return csr(out, out_columns, out_starts, block.shape)
