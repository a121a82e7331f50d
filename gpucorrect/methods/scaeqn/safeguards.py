"""What training must not undo: the populations that the first pass, Canek's, found in only some of the batches."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpucorrect.backends.protocol import Backend, Dense
from gpucorrect.methods.canek.correction import Populations
from gpucorrect.methods.canek.joint.tuning import Tuning
from gpucorrect.methods.common.geometry import ramp
from gpucorrect.methods.common.groups import group_means
from gpucorrect.methods.design import Design
from gpucorrect.methods.quantnorm.groups import Groups
from gpucorrect.methods.scaeqn.tensors import to_tensor

UNSHARED_RAMP, WELL_SHARED = (0.7, 0.3), 0.8
"""Shares of its partners in which a cluster was found."""
GAP_RAMP = 0.15, 0.35
"""Squared radii from the nearest cluster that is well shared. A nearer one just had no pair where Louvain cut."""
COMPARABLE_SHARE = 0.5
"""QuantNorm assumes equal mixes. It is followed in full where this share of a batch's cells is shared."""
HELD_SHARE = 0.5
"""Of a distance. The attraction draws the cells of each population closer still."""
HALF_SURE_CELLS = 10
FEW_PAIRS = 10
"""Fewer held pairs than this in a minibatch count for less."""
HOLD_REACH = 4.0
"""The squared distance, in radii, within which a population is held from its neighbours."""


class Safeguards(NamedTuple):
    """Cells are in the order of `Groups.rows`."""

    clusters: Tensor
    """Of each cell."""
    levels: Tensor
    """Of each cell. A group of batches with no type in common with the others counts as one."""
    comparable: Tensor
    """For each cell, how far QuantNorm's maps hold for its batch, from 0 to 1."""
    places: Tensor
    """Clusters x dimensions, in radii."""
    shared: Tensor
    """Of each cluster, from 0 to 1."""

    def trust(self, cells: Tensor) -> Tensor:
        """Cells x cells: how far to take QuantNorm's distance for the measured one."""
        return torch.minimum(self.comparable[cells, None], self.comparable[cells])

    def closing(self, cells: Tensor, before: Tensor, after: Tensor) -> Tensor:
        """The mean squared loss of distance between a population and those near it, if one is unshared.

        So it is for populations of different levels. A population is the mean of the cells of nearby clusters.
        """
        clusters, levels = self.clusters[cells], self.levels[cells]
        squares = _distances(self.places[clusters]).square()
        shared, same_level = self.shared[clusters], levels[:, None] == levels
        members = (squares / -Tuning.bandwidth).clamp(min=-30).exp() * same_level
        members /= members.sum(dim=1, keepdim=True)
        weights = (1 - shared.minimum(shared[:, None]) * same_level) * (squares / -HOLD_REACH).clamp(min=-30).exp()
        lost = (HELD_SHARE * _distances(members @ before) - _distances(members @ after)).relu()
        return (weights * lost.square()).sum() / (weights.sum() + FEW_PAIRS)


def _distances(points: Tensor) -> Tensor:
    lengths = points.square().sum(dim=1)
    return torch.addmm(lengths[:, None] + lengths, points, points.T, alpha=-2).clamp(min=1e-6).sqrt()


def find_safeguards(
    backend: Backend, embedding: Dense, found: Populations, design: Design, groups: Groups, device: torch.device
) -> Safeguards:
    """`embedding` is the corrected one."""
    places, sizes = group_means(backend, backend.take(embedding, found.rows), found.labels, found.batches.n_rows + 1)
    places /= found.radius
    in_partners, sizes = np.append(backend.to_host(found.shared)[found.batches.present], 1), backend.to_host(sizes)
    unshared = ramp(in_partners, *UNSHARED_RAMP)
    if len(common := np.flatnonzero(in_partners[:-1] > WELL_SHARED)):
        nearest, gaps = (backend.to_host(a)[:, 0] for a in backend.neighbors(places, backend.take(places, common), 1))
        unshared *= ramp(gaps**2 - 1 / np.maximum(sizes, 1) - 1 / sizes[common[nearest]], *GAP_RAMP)
    clusters, codes = np.full(design.n_cells, found.batches.n_rows), design.codes()  # the last is for empty droplets
    clusters[found.rows] = backend.to_host(found.labels)
    comparable = ramp(1 - np.bincount(codes, unshared[clusters]) / np.bincount(codes), 0, COMPARABLE_SHARE)
    # A cluster of a few cells often finds no pair by chance.
    shared = (1 - unshared * sizes / (sizes + HALF_SURE_CELLS)).astype(np.float32)
    of_cells = clusters, found.groups[codes], comparable.astype(np.float32)[codes]
    tensors = [torch.as_tensor(values[groups.rows], device=device) for values in of_cells]
    tensors += to_tensor(backend, places, device), torch.as_tensor(shared, device=device)
    return Safeguards(*tensors)
