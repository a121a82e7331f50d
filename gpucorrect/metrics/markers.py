"""The genes that tell a lost population from the cells that it ran into, from the uncorrected values."""

import numpy as np
import pandas as pd
from anndata import AnnData

from gpucorrect.api.expression import read_expression, stored_matrix
from gpucorrect.backends.protocol import Backend
from gpucorrect.errors import InputError
from gpucorrect.matrix import Matrix, open_matrix
from gpucorrect.metrics.populations import Lost
from gpucorrect.metrics.stored import Stored
from gpucorrect.progress import logger

MOST_BATCHES, MOST_CELLS = 3, 150
"""Read for each population and for its counterpart: enough to rank genes, however large the matrix."""
N_MARKERS = 8
LEAST_STANDARD_ERRORS = 4


def marker_genes(stored: Stored, backend: Backend, populations: list[Lost]) -> list[tuple[list[str], list[str]]]:
    """For each population, the genes that are higher in it and those that are lower. Empty without a usable matrix."""
    sides = [
        [cells[:MOST_CELLS] for pair in zip(lost.cells[:MOST_BATCHES], lost.others, strict=False) for cells in pair]
        for lost in populations
    ]
    groups = [cells for some in sides for cells in some]
    if not groups or (matrix := _log_values(stored, backend, np.concatenate(groups))) is None:
        return [([], [])] * len(populations)
    sizes = np.array([len(cells) for cells in groups])
    moments = matrix.column_moments(np.repeat(np.arange(len(groups)), sizes), len(groups))
    means, squares = backend.to_host(moments) / sizes[:, None]
    errors, genes = np.maximum(squares - means**2, 0) / (sizes[:, None] - 1), np.asarray(stored.adata.var_names)
    found = []
    for rows in np.split(np.arange(len(groups)), np.cumsum([len(some) for some in sides])[:-1]):
        change = means[rows[::2]].sum(axis=0) - means[rows[1::2]].sum(axis=0)  # each batch is its own control
        sure = np.abs(change) > LEAST_STANDARD_ERRORS * np.sqrt(errors[rows].sum(axis=0))
        ranked = pd.Series(change[sure], genes[sure]).sort_values(ascending=False, kind="stable")
        found.append((list(ranked[ranked > 0].index[:N_MARKERS]), list(ranked[ranked < 0].index[::-1][:N_MARKERS])))
    return found


def _log_values(stored: Stored, backend: Backend, cells: np.ndarray) -> Matrix | None:
    """Cells x genes. Only these rows are read."""
    adata, layer = stored.adata, stored.info.get("input", {}).get("layer")
    try:
        if (array := stored_matrix(adata, layer)) is None:
            return None
        rows = backend.to_host(open_matrix(array, backend, single_pass=True).take(cells))
        sample = AnnData(rows, uns={name: {} for name in ["log1p"] if name in adata.uns})
        return read_expression(sample, rows, backend, layer=layer, normalize="auto").matrix
    except InputError as error:
        logger.info("The genes of lost populations are left out. %s", error)
        return None
