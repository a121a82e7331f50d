"""Two GPUs, with counters that tests can read through `state`."""

import threading
import time
from contextlib import contextmanager
from functools import wraps
from types import SimpleNamespace

from cupy.cuda import memory
from cupy.cuda.memory import MemoryPool, allocators, driver
from cupy.cuda.pinned import Event

__all__ = ["Device", "Event", "MemoryPool", "get_allocator", "set_allocator", "using_allocator"]

N_GPUS = 2


class _State:
    launches = operations = waits = uploads = bytes_to_host = 0
    """Own kernels, CuPy's operations, blocking reads and transfers."""
    pageable_bytes = 0
    """Moved either way with no page-locked buffer."""
    seconds = 0.0
    """Spent in the stand-in, on what a GPU would do."""
    _busy = False
    _thread = threading.local()

    @property
    def device(self):
        return self.selected[-1]

    @property
    def selected(self):
        return self._thread.__dict__.setdefault("selected", [0])


state = _State()


def device_work(function):
    """Its time is not the host's."""

    @wraps(function)
    def timed(*args, **kwargs):
        if state._busy:
            return function(*args, **kwargs)
        state._busy, start = True, time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            state._busy, state.seconds = False, state.seconds + time.perf_counter() - start

    return timed


class Device:
    def __init__(self, device=None):
        self.id = state.device if device is None else device

    def __enter__(self):
        if not 0 <= self.id < N_GPUS:
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        state.selected.append(self.id)
        return self

    def __exit__(self, *args):
        state.selected.pop()

    def synchronize(self):
        state.waits += 1


def get_allocator():
    return getattr(allocators.of_thread, "allocator", None) or allocators.of_process


def set_allocator(allocator=None):
    if getattr(allocators.of_thread, "allocator", None):
        raise ValueError("Can't change the global allocator inside `using_allocator` context manager")
    allocators.of_process = allocator or memory.cuda_malloc


@contextmanager
def using_allocator(allocator=None):
    earlier, allocators.of_thread.allocator = getattr(allocators.of_thread, "allocator", None), allocator
    try:
        yield
    finally:
        allocators.of_thread.allocator = earlier


runtime = SimpleNamespace(
    getDeviceCount=lambda: N_GPUS,
    getDevice=lambda: state.device,
    getDeviceProperties=lambda device: {"name": b"Stand-in", "totalGlobalMem": driver.total, "major": 9, "minor": 0},
    memGetInfo=lambda: (max(driver.total - driver.used, 0), driver.total),
    CUDARuntimeError=memory.CUDARuntimeError,
    driverGetVersion=lambda: 13000,
    runtimeGetVersion=lambda: 13000,
)
