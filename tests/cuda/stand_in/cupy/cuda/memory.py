"""Memory in use: the driver's account, and CuPy's pool on top of it. Both GPUs share one, and nothing fragments."""

import threading
import weakref
from types import SimpleNamespace

__all__ = ["OutOfMemoryError"]

ERROR_MEMORY_ALLOCATION = 2
driver = SimpleNamespace(total=16 << 30, used=0, mallocs=0)


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes).")


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status


class Pointer:
    """Its bytes count as `account.used` for as long as it lives."""

    def __init__(self, account, size, managed=False):
        self.account, self.size, self.managed = account, size, managed
        account.used += size

    def __del__(self):
        self.account.used -= self.size


def cuda_malloc(size, managed=False):
    """Managed memory is never refused."""
    if driver.used + size > driver.total and not managed:
        raise CUDARuntimeError(ERROR_MEMORY_ALLOCATION)
    driver.mallocs += 1
    return Pointer(driver, size, managed)


class MemoryPool:
    def __init__(self, allocator=None):
        self._allocator, self._limit, self._lock = allocator or cuda_malloc, 0, threading.RLock()
        self._account = SimpleNamespace(used=0, blocks=[], total=0)

    def malloc(self, size):
        with self._lock:
            account = self._account
            if size > self.free_bytes() or not account.blocks:
                try:
                    block = self._grown(size)
                except OutOfMemoryError:
                    self.free_all_blocks()
                    block = self._grown(size)
                account.blocks.append(block)
                account.total += size
            return Pointer(account, size, account.blocks[-1].managed)

    def _grown(self, size):
        if self._limit and self.total_bytes() + size > self._limit:
            raise OutOfMemoryError(size, self.total_bytes())
        try:
            return self._allocator(size)
        except CUDARuntimeError:
            raise OutOfMemoryError(size, self.total_bytes()) from None

    def free_bytes(self):
        return self._account.total - self._account.used

    def used_bytes(self):
        return self._account.used

    def total_bytes(self):
        return self._account.total

    def free_all_blocks(self):
        """Blocks that the arrays in use could do without."""
        with self._lock:
            for block in sorted(self._account.blocks, key=lambda block: -block.size):
                if block.size <= self.free_bytes():
                    self._account.blocks.remove(block)
                    self._account.total -= block.size

    def get_limit(self):
        return self._limit

    def set_limit(self, size=None):
        self._limit = size


default_pool = MemoryPool()
allocators = SimpleNamespace(of_process=default_pool.malloc, of_thread=threading.local())
pointers = {}
"""By the `id` of the NumPy array that holds the values."""


def allocate(values):
    if id(values) not in pointers:
        allocator = getattr(allocators.of_thread, "allocator", None) or allocators.of_process
        pointers[id(values)] = allocator(values.nbytes)
        weakref.finalize(values, pointers.pop, id(values))
