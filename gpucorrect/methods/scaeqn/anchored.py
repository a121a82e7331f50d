"""The default flavor, from the matrix to the results. The training itself is in `rounds`."""

import numpy as np
import torch

from gpucorrect.backends.krylov import fix_signs
from gpucorrect.backends.protocol import Backend, Components, Dense, Indices
from gpucorrect.matrix import Matrix, open_matrix
from gpucorrect.methods.design import Design
from gpucorrect.methods.pca import fit_pca, pca_sample, pca_scores
from gpucorrect.methods.quantnorm.groups import Groups
from gpucorrect.methods.scaeqn.network import check_finite
from gpucorrect.methods.scaeqn.rounds import TERMS, train_in_rounds
from gpucorrect.methods.scaeqn.settings import Settings, Trained
from gpucorrect.methods.scaeqn.tensors import to_array, to_tensor

N_COMPONENTS = 50
CLUSTERED_CELLS = 3000
CLOSE_SHARE_RANGE = (0.01, 0.16)


def train_anchored(
    matrix: Matrix, genes: Indices | None, design: Design, settings: Settings, device: torch.device, seed: int
) -> Trained:
    backend, groups, sample = matrix.backend, Groups.of(design), pca_sample(design)
    driving = matrix.with_genes(genes)
    components = fit_pca(driving, sample, max(N_COMPONENTS, settings.n_latent), seed)
    scores = pca_scores(driving, components)
    sampled = backend.to_host(backend.take(scores, sample)).astype(np.float64)
    within = _centered_by_batch(sampled, design.codes()[sample])
    axes = fix_signs(np, np.linalg.eigh(within.T @ within)[1][:, ::-1])  # the first ones hold biology, not batches
    # Where all cells of each batch are alike, the spread between batches is the only scale there is.
    unit = float(max(np.linalg.norm(within), 1e-3 * np.linalg.norm(sampled)) / np.sqrt(len(sample))) or 1.0
    scores = backend.project(scores, backend.asarray((axes / unit).astype(np.float32)))

    latent, history = train_in_rounds(
        to_tensor(backend, backend.take(scores, groups.rows), device),
        torch.as_tensor(_profile_basis(backend, components, axes * unit), device=device),
        groups,
        _close_share(backend, within, seed),
        settings,
        np.random.default_rng(seed),
    )
    check_finite(latent, settings.learning_rate)
    in_place = open_matrix(backend.take(to_array(backend, latent.mul_(unit)), np.argsort(groups.rows)), backend)
    return Trained(
        pca_scores(in_place, fit_pca(in_place, sample, settings.n_latent, seed)),
        dict(zip(TERMS, history.cpu().numpy().T, strict=True)),
    )


def _centered_by_batch(scores: Dense, codes: Indices) -> Dense:
    sums = np.zeros((codes.max() + 1, scores.shape[1]))
    np.add.at(sums, codes, scores)
    return scores - sums[codes] / np.bincount(codes)[codes, None]


def _close_share(backend: Backend, within: Dense, seed: int) -> float:
    """The chance that two cells are of one population. A fixed share would join types where there are many."""
    rows = np.linspace(0, len(within) - 1, min(len(within), CLUSTERED_CELLS)).astype(np.int64)
    neighbors, _ = backend.neighbors(backend.asarray(within[rows].astype(np.float32)), None, min(15, len(rows) - 1))
    shares = np.bincount(backend.louvain(neighbors, 0.5, seed)) / len(rows)
    return float(np.clip(shares @ shares, *CLOSE_SHARE_RANGE))


def _profile_basis(backend: Backend, components: Components, axes: Dense) -> Dense:
    """`[scores, 1] @ basis` has the products of the cells' centred gene profiles, in far fewer columns than genes."""
    to_genes = np.column_stack([backend.to_host(components.loadings) @ axes, backend.to_host(components.mean)])
    return np.linalg.qr(to_genes - to_genes.mean(axis=0)).R.T.astype(np.float32, order="C")
