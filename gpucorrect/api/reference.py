"""`gpucorrect.Reference`."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from gpucorrect.api.batches import one_batch, read_batches, read_column
from gpucorrect.api.canek import report_doubts
from gpucorrect.api.corrected import corrected_matrix, stored_model
from gpucorrect.api.expression import Normalize, read_embedding, read_expression, stored_matrix
from gpucorrect.api.gene_choice import read_kept_genes
from gpucorrect.api.gene_model import fit_genes
from gpucorrect.api.options import input_params, listed, seed_from
from gpucorrect.api.query_scale import atlas_scale, on_atlas_scale
from gpucorrect.api.reference_file import Contents, read_reference, write_reference
from gpucorrect.api.slots import ExpressionMode, Results, check_outputs, record, write_results
from gpucorrect.api.stored import stored_info
from gpucorrect.backends import get_backend
from gpucorrect.backends.protocol import Indices
from gpucorrect.errors import InputError
from gpucorrect.methods.canek.settings import FLAVORS
from gpucorrect.methods.mapping.frozen import freeze
from gpucorrect.methods.mapping.labels import choose_voters, transfer_labels
from gpucorrect.methods.mapping.placing import place
from gpucorrect.progress import logger

FEWEST_MATCHED_SHARE = 0.5


class Reference:
    """An integrated atlas, frozen, that new batches can be put into without its matrix.

    Make one with `from_adata` or `load`.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    def __repr__(self) -> str:
        genes, frozen, labels, _ = self._contents
        return f"Reference({len(genes):,} genes, {frozen.points.shape[1]} dimensions, {len(labels):,} labels)"

    @classmethod
    def from_adata(cls, adata: AnnData, *, key: str = "canek", label_key: str | None = None) -> Self:
        """Freeze an atlas that `gpucorrect.canek` has corrected. The matrix may be on disk, and is read once.

        Parameters
        ----------
        adata
            The atlas, or any subset of its cells.
        key
            The `key_added` of its correction.
        label_key
            A column of `obs` with cell types, which `map` then transfers. Cells may lack a label.
        """
        expression, model = corrected_matrix(adata, key), stored_model(adata, key)
        pca = _stored_pca(adata, key)
        genes = _gene_names(adata)
        pca_genes = _positions(pca["genes"], genes, "The atlas")
        if (pca_genes < 0).any():
            lost = np.asarray(pca["genes"])[pca_genes < 0]
            raise InputError(f"{len(lost):,} genes behind X_{key} have since been removed or renamed: {listed(lost)}.")
        codes, names = (
            (None, []) if label_key is None else read_column(adata, label_key, "label_key", allow_missing=True)
        )
        if codes is not None and (codes >= 0).sum() < 2:
            raise InputError(f"obs[{label_key!r}] labels {(codes >= 0).sum()} cells; label transfer needs 2 or more.")
        backend = expression.matrix.backend
        with backend.active():
            embedding = read_embedding(adata, f"X_{key}", backend)[0]
            order = np.random.default_rng(0).permutation(adata.n_obs)
            axes = pca_genes, np.array(pca["mean"]), np.array(pca["loadings"])
            frozen = freeze(expression, embedding, order, axes, *atlas_scale(model), model.has_counts)
            voters = None if codes is None else choose_voters(backend, embedding, order, codes)
        return cls(Contents(genes, frozen, np.array(names, str), voters))

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, which has a format version and holds no pickle. It appears whole or not at all."""
        write_reference(path, self._contents)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a file that `save` wrote."""
        return cls(read_reference(path))

    def map(
        self,
        query: AnnData,
        batch_key: str | Sequence[str] | None = "batch",
        *,
        layer: str | None = None,
        normalize: Normalize = "auto",
        keep_genes: Any = None,
        expression: ExpressionMode = "auto",
        device: str = "auto",
        key_added: str = "canek",
        rng: Any = 0,
        copy: bool = False,
    ) -> AnnData | None:
        """Correct each batch of `query` towards the atlas.

        Genes are matched by name. At least half of those behind the atlas's embedding must be present, and genes that
        the atlas lacks are left as they are.

        Parameters
        ----------
        query
            New cells, as counts or log values. Unless `normalize=False`, they are put on the atlas's scale.
        batch_key
            The column or columns of `obs` that name the batches. None makes all cells one batch.
        layer, normalize, keep_genes, expression, device, key_added, rng, copy
            As for `gpucorrect.canek`.

        Returns
        -------
        The slots of `gpucorrect.canek`, with `obsm["X_canek"]` in the atlas's coordinates, and:

        `var["canek_corrected"]`
            Whether the atlas has the gene, and the query measured it.
        `obs["canek_label"]`, `obs["canek_confidence"]`
            If the reference has labels: the transferred label, and a confidence from 0 to 1.
        """
        _, frozen, label_names, voters = self._contents
        check_outputs(query, key_added, expression, layer=layer)
        labels = one_batch(query, "query") if batch_key is None else read_batches(query, batch_key, allow_single=True)
        array = stored_matrix(query, layer)
        kept, columns = read_kept_genes(query, keep_genes), self._columns_of(query)
        settings, backend = replace(FLAVORS["calibrated"], seed=seed_from(rng)), get_backend(device, array)
        with backend.active():
            values = read_expression(query, array, backend, layer=layer, normalize=normalize, batches=labels)
            values, measured = on_atlas_scale(values, columns, frozen, normalize)
            if padded := int((measured != columns).sum()):
                logger.info("%d genes are zero throughout the query, and are taken as not measured.", padded)
                self._check_matched(columns := measured, query, "measured in")
            # Cells are sampled by their content in the atlas's order of genes, so the query's order does not matter.
            present = columns[frozen.pca_genes]
            embedded = values.matrix.with_genes(present[present >= 0])
            design = labels.design(embedded.row_summary(), settings.seed, embedded.shape[1])
            found, novelty = place(values.matrix, columns, frozen, design, settings)
            transferred: dict[str, Any] = {"label": None, "confidence": None}
            if voters is not None:
                trust = found.diagnostics["clusters"]["trust"].to_numpy()
                codes, sure = transfer_labels(
                    backend, found.embedding, voters, backend.to_host(found.weights), trust, novelty
                )
                transferred = {"label": pd.Categorical.from_codes(codes, label_names.tolist()), "confidence": sure}
            params = {**input_params(batch_key, layer, normalize, None), "expression": expression, "rng": settings.seed}
            info = {"method": "canek", "mapped": True, **record(backend, params, values), **found.diagnostics}
            report_doubts(found.diagnostics["merges"], key_added)
            # A type that the atlas lacks lands on a known one, and must not be given that one's genes.
            apart = backend.grouped_sums(found.weights, backend.asarray(novelty[:, None].astype(np.float32)))
            places, shared = backend.xp.concatenate([found.embedding, apart], axis=1), np.flatnonzero(columns >= 0)
            atlas = frozen.atlas(shared, 1)
            model = fit_genes(values, places, design, kept, settings.seed, atlas=atlas, columns=columns[shared])
            results = Results(found.embedding, info, found.weights, model)
            written = write_results(query, key_added, results, values, expression, copy=copy)
        target = query if written is None else written
        target.var[f"{key_added}_corrected"] = np.isin(np.arange(target.n_vars), columns)
        for name, column in transferred.items():
            if column is not None:
                target.obs[f"{key_added}_{name}"] = column
            elif f"{key_added}_{name}" in target.obs:
                del target.obs[f"{key_added}_{name}"]
        return written

    def _columns_of(self, query: AnnData) -> Indices:
        genes, pca_genes = self._contents.genes, self._contents.frozen.pca_genes
        theirs = _gene_names(query)
        _positions(genes[pca_genes], theirs, "The query")
        # Elsewhere a repeated name, on either side, only means that the gene is not matched.
        single = np.flatnonzero(~pd.Index(theirs).duplicated(keep=False))
        columns = np.append(single, -1)[pd.Index(theirs[single]).get_indexer(pd.Index(genes))]
        columns[pd.Index(genes).duplicated(keep=False)] = -1
        self._check_matched(columns, query, "in")
        if unknown := len(theirs) - int((columns >= 0).sum()):
            logger.warning(
                "%d of the query's %d genes are not in the reference and stay uncorrected.", unknown, len(theirs)
            )
        return columns

    def _check_matched(self, columns: Indices, query: AnnData, how: str) -> None:
        genes, pca_genes = self._contents.genes, self._contents.frozen.pca_genes
        matched = int((columns[pca_genes] >= 0).sum())
        if matched < FEWEST_MATCHED_SHARE * len(pca_genes):
            raise InputError(
                f"Only {matched:,} of the {len(pca_genes):,} genes behind the reference's embedding are {how} the "
                f"query, and at least half must be. The reference names genes like {listed(genes[pca_genes[:3]])}, "
                f"and the query like {listed(query.var_names[:3])}."
            )


def _stored_pca(adata: AnnData, key: str) -> Any:
    info = stored_info(adata, key)
    if "pca" not in info:
        raise InputError(
            f"uns[{key!r}] has no PCA to place new cells with. A reference needs a result of gpucorrect.canek that was "
            "made from expression, not with basis=."
        )
    return info["pca"]


def _gene_names(adata: AnnData) -> Any:
    return np.array(adata.var_names.tolist(), str)


def _positions(wanted: Any, names: Any, owner: str) -> Indices:
    """Where each wanted gene is, or -1."""
    index, wanted = pd.Index(names), pd.Index(np.array(list(wanted), str))
    if len(repeated := index[index.duplicated()].intersection(wanted)):
        raise InputError(
            f"{owner} has more than one gene named {listed(repeated)}, and genes are matched by name. "
            "Call var_names_make_unique() before correcting."
        )
    return index.get_indexer_for(wanted)
