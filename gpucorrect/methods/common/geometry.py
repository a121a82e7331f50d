"""Small formulas on the last axes of NumPy or CuPy arrays. Leading axes are broadcast."""

from typing import Any

from numpy.typing import NDArray

from gpucorrect.backends.protocol import Dense

Floats = NDArray[Any]

TINY = 1e-20


def ramp(values: Dense, start: float, end: float) -> Dense:
    """0 at `start`, 1 at `end`, and level beyond them."""
    return ((values - start) / (end - start)).clip(0, 1)


def squared_lengths(xp: Any, vectors: Dense) -> Dense:
    return xp.einsum("...d,...d->...", vectors, vectors)


def normalized(weights: Dense) -> Dense:
    return weights / (weights.sum(axis=-1, keepdims=True) + TINY)


def weighted_mean(shares: Dense, vectors: Dense) -> Dense:
    """1 x dimensions, from `shares` of vectors x dimensions."""
    return shares[..., None, :] @ vectors


def times(matrices: Dense, vectors: Dense) -> Dense:
    return (matrices @ vectors[..., None])[..., 0]
