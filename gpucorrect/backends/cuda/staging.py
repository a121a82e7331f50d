"""Large transfers, through two page-locked buffers: the GPU copies one while the host copies the other.

Page-locking a whole matrix is slow, and CuPy would keep that memory. Buffers of one size come from its pool.
"""

from typing import Any

import cupy as cp
import cupyx
import numpy as np
from numpy.typing import NDArray

BUFFER_BYTES = 16 << 20


def _pieces(array: Any) -> list[tuple[slice, NDArray[Any]]]:
    """Ranges of a flat device array, each with the buffer whose turn it is."""
    step = BUFFER_BYTES // array.itemsize
    buffers = cupyx.empty_pinned((2, step), array.dtype)
    starts = enumerate(range(0, array.size, step))
    return [(slice(start, start + step), buffers[turn % 2, : array.size - start]) for turn, start in starts]


def _recorded() -> Any:
    event = cp.cuda.Event(disable_timing=True)
    event.record()
    return event


def upload(values: NDArray[Any], out: Any) -> None:
    """`values` are in C order, and are cast to the type of `out` on the way."""
    values, out, events = values.reshape(-1), out.reshape(-1), []  # type: ignore[var-annotated]
    try:
        for part, buffer in _pieces(out):
            if len(events) == 2:
                events.pop(0).synchronize()
            np.copyto(buffer, values[part], casting="unsafe")
            out[part].set(buffer)
            events.append(_recorded())
    finally:
        if events:  # the buffers go back to the pool
            events[-1].synchronize()


def download(values: Any, out: NDArray[Any]) -> None:
    """`out` is in C order, and may have another type."""
    values, out = values.reshape(-1), out.reshape(-1)
    pieces = _pieces(values)

    def start(part: slice, buffer: NDArray[Any]) -> Any:
        values[part].get(out=buffer, blocking=False)
        return _recorded()

    events = [start(*piece) for piece in pieces[:1]]
    try:
        for turn, (part, buffer) in enumerate(pieces):
            events += [start(*piece) for piece in pieces[turn + 1 : turn + 2]]
            events.pop(0).synchronize()
            out[part] = buffer
    finally:
        for event in events:
            event.synchronize()
