"""HDF5 elements that can be sent to another process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py


def open_file(path: str | Path) -> h5py.File:
    """HDF5's chunk cache only slows long reads down, and makes short ones fetch a whole chunk."""
    return h5py.File(path, "r", rdcc_nbytes=0)


class Hdf5Element:
    """A group or dataset that outlives its open file, which anndata closes whenever it writes a backed object."""

    def __init__(self, node: Any) -> None:
        self._node, self._name = node, node.name
        self._path = Path(node.file.filename).absolute()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_node": None}

    @contextmanager
    def open(self) -> Iterator[Any]:
        if self._node is not None and self._node.id.valid:
            yield self._node
        else:
            with open_file(self._path) as file:
                yield file[self._name]
