"""A Dask array, with any chunks, whose passes run on the user's scheduler."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import List, Task, TaskRef

from gpucorrect.backends.protocol import Backend
from gpucorrect.matrix.graph import job_graph
from gpucorrect.matrix.scheduler import cluster_client, results
from gpucorrect.matrix.source import Job, Merge, Source, between, by_rows, split, streamed_rows
from gpucorrect.matrix.spill import SpilledMatrix
from gpucorrect.matrix.streamed import StreamedSource
from gpucorrect.matrix.tiles import join_tiles

FEWEST_BANDS = 32
"""Small chunks are joined, but never into so few bands that workers would idle."""
MERGED_AT_ONCE = 8


def open_chunked(array: Any, backend: Backend) -> Source:
    """Chunks of whole columns would each be needed for every row, so they are cut into rows once, up front."""
    n_rows, rows_per_span = array.shape[0], streamed_rows(backend, array.shape[1])
    client, tallest = cluster_client(), max(array.chunks[0])
    if array.numblocks[1] > 1 and client is None and tallest > rows_per_span:
        return StreamedSource(SpilledMatrix(array, rows_per_span), backend, keep=False)
    if array.numblocks[1] > 1 and client is not None and (tallest > rows_per_span or tallest == n_rows):
        spans = split(between(np.cumsum((0, *array.chunks[0]))), min(rows_per_span, -(-n_rows // FEWEST_BANDS)))
        array = array.map_blocks(by_rows, meta=by_rows(array._meta))
        array = client.persist(array.rechunk({0: tuple(span.stop - span.start for span in spans)}, method="tasks"))
    return ChunkedSource(array, backend)


class ChunkedSource:
    in_process = in_memory = False

    def __init__(self, array: Any, backend: Backend) -> None:
        self.shape = array.shape
        self._array, self._backend = array, backend
        self._edges = np.cumsum((0, *array.chunks[0]))
        rows_per_span = streamed_rows(backend, array.shape[1])
        self._bands = _joined(self._edges, min(rows_per_span, array.shape[0] // FEWEST_BANDS))
        self.spans = split(self._bands, rows_per_span)

    def run(self, jobs: Iterable[Job], merge: Merge | None = None) -> Iterator[Any]:
        name, jobs = f"gpucorrect-{uuid4().hex}", list(jobs)
        if not jobs:
            return iter(())
        graph, keys = dict(self.graph(name, jobs)), [(name, position, 0) for position in range(len(jobs))]
        if merge is not None and cluster_client() is not None:
            groups = [keys[first : first + MERGED_AT_ONCE] for first in range(0, len(keys), MERGED_AT_ONCE)]
            keys = [(f"merge-{name}", position, 0) for position in range(len(groups))]
            for key, group in zip(keys, groups, strict=True):
                graph[key] = Task(key, merge, List(*map(TaskRef, group)))
        return results(graph, keys)

    def graph(self, name: str, jobs: Iterable[Job]) -> Any:
        return job_graph(name, jobs, self._backend, self._bands, self._loader, [self._array])

    def _loader(self, band: slice) -> partial[Any]:
        first, last = np.searchsorted(self._edges, [band.start, band.stop]).tolist()
        heights, widths = self._array.chunks
        columns = [column for column, width in enumerate(widths) if width]
        rows = [row for row in range(first, last) if heights[row]]
        return partial(join_tiles, [[TaskRef((self._array.name, row, column)) for column in columns] for row in rows])


def _joined(edges: Any, most_rows: int) -> list[slice]:
    """Runs of whole chunks, of at most `most_rows` unless one chunk is taller."""
    edges, kept = np.unique(edges), [0]
    for chunk in between(edges):
        if chunk.stop - kept[-1] > most_rows and chunk.start > kept[-1]:
            kept.append(chunk.start)
    return between([*kept, edges[-1]])
