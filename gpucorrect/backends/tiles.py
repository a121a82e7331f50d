"""Cutting segments of queries into tiles, for every backend's search."""

import numpy as np

from gpucorrect.backends.protocol import Indices


def query_tiles(offsets: Indices, reference_offsets: Indices, height: int) -> Indices:
    """Tiles x 4, int32: where up to `height` queries of one segment start and end, and where its references do."""
    n_tiles = -(-np.diff(offsets) // height)
    segment = np.repeat(np.arange(len(n_tiles)), n_tiles)
    starts = offsets[segment] + height * (np.arange(len(segment)) - (n_tiles.cumsum() - n_tiles)[segment])
    ends = np.minimum(starts + height, offsets[segment + 1])
    return np.column_stack([starts, ends, reference_offsets[segment], reference_offsets[segment + 1]]).astype(np.int32)
