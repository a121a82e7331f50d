"""HDF5 elements that can be sent to another process, and gzip read on all cores."""

import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from gpucorrect.resources import usable_cores

DEFLATE, SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE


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


def filters(dataset: h5py.Dataset) -> list[int]:
    plan = dataset.id.get_create_plist()
    return [plan.get_filter(position)[0] for position in range(plan.get_nfilters())]


def read_range(vector: h5py.Dataset, start: int, stop: int) -> NDArray[Any]:
    """`vector[start:stop]`. HDF5 would inflate its chunks on one core, under a lock."""
    steps = filters(vector)
    if steps not in ([DEFLATE], [SHUFFLE, DEFLATE]) or stop <= start:
        return vector[start:stop]
    (length,), item = vector.chunks, vector.dtype.itemsize
    first = start // length * length
    out = np.empty((-(-(stop - first) // length), length), vector.dtype)

    def inflate(position: int) -> None:
        offset, target = first + position * length, out[position]
        try:
            skipped_filters, packed = vector.id.read_direct_chunk((offset,))
        except RuntimeError:  # a chunk that was never written holds the fill value
            skipped_filters = True
        if skipped_filters:
            values = vector[offset : offset + length]
            target[: len(values)] = values
            return
        unpacked = np.frombuffer(zlib.decompress(packed, bufsize=target.nbytes), np.uint8)
        by_value = unpacked.reshape(item, length).T if SHUFFLE in steps else unpacked.reshape(length, item)
        target.view(np.uint8).reshape(length, item)[:] = by_value

    with ThreadPoolExecutor(usable_cores(), "gpucorrect-inflate") as threads:
        list(threads.map(inflate, range(len(out))))
    return out.reshape(-1)[start - first : stop - first]
