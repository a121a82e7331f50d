"""Ranks along rows, for any device. Equal values share their mean rank, so the order of cells plays no part."""

from typing import Any

import numpy as np

from gpucorrect.backends.protocol import Dense

VALUES_PER_SORT = 1 << 20
"""Ranking needs a dozen temporary arrays, so long inputs are ranked some rows at a time."""


class Runs:
    """The runs of equal values in the sorted rows of `keys`, laid end to end."""

    def __init__(self, xp: Any, keys: Dense) -> None:
        self._xp, self._shape = xp, keys.shape
        self._order = (xp.argsort(keys, axis=1) + xp.arange(0, keys.size, keys.shape[1])[:, None]).ravel()
        ordered = keys.take(self._order)
        begins = xp.empty(keys.size + 1, bool)
        begins[1:-1] = ordered[1:] != ordered[:-1]
        begins[:: keys.shape[1]] = True
        bounds = xp.flatnonzero(begins)
        self._run_of = xp.cumsum(begins[:-1]) - 1
        self.first = bounds[:-1]
        self.middle = (self.first + bounds[1:] - 1) / 2

    def spread(self, values: Dense) -> Dense:
        """One value for each run, put in the places of its keys."""
        out = self._xp.empty(len(self._order), values.dtype)
        out[self._order] = values[self._run_of]
        return out.reshape(self._shape)


def row_ranks(xp: Any, values: Dense) -> Dense:
    """From 0, as float32."""
    runs = Runs(xp, values)
    return runs.spread((runs.middle % values.shape[1]).astype(np.float32))
