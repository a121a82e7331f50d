"""From a model's odds to the chance of being right. Long odds count for less, as some labels are simply wrong."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from gpucorrect.methods.common.geometry import Floats

USUAL_LINE = np.array([1.5, 0.0])
"""The slope and intercept for an atlas with too few errors to show its own."""


def fit_line(log_odds: Floats, right: NDArray[np.bool_]) -> Floats:
    """Platt scaling, from cells that were left out."""
    terms = np.column_stack([np.arcsinh(log_odds), np.ones(len(right))])

    def loss(line: Floats) -> tuple[float, Floats]:
        logits, gap = terms @ line, line - USUAL_LINE
        return (np.logaddexp(0, logits) - right * logits).sum() + gap @ gap, (expit(logits) - right) @ terms + 2 * gap

    return minimize(loss, USUAL_LINE, jac=True, bounds=[(0, None), (None, None)]).x


def calibrated(line: Floats, log_odds: Floats) -> Floats:
    return expit(line[0] * np.arcsinh(log_odds) + line[1])
