"""Putting a query on its atlas's scale, and finding the genes that it was only padded with."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpucorrect.api.expression import Expression, Normalize
from gpucorrect.api.gene_model import GeneModel
from gpucorrect.backends.counts import Cell
from gpucorrect.backends.protocol import Indices
from gpucorrect.errors import InputError
from gpucorrect.matrix import Matrix
from gpucorrect.methods.expression.base import log_base_of
from gpucorrect.methods.expression.tuning import TUNING
from gpucorrect.methods.mapping.frozen import Frozen
from gpucorrect.methods.scale import TARGET_TOTAL
from gpucorrect.progress import logger

SAME_TOTAL = 1.1
"""Two normalisations whose totals differ by less than this factor are taken to be one."""
SAME_LEVEL = 1.5
"""The same for sums over some of the genes, which also differ by cell type."""
EVERYWHERE = 0.9
"""A gene in this share of the atlas's groups is expected in any query, sorted or not."""
FEWEST_TO_SHOW_PADDING = 20
"""Cells."""


def atlas_scale(model: GeneModel) -> tuple[float, float]:
    """The log base and the total of `frozen.Scale`."""
    source = model.source
    if source["scale"] == "scaled":
        return np.nan, np.nan
    if model.cells is None:
        return float(source["normalized"] or source["scale"] == "log"), TARGET_TOTAL if source["normalized"] else np.nan
    totals = model.cells[:, Cell.TOTAL] * model.cells[:, Cell.FACTOR]
    low, total, high = np.quantile(totals[totals > 0], [0.1, 0.5, 0.9]) if totals.any() else [np.nan] * 3
    total = TARGET_TOTAL if _near(total, TARGET_TOTAL, 1.02) else total  # genes may have been filtered since
    return float(source["log_base_out"]), float(total) if _near(low, high, SAME_TOTAL) else np.nan


def on_atlas_scale(
    values: Expression, columns: Indices, frozen: Frozen, normalize: Normalize
) -> tuple[Expression, Indices]:
    """The query's values, and each atlas gene's column, now -1 also where the query holds nothing but padding."""
    scale = frozen.scale
    atlas_is_scaled = frozen.mean.min() < 0 if scale is None else np.isnan(scale.log_base)
    if values.scale == "scaled" and not atlas_is_scaled:
        raise InputError("The query has negative or scaled values, and the atlas was not scaled. Give counts.")
    if atlas_is_scaled and values.scale != "scaled" and normalize is not False:
        raise InputError(
            "The atlas held scaled values, and the query does not. Scale the query with the atlas's means and "
            "deviations, or better, correct the atlas from its counts or log values."
        )
    if atlas_is_scaled:
        return values, columns
    logged = values.scale == "log" and not values.normalized
    sample = np.argsort(-values.summary.total)
    linear = replace(values.matrix.stored(), stored_base=log_base_of(values.matrix, sample) if logged else 0.0)
    totals = linear.row_summary().total if logged else values.summary.total
    shares = _gene_means(replace(linear, factors=_inverse(totals)))
    columns = np.where(_padding(shares[columns], columns >= 0, frozen, len(totals)), -1, columns)
    if scale is None or normalize is False or not shares[columns[columns >= 0]].any():
        return values, columns

    # Each cell gets the atlas's total if it had one; and in any case the shared genes get the atlas's level.
    level, share = scale.means[columns >= 0].sum(), shares[columns[columns >= 0]].sum()
    own_total, has_total = float(np.median(totals[totals > 0])), bool(np.isfinite(scale.total))
    as_given = not values.normalized and (
        not has_total or _near(own_total, scale.total, SAME_TOTAL) or _near(own_total * share, level, SAME_TOTAL)
    )
    total = own_total if as_given else scale.total if has_total else TARGET_TOTAL
    factor = 1.0 if _near(total * share, level, SAME_LEVEL) else level / (total * share)
    if as_given and factor == 1 and np.isclose(linear.stored_base, scale.log_base):
        return values, columns
    if not scale.log_base:
        raise InputError("The atlas was corrected with normalize=False. Give the query on its scale, with that option.")
    if total * factor != TARGET_TOTAL or logged:
        logger.info("Putting the query on the atlas's scale: %s a cell before the logarithm.", f"{total * factor:,.0f}")
    factors = np.full(len(totals), factor, np.float32) if as_given else _inverse(totals / (total * factor))
    matrix = replace(linear, factors=factors, function="log1p", log_base=scale.log_base)
    return replace(values, matrix=matrix, normalized=True), columns


def _near(first: float, second: float, factor: float) -> bool:
    return second / factor < first < second * factor


def _inverse(totals: NDArray[np.float64]) -> NDArray[np.float32]:
    return np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0).astype(np.float32)


def _gene_means(matrix: Matrix) -> NDArray[np.float64]:
    sums = matrix.backend.to_host(matrix.column_moments(np.zeros(matrix.shape[0], np.int32), 1))[0, 0].clip(0)
    return sums / max(sums.sum(), 1e-30)


def _padding(
    shares: NDArray[np.float64], matched: NDArray[np.bool_], frozen: Frozen, n_cells: int
) -> NDArray[np.bool_]:
    """If the query lacks many genes that every cell type has, it has measured none of those that it lacks."""
    common = matched & ((frozen.profiles > 0.1 * frozen.profiles.mean(axis=0)).mean(axis=0) >= EVERYWHERE)
    padded = n_cells >= FEWEST_TO_SHOW_PADDING and (shares[common] == 0).sum() > TUNING.unmeasured_share * common.sum()
    return padded & (shares == 0)
