"""Droplet-like counts in batches.

Each cell type has a few expression states, and a cell is a random blend of its type's states. A batch multiplies every
gene by a factor of its own. Counts are Poisson.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from gpucorrect.api.options import check_count, seed_from
from gpucorrect.backends.cpu.threads import for_tiles
from gpucorrect.datasets.molecules import Rows, assemble, draw_counts
from gpucorrect.errors import InputError

STATES_PER_TYPE = 4
# Standard deviations of natural logarithms, and the shares of genes that they apply to.
GENE_MEAN_SD, DEPTH_SD = 1.5, 0.3
MARKER_SD, MARKER_SHARE = 1.5, 0.1
STATE_SD, STATE_SHARE = 0.8, 0.1
RESPONSE_SHARE = 0.05


def simulate(
    n_cells: int = 3000,
    n_batches: int = 3,
    *,
    n_genes: int = 2000,
    n_types: int = 6,
    batch_effect: float = 0.4,
    type_batch_effect: float | None = None,
    depth: ArrayLike = 1000,
    composition: ArrayLike | None = None,
    paths: Sequence[tuple[int, int]] = (),
    condition_effect: float = 0.0,
    treated: ArrayLike | None = None,
    truth: bool = False,
    rng: Any = 0,
) -> AnnData:
    """Simulate droplet-like counts in batches, with the cells of all batches interleaved.

    Parameters
    ----------
    n_cells, n_batches, n_genes, n_types
        The size of the data.
    batch_effect
        Standard deviation of the log factor by which a batch changes each gene.
    type_batch_effect
        The same for a further factor that differs between cell types. By default a third of `batch_effect`.
    depth
        Typical counts in a cell: one number, or one for each batch.
    composition
        Batches x types relative numbers of cells; 0 leaves a type out of a batch. Its shape replaces `n_batches` and
        `n_types`. By default sizes and proportions vary a little.
    paths
        Pairs `(start, end)` of type numbers. Cells of type `end` are spread along a continuous path from `start`.
    condition_effect
        Log fold change, up or down, of 5% of the genes in treated cells.
    treated
        Share of treated cells: one number, or one for each batch. By default every second batch is treated.
    truth
        Whether to add the counts that the same cells would have without a batch effect. It does not change `X`.
    rng
        A seed or a NumPy generator.

    Returns
    -------
    An AnnData with these slots.

    `X`
        Counts, as a float32 CSR matrix.
    `obs["batch"]`, `obs["cell_type"]`
        "batch0", "batch1", ... and "type0", "type1", ...
    `obs["position"]`
        With `paths`: how far a cell is along its path, from 0 to 1, or NaN.
    `obs["condition"]`, `var["condition_effect"]`
        With `condition_effect` or `treated`: "control" or "treated", and each gene's log fold change.
    `layers["truth"]`
        With `truth`: batch-free counts, which share their sampling noise with `X`.
    """
    for option, value in {"n_cells": n_cells, "n_batches": n_batches, "n_genes": n_genes, "n_types": n_types}.items():
        check_count(option, value)
    type_batch_effect = batch_effect / 3 if type_batch_effect is None else type_batch_effect
    _amounts(
        "batch_effect, type_batch_effect and condition_effect", [batch_effect, type_batch_effect, condition_effect]
    )
    genes_rng, cells_rng, batches_rng = np.random.default_rng(seed_from(rng)).spawn(3)
    sizes = _group_sizes(n_cells, n_batches, n_types, composition, cells_rng)
    n_batches, n_types = sizes.shape
    depths = _for_each_batch("depth", depth, n_batches)
    shares = _for_each_batch("treated", np.arange(n_batches) % 2 if treated is None else treated, n_batches)
    if shares.max() > 1:
        raise InputError("treated is a share of the cells, so it is at most 1.")
    starts = _path_starts(paths, n_types)

    states = _states(n_types, n_genes, genes_rng)
    response = condition_effect * genes_rng.choice([-1, 1], n_genes) * (genes_rng.random(n_genes) < RESPONSE_SHARE)
    batch, cell_type = np.divmod(cells_rng.permutation(np.repeat(np.arange(sizes.size), sizes.ravel())), n_types)
    has_condition = bool(condition_effect) or treated is not None
    condition = ((cells_rng.random(n_cells) < shares[batch]) & has_condition).astype(int)
    position = np.where(np.isin(cell_type, list(starts)), cells_rng.random(n_cells), np.nan)
    groups = pd.DataFrame({"b": batch, "t": cell_type, "c": condition}).groupby(["b", "t", "c"]).indices
    outputs: list[list[Rows]] = [[] for _ in range(1 + bool(truth))]
    streams = batches_rng.spawn(n_batches)

    def draw_batch(b: int, _: int) -> None:
        stream = streams[b]
        shift = stream.normal(0, batch_effect, n_genes) + stream.normal(0, type_batch_effect, (n_types, 1, n_genes))
        for t, c in np.ndindex(n_types, 2):
            if (cells := groups.get((b, t, c))) is None:
                continue
            types = [t, starts[t]] if t in starts else [t]
            blend = stream.dirichlet(np.ones(STATES_PER_TYPE), len(cells))
            if t in starts:
                blend = np.hstack([blend * position[cells, None], blend * (1 - position[cells, None])])
            molecules = blend * depths[b] * stream.lognormal(0, DEPTH_SD, (len(cells), 1))
            clean = states[types] + c * response
            drawn = draw_counts(cells, molecules, _shares(clean + shift[types]), _shares(clean), len(outputs), stream)
            for output, parts in zip(outputs, drawn, strict=True):
                output.extend(parts)

    for_tiles(draw_batch, n_batches, 1)
    obs = pd.DataFrame(
        {
            "batch": pd.Categorical.from_codes(batch, _names("batch", n_batches)).remove_unused_categories(),
            "cell_type": pd.Categorical.from_codes(cell_type, _names("type", n_types)).remove_unused_categories(),
        },
        index=_names("cell", n_cells),
    )
    var = pd.DataFrame(index=_names("gene", n_genes))
    if starts:
        obs["position"] = position
    if has_condition:
        obs["condition"] = pd.Categorical.from_codes(condition, pd.Index(["control", "treated"]))
        var["condition_effect"] = response
    layers = {"truth": assemble(outputs.pop(), (n_cells, n_genes))} if truth else {}
    return AnnData(assemble(outputs.pop(), (n_cells, n_genes)), obs=obs, var=var, layers=layers)


def _names(prefix: str, n: int) -> pd.Index:
    return pd.Index([f"{prefix}{i}" for i in range(n)])


def _amounts(option: str, value: Any) -> NDArray[np.float64]:
    try:
        amounts = np.asarray(value, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{option} must be numbers: {error}") from error
    if not (np.isfinite(amounts) & (amounts >= 0)).all():
        raise InputError(f"{option} must be finite and not negative.")
    return amounts


def _for_each_batch(option: str, value: ArrayLike, n_batches: int) -> NDArray[np.float64]:
    amounts = _amounts(option, value)
    if amounts.shape not in ((), (n_batches,)):
        raise InputError(f"{option} must be one number, or one for each of the {n_batches} batches.")
    return np.broadcast_to(amounts, n_batches)


def _group_sizes(
    n_cells: int, n_batches: int, n_types: int, composition: ArrayLike | None, rng: np.random.Generator
) -> NDArray[np.int64]:
    if composition is None:
        composition = rng.dirichlet(np.full(n_types, 8.0), n_batches) * rng.uniform(0.7, 1.3, (n_batches, 1))
    weights = _amounts("composition", composition)
    if weights.ndim != 2 or not weights.any():
        raise InputError("composition must be a table of batches x types, with a value above 0.")
    ends = np.round(weights.cumsum() / weights.sum() * n_cells).astype(np.int64)
    return np.diff(ends, prepend=0).reshape(weights.shape)


def _path_starts(paths: Sequence[tuple[int, int]], n_types: int) -> dict[int, int]:
    starts = {end: start for start, end in paths}
    if len(starts) < len(paths) or not {*starts, *starts.values()} <= set(range(n_types)):
        raise InputError(f"paths must join type numbers from 0 to {n_types - 1}, and end at each type at most once.")
    return starts


def _states(n_types: int, n_genes: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Log expression, types x states x genes."""

    def changes(sd: float, share: float, *shape: int) -> NDArray[np.float64]:
        return rng.normal(0, sd, (*shape, n_genes)) * (rng.random((*shape, n_genes)) < share)

    return (
        rng.normal(0, GENE_MEAN_SD, n_genes)
        + changes(MARKER_SD, MARKER_SHARE, n_types, 1)
        + changes(STATE_SD, STATE_SHARE, n_types, STATES_PER_TYPE)
    )


def _shares(log_expression: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each state's share of molecules from each gene, states x genes."""
    expression = np.exp(log_expression.reshape(-1, log_expression.shape[-1]))
    return expression / expression.sum(axis=1, keepdims=True)
