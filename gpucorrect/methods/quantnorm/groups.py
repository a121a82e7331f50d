"""Cells in an order that makes each batch one range, and so each pair of batches one block."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.design import Design, interleaved


@dataclass(frozen=True)
class Groups:
    """A group is a batch, except that the reference batches of a level form one. The references come first."""

    rows: Indices
    """The cells, group by group. Any head of a group is a fair sample of it."""
    sizes: Indices
    references: Indices
    """The group that each group is corrected towards; also the number of its level."""
    names: list[list[str]]
    """The batches in each group."""
    pinned: NDArray[np.bool_]
    """For each level, whether its reference was asked for or is all there is."""

    @classmethod
    def of(cls, design: Design) -> "Groups":
        levels = design.levels()
        members = [design.references(level) for level in levels]
        references = list(range(len(levels)))
        for number, level in enumerate(levels):
            others = [[code] for code in level if code not in members[number]]
            members += others
            references += [number] * len(others)
        rows = [interleaved([design.batches[code].rows for code in codes]) for codes in members]
        names = [[design.batches[code].name for code in codes] for codes in members]
        pinned = [len(level) == 1 or any(design.batches[code].named_reference for code in level) for level in levels]
        sizes = np.array([len(some) for some in rows])
        return cls(np.concatenate(rows), sizes, np.array(references), names, np.array(pinned))

    @property
    def n_levels(self) -> int:
        return int(self.references.max()) + 1

    @property
    def n_fixed(self) -> int:
        """The number of cells in the references."""
        return int(self.sizes[: self.n_levels].sum())

    def spans(self) -> list[slice]:
        """Each group's range in `rows`."""
        return [slice(*ends) for ends in pairwise([0, *np.cumsum(self.sizes).tolist()])]

    def codes(self) -> Indices:
        """The group of each entry of `rows`."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def reference_names(self, *, only_pinned: bool = False) -> list[str]:
        levels = np.flatnonzero(self.pinned | (not only_pinned))
        return list(dict.fromkeys(name for level in levels for name in self.names[level]))

    def centering(self) -> NDArray[np.float32]:
        """Levels x groups: weights of the mean over a level's cells, or zeros if its reference is pinned."""
        cells = (np.arange(self.n_levels)[:, None] == self.references) * self.sizes
        return (cells / cells.sum(axis=1, keepdims=True) * ~self.pinned[:, None]).astype(np.float32)

    def sample(self, size: int) -> "Groups":
        """About `size` cells, each group in proportion."""
        sizes = np.ceil(self.sizes * min(size / len(self.rows), 1)).astype(np.int64)
        heads = [self.rows[span][:count] for span, count in zip(self.spans(), sizes, strict=True)]
        return replace(self, rows=np.concatenate(heads), sizes=sizes)
