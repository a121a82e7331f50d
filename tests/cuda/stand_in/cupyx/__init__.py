import numpy as np
from cupy.cuda.pinned import PinnedArray

__all__ = ["empty_pinned"]


def empty_pinned(shape, dtype=float):
    return np.empty(shape, dtype).view(PinnedArray)
