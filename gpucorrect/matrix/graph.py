"""Jobs as a Dask graph."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from gpucorrect.backends import get_backend
from gpucorrect.backends.protocol import Backend
from gpucorrect.matrix import source
from gpucorrect.matrix.source import Job, as_block, band_of, block_bytes, is_canonical, is_sparse, rows_of

SHARED_FROM_BYTES = 64 << 10
THIS_PROCESS = uuid4().hex


def job_graph(
    name: str,
    jobs: Iterable[Job],
    backend: Backend,
    bands: list[slice],
    loader: Callable[[slice], partial[Any]],
    arrays: Sequence[Any] = (),
) -> HighLevelGraph:
    """See `Source.graph`. `loader(band)()` gives a band as dense or CSR rows, and may refer to chunks of `arrays`."""
    nodes = _Nodes(name)
    for position, job in enumerate(jobs):
        number = band_of(bands, job.span)
        band, rows = bands[number], (f"read-{name}", number)
        if rows not in nodes.graph:
            nodes.add(rows, loader(band))
        run = partial(_run_job, THIS_PROCESS, backend.device, job.task, TaskRef(rows), band, job.span)
        nodes.add((name, position, 0), run)
    return HighLevelGraph.from_collections(name, nodes.graph, dependencies=arrays)


class _Nodes:
    """Large arguments become nodes of their own, so that each worker gets them once and not with every task.

    Unlike scattered data, they stay with the scheduler, and so outlive a worker.
    """

    def __init__(self, name: str) -> None:
        self.graph: dict[Any, Any] = {}
        self._name = name
        self._shared: dict[int, TaskRef] = {}

    def add(self, key: Any, call: partial[Any]) -> None:
        self.graph[key] = Task(key, call.func, *map(self._argument, call.args), **call.keywords)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, partial):
            return Task(None, partial, value.func, *map(self._argument, value.args), **value.keywords)
        if isinstance(value, list):
            return List(*map(self._argument, value))
        if not (is_sparse(value) or hasattr(value, "nbytes")) or block_bytes(value) < SHARED_FROM_BYTES:
            return value
        if id(value) not in self._shared:
            key = (f"argument-{self._name}", len(self._shared))
            self.graph[key], self._shared[id(value)] = DataNode(key, value), TaskRef(key)
        return self._shared[id(value)]


def _run_job(origin: str, device: str, task: source.Task, rows: Any, band: slice, span: slice) -> Any:
    # A worker of dask-cuda has its own numbering of GPUs.
    backend = get_backend(device if origin == THIS_PROCESS else device.partition(":")[0], rows)
    with backend.active():
        rows = rows_of(rows, band, span)
        return task(backend, as_block(backend, rows, is_canonical(rows)))
