"""Label transfer, with a confidence that is low for cell types that the atlas lacks."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.common.geometry import TINY, Floats, ramp
from gpucorrect.methods.mapping.frozen import SKETCH_CELLS, Array

VOTERS = 15
FEWEST_PER_LABEL = 100
# Both are in units of the voters' own spacing, from familiar to strange.
REMOTENESS = 1.2, 1.6
"""A cell's distance from its voters."""
NOVELTY_IF_TRUSTED, NOVELTY_IF_DISTRUSTED = (0.6, 1.2), (0.2, 0.6)
"""How far its cluster stands out along directions that the atlas does not have."""


@dataclass(frozen=True)
class Voters:
    """Labelled atlas cells, on the host."""

    points: Array
    codes: Indices
    spacing: Array
    """Mean distance to the nearest other voters."""


def choose_voters(backend: Backend, embedding: Dense, order: Indices, codes: Indices) -> Voters:
    """A fair sample of the labelled cells, topped up for rare labels. `order` is a random order of all cells."""
    order = order[codes[order] >= 0]
    by_label = np.argsort(codes[order], kind="stable")
    sizes = np.bincount(codes[order])
    chosen = np.arange(len(order)) < SKETCH_CELLS
    chosen[by_label[np.arange(len(order)) - np.repeat(sizes.cumsum() - sizes, sizes) < FEWEST_PER_LABEL]] = True
    points = backend.take(embedding, order[chosen])
    spacing = backend.neighbors(points, None, min(VOTERS, len(points) - 1))[1].mean(axis=1)
    return Voters(backend.to_host(points), codes[order[chosen]], backend.to_host(spacing))


def transfer_labels(
    backend: Backend, embedding: Dense, voters: Voters, weights: sp.csr_matrix, trust: Floats, novelty: Floats
) -> tuple[Indices, Floats]:
    """Each cell's label and a confidence from 0 to 1.

    That is the label's share of the votes, less for a cell that lies far from its voters or in a novel cluster.
    `trust` and `novelty` are those of the clusters in `weights`.
    """
    found = backend.neighbors(embedding, backend.asarray(voters.points), min(VOTERS, len(voters.points)))
    nearest, distances = (backend.to_host(array) for array in found)
    ballots = voters.codes[nearest]
    # Nearer voters count for more, so that a label with few cells can win.
    strength = 1 / np.arange(2, ballots.shape[1] + 2)
    votes = np.stack([(ballots == ballots[:, [i]]) @ strength for i in range(ballots.shape[1])], axis=1)
    labels = np.take_along_axis(ballots, votes.argmax(axis=1)[:, None], axis=1)[:, 0]

    spacing = voters.spacing[nearest].mean(axis=1) + TINY
    remoteness, novelty, trust = distances.mean(axis=1) / spacing, weights @ novelty / spacing, weights @ trust
    familiar = ramp(remoteness, *REMOTENESS[::-1]) * (
        trust * ramp(novelty, *NOVELTY_IF_TRUSTED[::-1]) + (1 - trust) * ramp(novelty, *NOVELTY_IF_DISTRUSTED[::-1])
    )
    return labels, np.minimum(votes.max(axis=1) / strength.sum() * familiar, 1).astype(np.float32)
