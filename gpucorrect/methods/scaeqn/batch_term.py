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
WEAKEST_SIGNAL = 0.3
ROBUST_STEPS = 4
TRUSTED_DEPARTURE = 0.5
TRUSTED_SHARE_OF_SHIFT = 0.7


def batch_shifts(scores: Tensor, memberships: Tensor, groups: Groups) -> Tensor:
    """What lays each batch on its reference. A pinned reference does not move; otherwise the level's mean does not."""
    sizes = groups.sizes.tolist()
    parts = list(zip(memberships.split(sizes), scores.split(sizes), strict=True))
    overlaps = torch.stack([_product(shares, shares) for shares, _ in parts])
    sums = torch.stack([_product(*part) for part in parts])
    levels, cells = torch.as_tensor(groups.references, device=scores.device), overlaps.sum(dim=2)
    means, effects, degrees = _regress(overlaps, sums, levels, groups.n_levels)

    # James-Stein, against the sum of squares that a batch with no effect would show. Rare clusters are often noisier.
    fits = zip(parts, (means + effects).float(), strict=True)
    squares = torch.cat([torch.addmm(own, shares, fit, alpha=-1).square_().sum(dim=1) for (shares, own), fit in fits])
    noise = (squares @ memberships) / (cells - degrees).sum(dim=0).clamp(min=1)
    portions = cells / _level_sums(cells, levels, groups.n_levels)
    effects -= _level_sums(portions[..., None] * effects, levels, groups.n_levels)
    by_chance = (noise * degrees * (1 - portions)).sum(dim=1)
    explained = (effects * (overlaps @ effects)).sum(dim=(1, 2)).clamp(min=1e-12)
    effects *= _kept_share(1 - by_chance / explained)[:, None, None]

    shifts = _distrust_outliers(effects[levels] - effects, 1 / (1 / cells + 1 / cells[levels]))
    mean_shifts = (shifts * cells[..., None]).sum(dim=1) / cells.sum(dim=1, keepdim=True)
    shifts -= (torch.as_tensor(groups.centering(), device=scores.device).double() @ mean_shifts)[levels, None]
    return torch.cat([shares @ shift for (shares, _), shift in zip(parts, shifts.float(), strict=True)])


def _kept_share(signal: Tensor) -> Tensor:
    """How much of an estimate to keep, given the share of its sum of squares that is not noise.

    A weak one is dropped whole: batches with no effect then keep their cells' neighbours.
    """
    return signal.clip(0, 1) * (2 * signal / WEAKEST_SIGNAL - 2).clip(0, 1)


def _product(left: Tensor, right: Tensor) -> Tensor:
    chunks = zip(left.split(ROWS_PER_CHUNK), right.split(ROWS_PER_CHUNK), strict=True)
    return torch.stack([a.T @ b for a, b in chunks]).sum(dim=0, dtype=torch.float64)


def _level_sums(values: Tensor, levels: Tensor, n_levels: int) -> Tensor:
    """For each batch, the sum over the batches of its level. A product, as a GPU's scattered sums vary by run."""
    in_level = torch.arange(n_levels, device=levels.device)[:, None] == levels
    return torch.tensordot(in_level.double(), values, dims=1)[levels]


def _regress(overlaps: Tensor, sums: Tensor, levels: Tensor, n_levels: int) -> tuple[Tensor, Tensor, Tensor]:
    """Ridge regression. Means and effects are batches x clusters x dimensions; degrees of freedom lack the last."""
    identity = torch.eye(overlaps.shape[1], dtype=torch.float64, device=overlaps.device)
    # inv_ex, unlike inv, does not wait for the GPU to report on singular input.
    penalty = torch.linalg.inv_ex(LOCAL_VARIANCE * identity + SHARED_VARIANCE).inverse
    solver = torch.linalg.inv_ex(overlaps + penalty).inverse
    hat, alone = solver @ overlaps, solver @ sums
    pooled = torch.linalg.inv_ex(_level_sums(penalty @ hat, levels, n_levels) + 1e-4 * identity).inverse
    means = pooled @ _level_sums(penalty @ alone, levels, n_levels)
    return means, alone - hat @ means, (hat * hat.mT).sum(dim=2)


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
