"""Mixtures of Gaussians of unit variance, on NumPy or CuPy arrays. Leading axes are broadcast."""

from typing import Any, NamedTuple

import numpy as np

from gpucorrect.backends.clouds import LOWEST_EXPONENT
from gpucorrect.backends.protocol import Dense, Indices
from gpucorrect.methods.common.geometry import Floats, squared_lengths


class Gaussians(NamedTuple):
    centers: Dense
    """Mixtures x components x variates."""
    priors: Dense
    """Mixtures x components: logarithms of the proportions."""

    def chances(self, xp: Any, points: Dense) -> tuple[Dense, Dense]:
        """Mixtures x cells x components, and each cell's log likelihood, less a term that is its own."""
        # With components first, the sums run over whole rows, which is several times as fast.
        logits = self.centers @ points.swapaxes(-1, -2)
        logits += (self.priors - squared_lengths(xp, self.centers) / 2)[..., None]
        logits -= (top := logits.max(axis=-2, keepdims=True))
        chances = xp.exp(xp.maximum(logits, LOWEST_EXPONENT, out=logits), out=logits)
        chances /= (totals := chances.sum(axis=-2, keepdims=True))
        return chances.swapaxes(-1, -2), (xp.log(totals) + top)[..., 0, :]

    def judge(self, xp: Any, points: Dense, tables: list[Dense]) -> Dense:
        """Mixtures x cells x the columns of `Verdicts.from_table`.

        `tables` are from `label_table`. The first picks the label, and the others are the columns to judge.
        """
        chances = self.chances(xp, points)[0]
        of_labels = chances @ tables[0]
        winners = xp.where(of_labels < of_labels.max(axis=2, keepdims=True), -1, chances).argmax(axis=2)
        distances = squared_lengths(xp, points - xp.take_along_axis(self.centers, winners[:, :, None], axis=1))
        masks = [xp.take(table, winners, axis=0) for table in tables[1:]]
        # Both are summed, as float32 could not hold the difference of one from 1.
        sums = [xp.einsum("mck,mck->mc", chances, part) for mask in masks for part in (mask, 1 - mask)]
        return xp.stack([winners.astype(np.float32), distances, *sums], axis=2)


class Verdicts(NamedTuple):
    """On the host, for each cell."""

    components: Indices
    """The likeliest of the likeliest label."""
    distances: Floats
    """Squared, from its centre."""
    odds: Floats
    """Columns x 2 x cells: the chance of that component's label, and of all the others."""

    @classmethod
    def from_table(cls, table: Floats) -> "Verdicts":
        return cls(table[:, 0].astype(np.int64), table[:, 1], table[:, 2:].T.reshape(-1, 2, len(table)))


def label_table(labels: Indices) -> Floats:
    """Components x components: one where they have the same label."""
    return (labels[:, None] == labels).astype(np.float32)
