"""Rows of several batches, one batch after another."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Backend, Dense, Indices


@dataclass(frozen=True)
class Runs:
    """Each batch has a run of cells or clusters. Padded to one length, all runs go through a formula at once."""

    sizes: Indices

    @classmethod
    def of(cls, parts: list[Any]) -> "Runs":
        return cls(np.array([len(part) for part in parts]))

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def offsets(self) -> Indices:
        return np.append(0, self.sizes.cumsum())

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.offsets.tolist())]

    @cached_property
    def batch(self) -> Indices:
        """Of each row."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def present(self) -> NDArray[np.bool_]:
        """Batches x the longest run: False for the padding. Indexing by it undoes `padded`."""
        return np.arange(self.sizes.max()) < self.sizes[:, None]

    @cached_property
    def rows(self) -> Indices:
        """Batches x the longest run. The padding repeats a run's last row."""
        return np.minimum(self.offsets[:-1, None] + np.arange(self.sizes.max()), self.offsets[1:, None] - 1)

    def padded(self, values: NDArray[Any]) -> NDArray[Any]:
        """Host rows as batches x the longest run x the rest, with zeros for padding."""
        result = np.zeros(self.present.shape + values.shape[1:], values.dtype)
        result[self.present] = values
        return result

    def stacked(self, backend: Backend, points: Dense) -> Dense:
        """Device rows as batches x the longest run x columns, padded as in `rows`."""
        rows = points if self.present.all() else backend.take(points, self.rows.ravel())
        return rows.reshape(*self.rows.shape, points.shape[1])

    def unstacked(self, backend: Backend, points: Dense) -> Dense:
        rows = points.reshape(self.rows.size, points.shape[2])
        return rows if self.present.all() else backend.take(rows, np.flatnonzero(self.present))

    def joined(self, numbers: list[Indices]) -> Indices:
        """Rows that each batch counts from its own first, counted from the first of all."""
        return np.concatenate([own + first for own, first in zip(numbers, self.offsets[:-1].tolist(), strict=True)])
