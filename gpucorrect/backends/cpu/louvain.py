"""Louvain clusters of many small graphs. `kernels/louvain.cu` takes the same steps, and finds the same clusters.

igraph spends several times as long on converting such graphs as this does on clustering them, and holds the GIL.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.cpu.products import sort_by_counting
from gpucorrect.backends.cpu.threads import for_tiles, kernel, step
from gpucorrect.backends.protocol import Indices

MOST_SWEEPS, RESOLUTION_STEPS = 8, 64
ROWS_PER_TASK = 4096


@step()
def _adjacency(neighbors: Any, first: int) -> tuple[Any, Any]:
    """Each edge in both directions, as CSR. Rows count from `first`."""
    starts = np.zeros(len(neighbors) + 2, np.int32)
    for row in range(len(neighbors)):
        for other in neighbors[row]:
            if other >= 0:
                starts[row + 2] += 1
                starts[other - first + 2] += 1
    for row in range(len(neighbors)):
        starts[row + 2] += starts[row + 1]
    ends = np.empty(starts[-1], np.int32)
    for row in range(len(neighbors)):
        for other in neighbors[row]:
            if other >= 0:
                for tail, head in ((row, other - first), (other - first, row)):
                    ends[starts[tail + 1]] = head
                    starts[tail + 1] += 1
    return starts[:-1], ends


@step(_nrt=False)
def _move(members: Any, graph: Any, resolution: float, state: Any) -> bool:
    """Move a block of rows, which share a label, to the cluster that gains most. Whether that is another one."""
    (starts, ends), (labels, block, volume, links, met) = graph, state
    own, degree, n_met = labels[members[0]], 0, 0
    for row in members:
        degree += starts[row + 1] - starts[row]
        for other in ends[starts[row] : starts[row + 1]]:
            if block[other] != block[row]:
                met[n_met] = labels[other]
                n_met += links[labels[other]] == 0
                links[labels[other]] += 1
    volume[own] -= degree
    # Whole numbers, so that every device compares the same gains.
    price, worth = round(resolution * RESOLUTION_STEPS) * degree, RESOLUTION_STEPS * len(ends)
    best, best_gain = own, worth * links[own] - price * volume[own]
    for label in met[:n_met]:
        gain, links[label] = worth * links[label] - price * volume[label], 0
        if gain > best_gain:
            best, best_gain = label, gain
    volume[best] += degree
    for row in members:
        labels[row] = best
    return best != own


@kernel()
def _cluster(neighbors: Any, first: int, resolution: float, labels: Any) -> None:
    """The graph is never coarsened: each level moves the last one's clusters as blocks."""
    n, graph = len(neighbors), _adjacency(neighbors, first)
    block, volume, links, met = (
        np.empty(n, np.int32),
        np.empty(n, np.int32),
        np.zeros(n, np.int32),
        np.empty(n + 1, np.int32),
    )
    for row in range(n):
        labels[row], volume[row] = row, graph[0][row + 1] - graph[0][row]
    merged = True
    while merged:
        merged = False
        for row in range(n):  # assigning a slice takes seconds to compile
            block[row] = labels[row]
        members, starts = sort_by_counting(block, n)
        for _ in range(MOST_SWEEPS):
            moved = False
            for mover in range(n):
                if starts[mover] < starts[mover + 1]:
                    rows = members[starts[mover] : starts[mover + 1]]
                    moved |= _move(rows, graph, resolution, (labels, block, volume, links, met))
            merged |= moved
            if not moved:
                break
    for row in range(n):
        labels[row] += first


def segment_louvain(neighbors: Any, offsets: Indices, resolutions: NDArray[np.float64]) -> Any:
    labels, offsets = np.empty(len(neighbors), np.int32), np.asarray(offsets, np.int64)

    def work(first: int, last: int) -> None:
        for (start, stop), resolution in zip(pairwise(offsets[first : last + 1]), resolutions[first:last], strict=True):
            _cluster(neighbors[start:stop], start, resolution, labels[start:stop])

    for_tiles(work, len(resolutions), max(ROWS_PER_TASK // max(np.diff(offsets).max(), 1), 1))
    return labels
