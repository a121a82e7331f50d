"""Sums by group of cells that are taken where the rows are, and then travel."""

from typing import NamedTuple

import numpy as np

from gpucorrect.backends import device_of, get_backend
from gpucorrect.backends.protocol import Dense, Indices
from gpucorrect.matrix.source import between


class PartialSums(NamedTuple):
    """A span often holds few of the groups, and the sums of all could outweigh its rows."""

    groups: Indices
    """Those present, ascending."""
    values: Dense
    """Kinds of sum x those groups x genes, on any device."""

    def add_to(self, total: Dense) -> None:
        """Run by run of consecutive groups, since adding through an index array copies twice."""
        values, groups = get_backend(device_of(total)).asarray(self.values), self.groups
        for run in between([0, *(np.flatnonzero(np.diff(groups) > 1) + 1), len(groups)]) if len(groups) else []:
            total[:, int(groups[run.start]) : int(groups[run.stop - 1]) + 1] += values[:, run]


def merged(parts: list[PartialSums]) -> PartialSums:
    groups, first = np.unique(np.concatenate([part.groups for part in parts])), parts[0].values
    with (backend := get_backend(device_of(first))).active():
        total = backend.xp.zeros((len(first), len(groups), first.shape[2]), first.dtype)
        for part in parts:
            PartialSums(np.searchsorted(groups, part.groups), part.values).add_to(total)
    return PartialSums(groups, total)
