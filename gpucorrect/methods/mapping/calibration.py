"""From a mixture's odds to the chance of being right. Real cells have heavier tails than a Gaussian."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from gpucorrect.methods.common.geometry import TINY, Floats

USUAL_LINE = np.array([1.5, 0.0])
"""The slope and intercept for an atlas with too few errors to show its own."""


def fit_line(odds: Floats, right: NDArray[np.bool_]) -> Floats:
    """Platt scaling, from the `Verdicts.odds` of cells that were left out."""
    terms = np.column_stack([_margins(odds), np.ones(len(right))])

    def loss(line: Floats) -> tuple[float, Floats]:
        logits, gap = terms @ line, line - USUAL_LINE
        return (np.logaddexp(0, logits) - right * logits).sum() + gap @ gap, (expit(logits) - right) @ terms + 2 * gap

    return minimize(loss, USUAL_LINE, jac=True, bounds=[(0, None), (None, None)]).x


def calibrated(line: Floats, odds: Floats) -> Floats:
    return expit(line[0] * _margins(odds) + line[1])


def _margins(odds: Floats) -> Floats:
    return np.arcsinh(np.log(odds[0] + TINY) - np.log(odds[1] + TINY))
