"""Mixtures of Gaussians of unit variance, on NumPy or CuPy arrays. Leading axes are broadcast."""

from typing import Any, NamedTuple

from gpucorrect.backends.clouds import LOWEST_EXPONENT
from gpucorrect.backends.protocol import Dense
from gpucorrect.methods.common.geometry import squared_lengths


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
