"""Soft clusters of the latent space: the parts in which a batch may have an effect of its own."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

SAMPLED_CELLS = 5000
MOST_CLUSTERS = 40
FEWEST_CELLS_PER_CLUSTER = 6
REFINEMENTS = 6


class SoftClusters(NamedTuple):
    centers: Tensor
    temperature: Tensor

    def memberships(self, latent: Tensor) -> Tensor:
        """Cells x clusters; each row sums to 1."""
        logits = -_squared_distances(latent, self.centers) / self.temperature
        # Without the floor, far clusters get subnormal shares, which slow a CPU's products a hundredfold.
        return (logits - logits.amax(dim=1, keepdim=True)).clamp_(min=-30).softmax(dim=1)


def fit_clusters(latent: Tensor, softness: float, rng: np.random.Generator) -> SoftClusters:
    """Soft k-means from k-means++ seeds. The temperature is `softness` times the mean squared distance to a centre."""
    n_clusters = int(np.clip(len(latent) // FEWEST_CELLS_PER_CLUSTER, 1, MOST_CLUSTERS))
    # The largest of distance / exponential noise is a draw in proportion to distance, made on the device.
    luck = 1 / rng.exponential(size=(n_clusters, len(latent)))
    seeds, nearest = [], torch.ones_like(latent[:, 0])
    for draw in torch.as_tensor(luck.astype(np.float32), device=latent.device):
        seeds.append(latent.index_select(0, (nearest * draw).argmax()[None]))
        distances = (latent - seeds[-1]).square().sum(dim=1)
        nearest = distances if len(seeds) == 1 else nearest.minimum(distances)

    centers = torch.cat(seeds)
    for _ in range(REFINEMENTS):
        temperature = softness * _squared_distances(latent, centers).amin(dim=1).mean().clamp(min=1e-6)
        shares = SoftClusters(centers, temperature).memberships(latent)
        centers = (shares.T @ latent + 1e-3 * centers) / (shares.sum(dim=0)[:, None] + 1e-3)
    return SoftClusters(centers, temperature)


def _squared_distances(points: Tensor, centers: Tensor) -> Tensor:
    lengths = points.square().sum(dim=1, keepdim=True) + centers.square().sum(dim=1)
    return torch.addmm(lengths, points, centers.T, alpha=-2)
