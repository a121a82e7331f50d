"""Mutual nearest neighbours from any backend's neighbour search."""

from collections.abc import Callable
from typing import Any

from gpucorrect.backends.protocol import Dense


def pairs_from_neighbors(
    xp: Any,
    neighbors: Callable[[Dense, Dense, int], tuple[Any, Dense]],
    queries: Dense,
    references: Dense,
    k_references: int,
    k_queries: int,
) -> Any:
    """Pairs x 2 on the device. Only references that some query chose are searched in return."""
    forward = neighbors(queries, references, k_references)[0].ravel()
    chosen, place = xp.unique(forward, return_inverse=True)
    backward = neighbors(references[chosen], queries, k_queries)[0]
    query = xp.arange(len(forward), dtype=xp.int32) // k_references
    mutual = (backward[place] == query[:, None]).any(axis=1)
    return xp.stack([query[mutual], forward[mutual]], axis=1)
