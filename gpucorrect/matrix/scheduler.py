"""Results of a Dask graph, one by one and in order, from the scheduler that the user chose.

A pass is one computation. Cut into several, it would repeat whatever its chunks share, such as the median that
normalisation needs.
"""

import shutil
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import copy_context
from queue import SimpleQueue
from threading import Event, Semaphore, Thread
from typing import Any
from uuid import uuid4

import dask
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.task_spec import Task, TaskRef
from dask.threaded import get as threaded_get

from gpucorrect.errors import InputError
from gpucorrect.matrix.source import block_bytes
from gpucorrect.resources import available_memory

RESULTS_WAITING = 2
PATIENCE_SETTING, PATIENCE_SECONDS = "gpucorrect.wait-for-workers", 30
LARGE_GRAPHS = {"distributed.admin.large-graph-warning-threshold": "4 GiB"}  # see `graph._Nodes`


class _AbandonedError(Exception):
    """Ends a computation whose results nobody reads any more."""


def cluster_client() -> Any:
    """The `distributed.Client` that computations go to, or None."""
    client = getattr(get_scheduler(), "__self__", None)
    return client if hasattr(client, "scheduler_info") else None


def persisted_if_room(array: Any) -> Any:
    """The array kept on the cluster's workers, if by its tallest chunk it takes under half of their memory and disk."""
    client, heights, key = cluster_client(), array.chunks[0], f"size-{uuid4().hex}"
    if not all(array.shape):
        return array
    row, column = heights.index(max(heights)), array.chunks[1].index(max(array.chunks[1]))
    graph = {**array.dask, key: Task(key, block_bytes, TaskRef((array.name, row, column)))}
    (size,) = _from_cluster(client, graph, [key])
    # Workers on one host share its disk.
    hosts = {worker.rpartition(":")[0]: room for worker, room in client.run(_room, on_error="ignore").items()}
    fits = size * array.size / (heights[row] * array.chunks[1][column]) <= sum(hosts.values()) / 2
    with dask.config.set(LARGE_GRAPHS):
        return client.persist(array, optimize_graph=False) if fits else array


def _room(dask_worker: Any) -> int:
    """A worker spills to its disk only if it has a memory limit."""
    limit = dask_worker.memory_manager.memory_limit
    return limit + shutil.disk_usage(dask_worker.local_directory).free if limit else available_memory()


def results(graph: Any, keys: list[Any]) -> Iterator[Any]:
    client = cluster_client()
    return local_results(graph, keys) if client is None else _from_cluster(client, dict(graph), keys)


def _from_cluster(client: Any, graph: dict[Any, Any], keys: list[Any]) -> Iterator[Any]:
    with dask.config.set(LARGE_GRAPHS):
        futures = deque(client.get(graph, keys, sync=False))
    while futures:  # the cluster forgets a result once its future is dropped
        yield _awaited(client, futures.popleft())


def _awaited(client: Any, future: Any) -> Any:
    """Dask would wait for ever for workers that never come, or that have all gone."""
    seen = time.monotonic()
    while True:
        try:
            return future.result(timeout=1)
        except TimeoutError:
            if future.done():
                return future.result()
        if client.nthreads() or getattr(client.cluster, "plan", None):  # planned workers may be in a queue
            seen = time.monotonic()
        elif time.monotonic() - seen > (patience := float(dask.config.get(PATIENCE_SETTING, PATIENCE_SECONDS))):
            raise InputError(
                f"The Dask scheduler has had no workers for {patience:g} s. Start some, or wait longer with Dask's "
                f"setting {PATIENCE_SETTING}."
            )


def local_results(graph: Any, keys: list[Any]) -> Iterator[Any]:
    """The scheduler runs in a thread, and waits whenever the reader falls behind, so results never pile up."""
    name, graph = f"deliver-{uuid4().hex}", dict(graph)
    for position, key in enumerate(keys):  # a chain, which makes the scheduler work from the first key to the last
        earlier = TaskRef((name, position - 1)) if position else None
        graph[name, position] = Task((name, position), _first, TaskRef(key), earlier)
    ready: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
    room, abandoned = Semaphore(RESULTS_WAITING), Event()

    def deliver(key: Any, result: Any, *_: Any) -> None:
        if isinstance(key, tuple) and key[0] == name:
            room.acquire()
            ready.put((result, None))
        if abandoned.is_set():
            raise _AbandonedError

    get: Callable[..., Any] = (get_scheduler() if cluster_client() is None else None) or threaded_get
    callbacks = [*Callback.active, (None, None, None, deliver, None)]

    def compute() -> None:
        try:
            get(graph, (name, len(keys) - 1), callbacks=callbacks)
        except BaseException as error:
            ready.put((None, error))

    # A daemon, since a traceback can keep an unfinished pass alive until the interpreter exits.
    thread = Thread(target=copy_context().run, args=(compute,), name="gpucorrect-scheduler", daemon=True)
    thread.start()
    try:
        for _ in keys:
            result, error = ready.get()
            if error is not None:
                raise error
            room.release()
            yield result
    finally:
        abandoned.set()
        room.release()
        if not sys.is_finalizing():
            thread.join()


def _first(result: Any, _: Any) -> Any:
    return result
