"""QuantNorm's dissimilarities for any minibatch, with no cells x cells matrix.

The vectorised method is one monotone map for each pair of batches. The maps are fitted on sampled cells and kept as
tables over the square root of the dissimilarity, which is a distance.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.quantnorm.groups import Groups

MOST_GROUPS = 64
SAMPLED_CELLS = 1024
FEWEST_CELLS_PER_GROUP = 16
MOST_CELLS_PER_GROUP = 200
N_QUANTILES = 129
TABLE_POINTS = 128


class SampledQuantNorm:
    """Maps among some of the groups, and minibatches of their cells. Cells are numbered by place in `Groups.rows`.

    `profiles_of(cells)` gives rows whose products are the cells' correlations.
    """

    def __init__(
        self, profiles_of: Callable[[Tensor], Tensor], groups: Groups, rng: np.random.Generator, device: torch.device
    ) -> None:
        chosen, models = _choose_groups(groups, rng)
        self._sizes, self._starts = groups.sizes[chosen], (np.cumsum(groups.sizes) - groups.sizes)[chosen]
        self._profiles_of, self._rng, self._device = profiles_of, rng, device

        knots = self._block_quantiles()
        model = torch.as_tensor(models, device=device)
        wanted = knots[model[:, None], model]
        self.quantiles = wanted.diagonal().mean(dim=1)
        """Evenly spaced quantiles of the corrected distances within a batch."""
        self._step = knots.max().clamp(min=1e-6) / (TABLE_POINTS - 1)
        grid = torch.arange(TABLE_POINTS, device=device) * self._step
        self._tables = _interpolate(grid.repeat(*knots.shape[:2], 1), knots, wanted).flatten()

    def quantile(self, share: float) -> Tensor:
        below, part = divmod(share * (N_QUANTILES - 1), 1)
        return torch.lerp(self.quantiles[int(below)], self.quantiles[int(below) + 1], part)

    def minibatches(self, count: int, size: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Cells, and the square roots of their measured and corrected dissimilarities. All have the same size."""
        ends = np.cumsum(self._sizes)
        size = min(size, int(ends[-1]))
        drawn = np.array([self._rng.choice(ends[-1], size, replace=False) for _ in range(count)], np.int64)
        codes = np.searchsorted(ends, drawn, side="right")
        cells = drawn + (self._starts + self._sizes - ends)[codes]
        for some, their_codes in torch.as_tensor(np.stack([cells, codes], axis=1), device=self._device):
            measured = self._distances(some)
            places = (measured / self._step).clamp_(max=TABLE_POINTS - 1.001)
            below = places.long() + (their_codes[:, None] * len(ends) + their_codes) * TABLE_POINTS
            mapped = torch.lerp(self._tables.take(below), self._tables[1:].take(below), places.frac_())
            yield some, measured.fill_diagonal_(0), mapped.fill_diagonal_(0)

    def _distances(self, cells: Tensor) -> Tensor:
        profiles = self._profiles_of(cells)
        return (1 - profiles @ profiles.T).clamp_(min=0).sqrt_()

    def _block_quantiles(self) -> Tensor:
        """Groups x groups x quantiles, over pairs of different cells."""
        n = len(self._sizes)
        each = int(np.clip(SAMPLED_CELLS // n, FEWEST_CELLS_PER_GROUP, MOST_CELLS_PER_GROUP))
        drawn = [np.resize(self._rng.choice(size, min(size, each), replace=False), each) for size in self._sizes]
        cells = torch.as_tensor((self._starts[:, None] + drawn).ravel(), device=self._device)
        distances = self._distances(cells).masked_fill_(cells[:, None] == cells, -1)
        blocks = distances.view(n, each, n, each).transpose(1, 2).reshape(n, n, -1).sort().values
        last = each * each - 1
        first = (blocks < 0).sum(dim=2, keepdim=True).clamp(max=last)
        shares = torch.linspace(0, 1, N_QUANTILES, dtype=torch.float32, device=self._device)
        return blocks.gather(2, (first + shares * (last - first)).round().long()).clamp(min=0)


def _choose_groups(groups: Groups, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """Groups drawn by size, and for each, the place among them of the group whose distribution it is given."""
    n, models = len(groups.sizes), np.arange(groups.n_levels)
    for level in np.flatnonzero(groups.sizes[models] < FEWEST_CELLS_PER_GROUP):  # too few for a distribution
        models[level] = np.argmax(groups.sizes * (groups.references == level))
    drawn = rng.choice(n, min(n, MOST_GROUPS), replace=False, p=groups.sizes / groups.sizes.sum())
    chosen = np.union1d(drawn, models[groups.references[drawn]])
    return chosen, np.searchsorted(chosen, models[groups.references[chosen]])


def _interpolate(points: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Piecewise linear along the last axis, with a slope of 1 past the ends."""
    above = torch.searchsorted(knots, points).clamp(1, knots.shape[-1] - 1)
    low, high = knots.gather(-1, above - 1), knots.gather(-1, above)
    shares = ((points - low) / (high - low).clamp(min=1e-9)).clamp(0, 1)
    inside = torch.lerp(values.gather(-1, above - 1), values.gather(-1, above), shares)
    return (inside + points - points.clamp(knots[..., :1], knots[..., -1:])).clamp(min=0)
