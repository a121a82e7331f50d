"""Whether a matrix still holds the values that a correction was made from.

Applying it to one that was since normalised or scaled in place would be silently wrong.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.api.expression import describe
from gpucorrect.api.gene_model import GeneModel
from gpucorrect.backends import get_backend
from gpucorrect.backends.counts import Cell
from gpucorrect.backends.protocol import Backend, Block, Indices
from gpucorrect.errors import InputError
from gpucorrect.matrix.corrected import Check

ROUNDING = 1e-5


def unchanged_check(model: GeneModel, n_genes: int, key: str) -> Callable[[slice], Check]:
    """With all genes, each cell's total tells. On some genes, the cells' witnesses and units must."""
    source, all_genes = dict(model.source), n_genes == model.source["genes"]
    cells = None if all_genes or model.cells is None else get_backend("cpu").asarray(model.cells)

    def check_for(span: slice) -> Check:
        some = None if cells is None else cells[span]
        return partial(_check, source, model.totals[span], all_genes, some, model.genes, key)

    return check_for


def _check(
    source: dict[str, Any],
    totals: NDArray[np.float64],
    all_genes: bool,
    cells: NDArray[np.float32] | None,
    genes: Any,
    key: str,
    backend: Backend,
    block: Block,
) -> None:
    now, signed = backend.row_summary(block), source["scale"] == "scaled"
    excess, margin = now.total - totals, ROUNDING * np.abs(totals) + 1e-3 * (now.maximum + 1)
    if (
        not np.isfinite(now.total).all()
        or (all_genes and (np.abs(excess) > margin).any())
        or (not signed and (now.negative.any() or (excess > margin).any()))
        or (source["scale"] == "counts" and now.fractional.any())
        or (cells is not None and _contradicts(sp.csr_matrix(backend.to_host(block)), cells, genes, source))
    ):
        raise InputError(
            f"{describe(source.get('layer'))} has changed since the correction {key!r} was made from it (it held "
            f"{source['scale']} values). Put those values back, or run the correction again."
        )


def _contradicts(block: sp.csr_matrix, cells: NDArray[np.float32], genes: Indices, source: dict[str, Any]) -> bool:
    witnesses, known = cells[:, Cell.WITNESS].astype(np.int64), np.flatnonzero(genes >= 0)
    columns = np.full(source["genes"] + 1, -1)
    columns[genes[known]] = known
    rows = np.flatnonzero(columns[witnesses] >= 0)
    if len(rows):
        found = np.asarray(block[rows, columns[witnesses[rows]]]).ravel()
        if not np.allclose(found, cells[rows, Cell.WITNESS_VALUE], ROUNDING, 0):
            return True
    entries = block[:, known].tocoo()
    values, rows = entries.data[entries.data > 0], entries.row[entries.data > 0]
    if (values < cells[rows, Cell.SMALLEST] * (1 - ROUNDING)).any():
        return True
    # A few genes may hold no witness. Values that were whole counts must still be.
    were_whole = _whole_share(cells[:, Cell.WITNESS_VALUE], cells[:, Cell.UNIT], source["log_base"]) == 1
    return were_whole and len(cells) >= 100 and _whole_share(values, cells[rows, Cell.UNIT], source["log_base"]) < 0.5


def _whole_share(values: NDArray[np.float32], units: NDArray[np.float32], log_base: float) -> float:
    counts = (np.expm1(np.minimum(values * log_base, 80)) if log_base else values) / units
    return float(np.mean(np.abs(counts - counts.round()) < 0.01 + ROUNDING * counts)) if len(counts) else 1.0
