"""Memory that comes from RMM: with or without a pool, on the device or managed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy as cp
import rmm
from rmm.allocators.cupy import rmm_cupy_allocator

from gpucorrect.resources import available_memory

POOLS = rmm.mr.PoolMemoryResource, rmm.mr.ArenaMemoryResource, rmm.mr.CudaAsyncMemoryResource
CUDA_ERROR_MEMORY_ALLOCATION = 2


def _resources(kinds: Any) -> list[Any]:
    """Of the current GPU's resource and those that it draws on."""
    chain = [rmm.mr.get_current_device_resource()]
    while isinstance(chain[-1], rmm.mr.UpstreamResourceAdaptor):
        chain.append(chain[-1].get_upstream())
    return [resource for resource in chain if isinstance(resource, kinds)]


def free_bytes(least: int) -> int:
    """What a step can count on. Less than `least` is not looked for."""
    free, total = cp.cuda.runtime.memGetInfo()
    if _resources(rmm.mr.ManagedMemoryResource):  # idle pages make way, as far as the host can take them
        free = min(free + available_memory(), total)
    elif _resources(POOLS):
        sizes = [pool.pool_size() for pool in _resources(rmm.mr.PoolMemoryResource)]
        # A pool tells neither how full it is nor how far it may grow. Asking for more than the driver has cannot
        # make it grow, so it is asked for less and less.
        size = min(sizes, default=total - free)
        while size > max(free, least) and not _grants(size):
            size = size * 3 // 4
        free = size if size > max(free, least) else min([free, *sizes])
    limits = _resources(rmm.mr.LimitingResourceAdaptor)
    return min([free, *(limit.get_allocation_limit() - limit.get_allocated_bytes() for limit in limits)])


def has_room(n_bytes: int) -> bool:
    """Managed memory is granted at any size, and fails only once it is used."""
    if _resources(rmm.mr.ManagedMemoryResource) and n_bytes > cp.cuda.runtime.memGetInfo()[0] + available_memory():
        return False
    return _grants(n_bytes)


def _grants(n_bytes: int) -> bool:
    level = rmm.get_logging_level()
    rmm.set_logging_level(rmm.level_enum.off)  # a pool logs each refusal as an error
    try:
        rmm_cupy_allocator(n_bytes)
    except MemoryError:
        return False
    finally:
        rmm.set_logging_level(level)
    return True


@contextmanager
def pooled() -> Iterator[None]:
    """With no pool, every array is a cudaMalloc and a free that waits for the GPU. This thread gets one for a while."""
    if _resources(POOLS):
        yield
        return
    pool = cp.cuda.MemoryPool(_allocate)
    with cp.cuda.using_allocator(lambda n_bytes: pool.malloc(n_bytes)):  # see `memory._rmm`
        try:
            yield
        finally:
            pool.free_all_blocks()


def _allocate(n_bytes: int) -> Any:
    """On this error, and no other, CuPy's pool gives back its idle blocks and tries again."""
    try:
        return rmm_cupy_allocator(n_bytes)
    except MemoryError as error:
        raise cp.cuda.runtime.CUDARuntimeError(CUDA_ERROR_MEMORY_ALLOCATION) from error
