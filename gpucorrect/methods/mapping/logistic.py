"""Multinomial logistic regression of labels on the variates. It sets the borders that a mixture only sketches."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from gpucorrect.backends.clouds import LOWEST_EXPONENT
from gpucorrect.backends.protocol import Dense, Indices, Labels
from gpucorrect.methods.common.geometry import TINY, Floats, normalized
from gpucorrect.methods.mapping.tuning import TUNING

MOST_STEPS, FOLDS = 100, 3
FREE_INTERCEPT = 0.01
"""Its share of the penalty."""


class Logistic(NamedTuple):
    slopes: Floats
    """Variates x labels."""
    intercepts: Floats


def fit_logistic(variates: Floats, codes: Indices, n_labels: int) -> Logistic:
    mean = variates.mean(axis=0)
    # The optimiser works on standardised terms, and the penalty stays that of the variates.
    scales = np.append(np.sqrt(variates.var(axis=0) + 1), 1)[:, None]
    terms = (np.column_stack([variates - mean, np.ones(len(codes))]) / scales.T).astype(np.float32)
    penalties, cells = TUNING.border_ridge / scales**2, np.arange(len(codes))
    penalties[-1] *= FREE_INTERCEPT

    def loss(flat: Floats) -> tuple[float, Floats]:
        coefficients = flat.reshape(-1, n_labels)
        chances = softmax(np, terms @ coefficients.astype(np.float32))
        value = (penalties * coefficients**2).sum() / 2 - np.log(chances[cells, codes]).sum(dtype=np.float64)
        chances[cells, codes] -= 1
        return value, (terms.T @ chances + penalties * coefficients).ravel()

    start = np.zeros(len(scales) * n_labels)
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": MOST_STEPS}).x
    found = found.reshape(-1, n_labels) / scales
    return Logistic(found[:-1].astype(np.float32), (found[-1] - mean @ found[:-1]).astype(np.float32))


def cross_fitted_logits(variates: Floats, codes: Indices, n_labels: int) -> Floats:
    """Cells x labels, each from a fit that has not seen the cell. Every fold has its share of each label."""
    folds, logits = np.argsort(np.argsort(codes, kind="stable")) % FOLDS, np.empty((len(codes), n_labels), np.float32)
    for fold in np.unique(folds):
        slopes, intercepts = fit_logistic(variates[folds != fold], codes[folds != fold], n_labels)
        logits[folds == fold] = variates[folds == fold] @ slopes + intercepts
    return logits


def softmax(xp: Any, logits: Dense) -> Dense:
    return normalized(xp.exp(xp.maximum(logits - logits.max(axis=-1, keepdims=True), LOWEST_EXPONENT)))


def decide(xp: Any, logits: Dense, columns: list[Labels]) -> tuple[Labels, list[Dense]]:
    """The likeliest label, and for each of the `columns` that merge labels, the log odds of the one it falls in."""
    chances, winners = softmax(xp, logits), logits.argmax(axis=-1)
    odds = []
    for merged in columns:
        same = merged[winners][..., None] == merged
        # Both are summed, as float32 could not hold the difference of one from 1.
        own, others = (xp.log((chances * part).sum(axis=-1) + TINY) for part in (same, ~same))
        odds.append(own - others)
    return winners, odds
