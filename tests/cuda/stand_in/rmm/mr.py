from types import SimpleNamespace

from cupy.cuda import memory

from rmm import logger

__all__ = [
    *("ArenaMemoryResource", "CudaAsyncMemoryResource", "CudaMemoryResource", "LimitingResourceAdaptor"),
    *("ManagedMemoryResource", "PoolMemoryResource", "UpstreamResourceAdaptor"),
    *("get_current_device_resource", "set_current_device_resource"),
]
REFUSAL = "std::bad_alloc: out_of_memory: RMM failure"


class CudaMemoryResource:
    def allocate(self, nbytes):
        try:
            return memory.cuda_malloc(nbytes)
        except memory.CUDARuntimeError:
            raise MemoryError(REFUSAL) from None


class ManagedMemoryResource:
    def allocate(self, nbytes):
        return memory.cuda_malloc(nbytes, managed=True)


class UpstreamResourceAdaptor:
    def __init__(self, upstream_mr):
        self._upstream, self._account = upstream_mr, SimpleNamespace(used=0)

    def get_upstream(self):
        return self._upstream


class PoolMemoryResource(UpstreamResourceAdaptor):
    """Its free space looks used to the driver. It doubles if it can."""

    def __init__(self, upstream_mr, initial_pool_size, maximum_pool_size=None):
        super().__init__(upstream_mr)
        self._blocks, self._most = [upstream_mr.allocate(initial_pool_size)], maximum_pool_size or float("inf")

    def pool_size(self):
        return sum(block.size for block in self._blocks)

    def allocate(self, nbytes):
        if self._account.used + nbytes > self.pool_size():
            room = min(self._most - self.pool_size(), memory.driver.total - memory.driver.used)
            if nbytes > (self._most - self.pool_size() if self._blocks[0].managed else room):
                logger.error("[FAILURE maximum pool size exceeded]")
                raise MemoryError(REFUSAL)
            self._blocks.append(self._upstream.allocate(max(nbytes, min(self.pool_size(), room))))
        return memory.Pointer(self._account, nbytes, self._blocks[0].managed)


class LimitingResourceAdaptor(UpstreamResourceAdaptor):
    def __init__(self, upstream_mr, allocation_limit):
        super().__init__(upstream_mr)
        self._limit = allocation_limit

    def get_allocation_limit(self):
        return self._limit

    def get_allocated_bytes(self):
        return self._account.used

    def allocate(self, nbytes):
        if self._account.used + nbytes > self._limit:
            raise MemoryError(REFUSAL)
        pointer = memory.Pointer(self._account, nbytes)
        pointer.upstream = self._upstream.allocate(nbytes)
        return pointer


class ArenaMemoryResource:
    """Only named."""


class CudaAsyncMemoryResource:
    """Only named."""


_current = [CudaMemoryResource()]


def get_current_device_resource():
    return _current[0]


def set_current_device_resource(mr):
    _current[0] = mr
