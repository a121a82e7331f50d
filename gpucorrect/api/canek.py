"""`gpucorrect.canek`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from gpucorrect.api.batches import read_batches
from gpucorrect.api.expression import (
    Default,
    Normalize,
    choose_genes,
    open_checked,
    read_expression,
    read_gene_mask,
    stored_embedding,
    stored_matrix,
)
from gpucorrect.api.options import check_choice, check_count, seed_from
from gpucorrect.api.slots import ExpressionMode, Results, check_outputs, record, write_results
from gpucorrect.backends import device_of, get_backend
from gpucorrect.methods.canek.run import correct_embedding, correct_matrix
from gpucorrect.methods.canek.settings import FLAVORS


def canek(
    adata: AnnData,
    batch_key: str | Sequence[str] = "batch",
    *,
    flavor: Literal["calibrated", "paper"] = "calibrated",
    layer: str | None = None,
    basis: str | None = None,
    mask_var: Any = Default.AUTO,
    normalize: Normalize = "auto",
    reference: Any = None,
    within: str | Sequence[str] | None = None,
    n_pcs: int = 50,
    n_neighbors: int = 30,
    fuzzy: bool = True,
    filter_pairs: bool = False,
    hierarchical: bool = True,
    expression: ExpressionMode = "auto",
    device: str = "auto",
    key_added: str = "canek",
    rng: Any = 0,
    copy: bool = False,
) -> AnnData | None:
    """Remove batch effects with Canek (Loza et al. 2022)."""
    check_choice("flavor", flavor, FLAVORS)
    check_count("n_pcs", n_pcs)
    check_count("n_neighbors", n_neighbors, most=500)
    check_outputs(key_added, expression, layer=layer, basis=basis)
    labels = read_batches(adata, batch_key, reference, within)
    options: dict[str, Any] = {
        "n_pcs": int(n_pcs),
        "n_neighbors": int(n_neighbors),
        "fuzzy": bool(fuzzy),
        "filter_pairs": bool(filter_pairs),
        "hierarchical": bool(hierarchical),
    }
    settings = replace(FLAVORS[flavor], seed=seed_from(rng), **options)
    points = None if basis is None else stored_embedding(adata, basis)
    array = None if basis is not None and expression == "none" else stored_matrix(adata, layer)
    mask = read_gene_mask(adata, mask_var) if basis is None else None
    data = array if points is None else points
    backend = get_backend(device, data)

    with backend.active():
        values = None
        if array is not None or basis is None or expression in ("dense", "lazy"):
            values = read_expression(adata, array, backend, layer=layer, normalize=normalize)
        if points is None:
            assert values is not None
            design = labels.design(values.summary, settings.seed)
            genes = choose_genes(mask, values, design, on_counts=settings.genes_from_counts)
            correction = correct_matrix(values.matrix, genes, design, settings)
        else:
            embedding, summary = open_checked(adata, points, f"obsm[{basis!r}]", backend)
            design = labels.design(summary, settings.seed)
            points = backend.dense(embedding.take(np.arange(adata.n_obs))).copy()
            correction = correct_embedding(backend, points, values and values.matrix, design, settings)

        params = {
            "batch_key": batch_key if isinstance(batch_key, str) else list(batch_key),
            "flavor": flavor,
            "layer": layer,
            "basis": basis,
            "normalize": normalize,
            "within": within if within is None or isinstance(within, str) else list(within),
            **options,
            "expression": expression,
            "rng": settings.seed,
        }
        info = {"method": "canek", **record(backend, params, values), **correction.diagnostics}
        results = Results(correction.embedding, info, correction.weights, correction.vectors)
        return write_results(adata, key_added, results, values, expression, home=device_of(data), copy=copy)
