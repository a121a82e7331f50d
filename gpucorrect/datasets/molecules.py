"""Poisson counts drawn molecule by molecule, so that the cost follows the depth and not the number of genes."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numba import uint64
from numpy.typing import NDArray

from gpucorrect.backends.cpu.threads import kernel
from gpucorrect.backends.protocol import Indices

COUNTS_PER_TILE = 1 << 22


class Rows(NamedTuple):
    """Counts of some cells, in the narrowest types that hold them."""

    cells: Indices
    lengths: Indices
    genes: Indices
    counts: Indices


def draw_counts(
    cells: Indices, molecules: NDArray, observed: NDArray, clean: NDArray, n_outputs: int, rng: np.random.Generator
) -> list[list[Rows]]:
    """Counts with the means `molecules @ observed` and, for a second output, `molecules @ clean`.

    Both hold the same molecules as far as their means allow, so they differ by the batch effect and not by chance.
    """
    shared = np.minimum(observed, clean)
    rates = np.hstack([shared, observed - shared, clean - shared])
    totals, n_genes = rates.sum(axis=1), observed.shape[1]
    cuts, aliases = _alias_tables(rates * (rates.shape[1] / totals[:, None]))
    draws = rng.poisson(molecules * totals)
    outputs: list[list[Rows]] = [[] for _ in range(n_outputs)]
    tile = max(COUNTS_PER_TILE // n_genes, 1)
    for span in (slice(first, first + tile) for first in range(0, len(cells), tile)):
        lengths, genes, counts = _draw(draws[span], cuts, aliases, n_outputs, rng)
        for which, output in enumerate(outputs):
            used = slice(lengths[which].sum())
            output.append(Rows(cells[span], lengths[which], _narrow(genes[which, used]), _narrow(counts[which, used])))
    return outputs


def assemble(parts: list[Rows], shape: tuple[int, int]) -> sp.csr_matrix:
    """A float32 matrix with each cell in its own row."""
    starts = np.zeros(shape[0] + 1, np.int64)
    for part in parts:
        starts[part.cells + 1] = part.lengths
    starts = starts.cumsum()
    index_type = sp.get_index_dtype(maxval=starts[-1])
    genes, counts = np.empty(starts[-1], index_type), np.empty(starts[-1], np.float32)
    for part in parts:
        places = np.repeat(starts[part.cells + 1] - part.lengths.cumsum(), part.lengths) + np.arange(len(part.genes))
        genes[places], counts[places] = part.genes, part.counts
    return sp.csr_matrix((counts, genes, starts.astype(index_type)), shape=shape)


def _narrow(values: Indices) -> Indices:
    return values.astype(np.min_scalar_type(values.max(initial=0)))


@kernel()
def _alias_tables(weights: Any) -> tuple[Any, Any]:
    """Walker's tables for each row of weights, whose mean is 1. `weights` is used up."""
    n = weights.shape[1]
    aliases = np.empty(weights.shape, np.uint32)
    for row in range(len(weights)):
        cut, alias = weights[row], aliases[row]
        light, heavy = np.flatnonzero(cut < 1), np.flatnonzero(cut >= 1)
        for j in range(n):
            alias[j] = j
        donor = 0
        for needy in light:
            while donor < len(heavy):
                alias[needy] = heavy[donor]
                cut[heavy[donor]] -= 1 - cut[needy]
                if cut[heavy[donor]] >= 1:
                    break
                needy, donor = heavy[donor], donor + 1
    return weights, aliases


@kernel()
def _draw(draws: Any, cuts: Any, aliases: Any, n_outputs: int, rng: Any) -> tuple[Any, Any, Any]:
    n_outcomes = cuts.shape[1]
    n_genes = n_outcomes // 3
    room = min(draws.sum(), len(draws) * n_genes) + 1
    genes, counts = np.empty((n_outputs, room), np.int32), np.empty((n_outputs, room), np.int32)
    lengths, used = np.empty((n_outputs, len(draws)), np.int64), np.zeros(n_outputs, np.uint64)
    tally = np.empty(n_outcomes, np.int32)
    for cell in range(len(draws)):
        tally[:] = 0
        for state in range(len(cuts)):
            cut, alias = cuts[state], aliases[state]
            for _ in range(draws[cell, state]):
                point = rng.random() * n_outcomes
                slot = uint64(np.int64(point))
                kept = uint64(point - np.int64(point) < cut[slot])
                tally[kept * slot + (uint64(1) - kept) * alias[slot]] += 1
        for which in range(n_outputs):
            own, at = tally[(which + 1) * n_genes :], used[which]
            for gene in range(uint64(n_genes)):
                count = tally[gene] + own[gene]
                genes[which, at], counts[which, at] = gene, count
                at += uint64(count > 0)
            lengths[which, cell], used[which] = at - used[which], at
    return lengths, genes, counts
