"""The decoder's batch term, solved exactly, so that each of hundreds of batches is fitted on all its cells.

A cell's scores are modelled as `memberships @ (means[level] + effects[batch])`. Scores are in units of the cells'
root-mean-square distance from their batch's mean.
"""

import torch
from torch import Tensor

from gpucorrect.methods.quantnorm.groups import Groups
from gpucorrect.methods.scaeqn.tensors import ROWS_PER_CHUNK

# Prior variances, relative to the noise, of a batch's effect on all clusters alike and on each cluster alone.
SHARED_VARIANCE = 10.0
LOCAL_VARIANCE = 1.0
ROBUST_STEPS = 4
TRUSTED_DEPARTURE = 0.5
TRUSTED_SHARE_OF_SHIFT = 0.7


def batch_shifts(scores: Tensor, memberships: Tensor, groups: Groups) -> Tensor:
    """What lays each batch on its reference. A pinned reference does not move; otherwise the level's mean does not."""
    sizes = groups.sizes.tolist()
    parts = list(zip(memberships.split(sizes), scores.split(sizes), strict=True))
    overlaps = torch.stack([_product(shares, shares) for shares, _ in parts])
    sums = torch.stack([_product(*part) for part in parts])
    references = torch.as_tensor(groups.references, device=scores.device)
    sum_of_squares = scores.norm(dim=1).double().square().sum()

    effects = _effects(overlaps, sums, sum_of_squares, references, groups.n_levels)
    cells = overlaps.sum(dim=2)
    shifts = _distrust_outliers(effects[references] - effects, 1 / (1 / cells + 1 / cells[references])).float()
    mean_shifts = (shifts * (cells / cells.sum(dim=1, keepdim=True)).float()[..., None]).sum(dim=1)
    shifts -= (torch.as_tensor(groups.centering(), device=scores.device) @ mean_shifts)[references, None]
    return torch.cat([shares @ shift for (shares, _), shift in zip(parts, shifts, strict=True)])


def _product(left: Tensor, right: Tensor) -> Tensor:
    chunks = zip(left.split(ROWS_PER_CHUNK), right.split(ROWS_PER_CHUNK), strict=True)
    return torch.stack([a.T @ b for a, b in chunks]).sum(dim=0, dtype=torch.float64)


def _effects(overlaps: Tensor, sums: Tensor, sum_of_squares: Tensor, levels: Tensor, n_levels: int) -> Tensor:
    """Batches x clusters x dimensions, by ridge regression, shrunk to nothing where noise explains them."""
    identity = torch.eye(overlaps.shape[1], dtype=torch.float64, device=overlaps.device)
    in_level = (torch.arange(n_levels, device=levels.device)[:, None] == levels).double()

    def level_sums(values: Tensor) -> Tensor:
        return torch.tensordot(in_level, values, dims=1)[levels]

    # inv_ex, unlike inv, does not wait for the GPU to report on singular input.
    penalty = torch.linalg.inv_ex(LOCAL_VARIANCE * identity + SHARED_VARIANCE).inverse
    solver = torch.linalg.inv_ex(overlaps + penalty).inverse
    hat = solver @ overlaps
    pooled = torch.linalg.inv_ex(level_sums(penalty @ hat) + 1e-4 * identity).inverse
    means = pooled @ level_sums(penalty @ solver @ sums)
    effects = solver @ sums - hat @ means

    # James-Stein, against the sum of squares that a batch with no effect would show.
    fitted, cells, degrees = means + effects, overlaps.sum(dim=(1, 2)), (hat * hat.mT).sum(dim=(1, 2))
    residual = sum_of_squares + (fitted * (overlaps @ fitted - 2 * sums)).sum()
    noise = residual.clamp(min=0) / (cells.sum() - degrees.sum()).clamp(min=1)
    by_chance = noise * degrees * (1 - cells / level_sums(cells))
    explained = (effects * (overlaps @ effects)).sum(dim=(1, 2))
    return effects * (1 - by_chance / explained.clamp(min=1e-12)).clamp(0, 1)[:, None, None]


def _distrust_outliers(shifts: Tensor, evidence: Tensor) -> Tensor:
    """A cluster whose shift is far from its batch's usual one probably joins two cell types: it gets the usual one."""
    weights = evidence = evidence[..., None]
    for _ in range(ROBUST_STEPS):  # Huber's mean: a median would jump between two large lineages
        usual = (weights * shifts).sum(dim=1, keepdim=True) / weights.sum(dim=1, keepdim=True)
        # A strong batch effect also differs more between cell types.
        trusted = (TRUSTED_SHARE_OF_SHIFT * usual.norm(dim=2, keepdim=True)).clamp(min=TRUSTED_DEPARTURE)
        departures = (shifts - usual).norm(dim=2, keepdim=True) / trusted
        weights = evidence / departures.clamp(min=1)
    return torch.lerp(usual, shifts, (3 - 2 * departures).clamp(0, 1))
