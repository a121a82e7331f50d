"""Label transfer: the atlas's mixture is fitted to each batch, whose cells are then classified without its shifts.

A batch has its own proportions, a shift, and a further one for each component. The shifts' prior comes from directions
in which the atlas's types do not differ. So a sorted batch is not taken for its neighbour under a batch effect.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.matrix.source import even_spans
from gpucorrect.methods.common.geometry import TINY, Floats, normalized, squared_lengths, weighted_mean
from gpucorrect.methods.common.segments import Segments
from gpucorrect.methods.design import Design
from gpucorrect.methods.mapping.classifier import Classifier
from gpucorrect.methods.mapping.logistic import decide
from gpucorrect.methods.mapping.mixture import Gaussians
from gpucorrect.methods.mapping.tuning import TUNING

FITTED_IN_ALL = 100_000
"""Bounds the time: with many batches each gives fewer cells, down to a tenth."""
PIECE_CELLS = 256


class Verdicts(NamedTuple):
    """On the host, for each cell."""

    labels: Indices
    components: Indices
    distances: Floats
    """Squared, from the centre of its component."""
    log_odds: Floats
    """Columns x cells."""


@dataclass(frozen=True)
class Transfer:
    backend: Backend
    classifier: Classifier
    variates: Dense
    """The query's cells x variates, uncorrected."""
    design: Design

    def fit(self, embedding: Dense, shift_variances: Floats) -> Gaussians:
        """The best of three starts: no shift, equal means, and where the corrected `embedding` has put the cells."""
        backend, xp, batches, most = self.backend, self.backend.xp, self.design.batches, TUNING.fitted_cells
        size = int(np.clip(FITTED_IN_ALL // len(batches), most // 10, most))
        heads = Segments(np.array([min(len(batch.cells), size) for batch in batches]))
        rows = np.concatenate([batch.cells[:size] for batch in batches])
        nearest = backend.neighbors(backend.take(embedding, rows), backend.asarray(self.classifier.places), 1)[0]
        variates, atlas = backend.take(self.variates, rows), Gaussians(*map(backend.asarray, self.classifier.mixture))
        middle = weighted_mean(xp.exp(atlas.priors), atlas.centers)

        def fit_tile(tile: slice) -> Gaussians:
            longest = heads.sizes[tile].max()
            padded, present = (backend.asarray(part[tile, :longest]) for part in (heads.padded_rows, heads.present))
            points, present = xp.take(variates, padded, axis=0), present.astype(np.float32)
            centered = points - weighted_mean(present / present.sum(axis=1, keepdims=True), points) + middle
            placed = (nearest[padded] == xp.arange(atlas.priors.shape[1])).astype(np.float32)
            starts = xp.stack([atlas.chances(xp, points)[0], atlas.chances(xp, centered)[0], placed])
            variances = backend.asarray((TUNING.batch_shift * shift_variances[tile, None]).astype(np.float32))
            fits, scores = self._refined(points, present, starts, atlas, variances)
            best = scores.argmax(axis=0) * len(points) + xp.arange(len(points))
            return Gaussians(*(xp.take(part.reshape(-1, *part.shape[2:]), best, axis=0) for part in fits))

        fits = backend.map(fit_tile, self._tiles(len(heads), 3 * int(heads.sizes.max())))
        return Gaussians(*(xp.concatenate(parts) for parts in zip(*fits, strict=True)))

    def classify(self, fit: Gaussians, columns: list[Indices]) -> Verdicts:
        """`columns` give each of the classifier's labels its code in each column."""
        backend, xp, model, batches = self.backend, self.backend.xp, self.classifier, self.design.batches
        spans = [even_spans(len(batch.rows), PIECE_CELLS) for batch in batches]
        pieces = Segments(np.array([span.stop - span.start for some in spans for span in some]))
        owners = backend.asarray(Segments(np.array([len(some) for some in spans])).owners)
        rows = np.concatenate([batch.rows for batch in batches])
        padded, merged = backend.asarray(rows[pieces.padded_rows]), [backend.asarray(column) for column in columns]
        homes, slopes, intercepts = map(backend.asarray, (model.whole_centers, model.slopes, self._intercepts(fit)))

        def classify_tile(tile: slice) -> Dense:
            own = Gaussians(*(xp.take(part, owners[tile], axis=0) for part in fit))
            points = xp.take(self.variates, padded[tile], axis=0)
            chances = own.chances(xp, points)[0]
            components = chances.argmax(axis=2)
            distances = squared_lengths(xp, points - xp.take_along_axis(own.centers, components[:, :, None], axis=1))
            # A cell between two components takes some of the shift of each, or the mixture would decide for it.
            corrected = points + normalized(chances**TUNING.softness) @ (homes - own.centers)
            labels, odds = decide(xp, corrected @ slopes + intercepts[owners[tile]][:, None], merged)
            return xp.stack([labels.astype(np.float32), components.astype(np.float32), distances, *odds], axis=2)

        parts = backend.map(classify_tile, self._tiles(len(pieces), PIECE_CELLS))
        table = np.empty((parts[0].shape[-1], len(rows)), np.float32)
        table[:, rows] = backend.to_host(xp.concatenate(parts))[pieces.present].T
        return Verdicts(table[0].astype(np.int64), table[1].astype(np.int64), table[2], table[3:])

    def _intercepts(self, fit: Gaussians) -> Floats:
        """Batches x labels, moved towards each batch's own proportions."""
        model = self.classifier
        members = (model.labels[:, None] == np.arange(len(model.intercepts))).astype(np.float32)
        own, usual = (
            np.exp(priors) @ members + TINY for priors in (self.backend.to_host(fit.priors), model.mixture.priors)
        )
        return model.intercepts + TUNING.own_proportions * np.log(own / usual)

    def _tiles(self, n_pieces: int, n_cells: int) -> list[slice]:
        return even_spans(n_pieces, self.backend.tile_values // (n_cells * len(self.classifier.sizes)))

    def _refined(
        self, points: Dense, present: Dense, chances: Dense, atlas: Gaussians, variances: Dense
    ) -> tuple[Gaussians, Dense]:
        """Expectation-maximisation from `chances` of starts x batches x cells x components, and each log posterior.

        `variances` are batches x 1: the prior's, for either shift.
        """
        xp, prior_cells = self.backend.xp, TUNING.proportion_prior * self.backend.xp.exp(atlas.priors)
        # One product gives each component's sums and its count.
        extended = xp.concatenate([points * present[:, :, None], present[:, :, None]], axis=2)
        for _ in range(TUNING.rounds):
            sums = chances.swapaxes(-1, -2) @ extended
            counts = sums[..., -1] + 1e-6
            gaps, precisions = sums[..., :-1] / counts[..., None] - atlas.centers, 1 / (variances + 1 / counts)
            shift = weighted_mean(precisions / (precisions.sum(axis=-1, keepdims=True) + 1 / variances), gaps)
            own, cells = (gaps - shift) * (precisions * variances)[..., None], counts + prior_cells
            fit = Gaussians(atlas.centers + shift + own, xp.log(cells / cells.sum(axis=-1, keepdims=True)))
            chances, likelihoods = fit.chances(xp, points)
        cost = (squared_lengths(xp, shift)[..., 0] + squared_lengths(xp, own).sum(axis=-1)) / (2 * variances[:, 0])
        return fit, (likelihoods * present).sum(axis=-1) - cost
