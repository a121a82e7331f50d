"""Per-column medians of many segments of rows."""

import cupy as cp
import numpy as np

from gpucorrect.backends.cuda.arrays import floats, upload
from gpucorrect.backends.cuda.launch import launch
from gpucorrect.backends.cuda.sources import WARP
from gpucorrect.backends.protocol import Dense, Indices

SHORT_SEGMENT = 32


def batched_median(values: Dense, offsets: Indices) -> Dense:
    values, width = floats(values), values.shape[1]
    out = cp.empty((len(offsets) - 1, width), np.float32)
    starts, long_segments = upload(offsets, np.flatnonzero(np.diff(offsets) > SHORT_SEGMENT))
    launch("median_short", out.size, values, width, starts, len(out), SHORT_SEGMENT, out)
    launch("median_long", len(long_segments) * -(-width // WARP), values, width, starts, long_segments, out)
    return out
