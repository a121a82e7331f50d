"""Rows of several batches, one batch after another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Indices


@dataclass(frozen=True)
class Segments:
    """Each batch has a segment of cells or clusters. Padded to one length, all go through a formula at once."""

    sizes: Indices

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def offsets(self) -> Indices:
        return np.append(0, self.sizes.cumsum())

    @property
    def n_rows(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def owners(self) -> Indices:
        """Each row's segment."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.sizes)

    @cached_property
    def present(self) -> NDArray[np.bool_]:
        """Segments x the longest: False for the padding."""
        return np.arange(self.sizes.max()) < self.sizes[:, None]

    @cached_property
    def padded_rows(self) -> Indices:
        """Segments x the longest. The padding repeats a segment's last row."""
        return np.minimum(self.offsets[:-1, None] + np.arange(self.sizes.max()), self.offsets[1:, None] - 1)

    def rows_from(self, starts: Indices) -> Indices:
        """Consecutive rows from each of `starts`, as many as the segment has."""
        return (np.arange(self.n_rows) + (starts - self.offsets[:-1])[self.owners]).astype(np.int32)
