"""The default flavor, from the matrix to the results. The training itself is in `rounds`."""

import numpy as np
import torch

from gpucorrect.backends.protocol import Backend, Components, Dense, Indices
from gpucorrect.matrix import Matrix, open_matrix
from gpucorrect.methods.design import Design
from gpucorrect.methods.pca import fit_pca, pca_sample, pca_scores
from gpucorrect.methods.quantnorm.groups import Groups
from gpucorrect.methods.scaeqn.genes import cell_weights, gene_vectors
from gpucorrect.methods.scaeqn.network import check_finite
from gpucorrect.methods.scaeqn.rounds import TERMS, train_in_rounds
from gpucorrect.methods.scaeqn.settings import Settings, Trained
from gpucorrect.methods.scaeqn.tensors import to_array, to_tensor

N_COMPONENTS = 50


def train_anchored(
    matrix: Matrix, genes: Indices | None, design: Design, settings: Settings, device: torch.device, seed: int
) -> Trained:
    backend, groups, sample = matrix.backend, Groups.of(design), pca_sample(design)
    driving = matrix.with_genes(genes)
    components = fit_pca(driving, sample, max(N_COMPONENTS, settings.n_latent), seed)
    scores = pca_scores(driving, components)
    axes, unit = _within_batch_axes(backend, scores, sample, design.codes()[sample])
    scores = backend.project(scores, backend.asarray((axes / unit).astype(np.float32)))

    latent, shifts, history = train_in_rounds(
        to_tensor(backend, backend.take(scores, groups.rows), device),
        torch.as_tensor(_profile_basis(backend, components, axes * unit), device=device),
        groups,
        settings,
        np.random.default_rng(seed),
    )
    check_finite(latent, settings.learning_rate)
    in_place = open_matrix(backend.take(to_array(backend, latent.mul_(unit)), np.argsort(groups.rows)), backend)
    return Trained(
        pca_scores(in_place, fit_pca(in_place, sample, settings.n_latent, seed)),
        dict(zip(TERMS, history.cpu().numpy().T, strict=True)),
        cell_weights(backend, to_array(backend, shifts), groups),
        gene_vectors(matrix, scores, sample, groups),
    )


def _within_batch_axes(backend: Backend, scores: Dense, sample: Indices, codes: Indices) -> tuple[Dense, float]:
    """Axes by falling variance within batches, so that the first ones hold biology, and the root of its total."""
    sampled = backend.to_host(backend.take(scores, sample)).astype(np.float64)
    sums = np.zeros((codes.max() + 1, sampled.shape[1]))
    np.add.at(sums, codes, sampled)
    within = sampled - sums[codes] / np.bincount(codes)[codes, None]
    variances, axes = np.linalg.eigh(within.T @ within / len(sample))
    axes = axes[:, ::-1]
    # Where all cells of each batch are alike, the spread between batches is the only scale there is.
    spread = max(variances.sum(), 1e-6 * np.square(sampled).sum() / len(sample))
    return axes * np.where(axes.max(axis=0) < -axes.min(axis=0), -1, 1), float(np.sqrt(spread)) or 1.0


def _profile_basis(backend: Backend, components: Components, axes: Dense) -> Dense:
    """`[scores, 1] @ basis` has the products of the cells' centred gene profiles, in far fewer columns than genes."""
    to_genes = np.column_stack([backend.to_host(components.loadings) @ axes, backend.to_host(components.mean)])
    return np.linalg.qr(to_genes - to_genes.mean(axis=0), mode="r").T.astype(np.float32, order="C")
