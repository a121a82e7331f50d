"""The cells that a query is paired with: all that are merged, or a sketch of them."""

import numpy as np

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.canek.sketch import sketch
from gpucorrect.methods.canek.spaces import Space


class GrowingReference:
    def __init__(self, space: Space, size: int | None) -> None:
        """It keeps about `size` cells, or all."""
        self._space, self._size = space, size
        self.n_cells = 0
        self.all_rows: Indices = np.empty(0, np.int64)
        self._keys = np.empty(0)

    def add(self, rows: Indices, batches: Runs, places: Indices) -> None:
        """Offer `places` of some batches' `rows`."""
        batch = batches.batch[places]
        self.n_cells += batches.sizes[np.unique(batch)].sum()
        # A batch's rows are in random order, so the lowest keys are a fair sample of all batches.
        keys = np.concatenate([self._keys, (places - batches.offsets[batch] + 0.5) / batches.sizes[batch]])
        order = np.argsort(keys, kind="stable")
        self.all_rows, self._keys = np.concatenate([self.all_rows, rows[places]])[order], keys[order]
        kept = self._sketch(self._size)
        self.all_rows, self._keys = self.all_rows[kept], self._keys[kept]

    def rows(self, size: int) -> Indices:
        return self.all_rows[self._sketch(size)]

    def _sketch(self, size: int | None) -> Indices | slice:
        if self._size is None or size is None or len(self.all_rows) <= size:
            return slice(None)
        return sketch(self._space.backend, self._space.embed([self.all_rows])[0], size)
