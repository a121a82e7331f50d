"""A stand-in for CuPy, so that the CUDA backend runs with no GPU. Its kernels run on the emulator.

It is stricter than CuPy. It offers only what offered.txt lists, never mixes host and device arrays or arrays of two
GPUs, fills empty arrays with rubbish, and refuses what CuPy computes with float atomics.
"""

import os
from functools import cache
from types import SimpleNamespace

import numpy as np
from emulator import Emulator

from cupy import cuda
from cupy._array import OFFERED, function, ndarray, unwrap, wrap
from cupy.cuda import device_work, state

__all__ = [
    *("RawKernel", "array", "asarray", "asnumpy", "empty", "empty_like", "from_dlpack", "get_default_memory_pool"),
    *("bool_", "float32", "float64", "inf", "int32", "int64", "ndarray", "uint32"),
]
__version__ = "14.3.0+stand.in"

globals().update({name: function(name) for name in OFFERED if "." not in name})
linalg = SimpleNamespace(**{name[7:]: function(name) for name in OFFERED if name.startswith("linalg.")})
bool_, float32, float64, inf = np.bool_, np.float32, np.float64, np.inf
int32, int64, uint32 = np.int32, np.int64, np.uint32


@device_work
def empty(shape, dtype=float, order="C"):
    array = np.empty(shape, dtype, order)
    moved = wrap(array)
    array.ravel("K").view(np.uint8).fill(0xFF if array.dtype.kind == "f" else 0x7B)
    return moved


def empty_like(prototype, dtype=None):
    return empty(unwrap(prototype).shape, dtype or prototype.dtype)


@device_work
def asarray(a, dtype=None, order="K"):
    if not isinstance(a, ndarray):
        state.uploads += 1
        return wrap(np.array(a, dtype, order=order))
    if a.device.id != state.device:
        return wrap(np.array(a._values, dtype, order=order))
    return a.astype(dtype or a.dtype, order=order, copy=False)


def array(obj, dtype=None):
    return ndarray.copy(asarray(obj, dtype), order="K")


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def from_dlpack(array):
    return wrap(np.from_dlpack(array))


def get_default_memory_pool():
    return cuda.memory.default_pool


class RawKernel:
    def __init__(self, code, name):
        self.code, self.name = code, name

    @device_work
    def __call__(self, grid, block, args):
        if {type(grid), type(block), type(args)} != {tuple}:
            raise TypeError("grid, block and args must be tuples")
        state.launches += 1
        arguments = [unwrap(a) if isinstance(a, ndarray | np.ndarray) else np.array(a)[()] for a in args]
        _emulator().launch(self.code, self.name, *grid, *block, arguments)


@cache
def _emulator():
    from backends.tools import shipped_kernels

    return Emulator(shipped_kernels(), os.environ["GPUCORRECT_STAND_IN"])
