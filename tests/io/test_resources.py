from dataclasses import replace
from types import SimpleNamespace

import proclimits
import psutil
import pytest
from numba.core.caching import CacheImpl

from gpucorrect import resources
from gpucorrect.backends.cpu.threads import kernel

GIB = 1 << 30


@pytest.fixture
def limit(monkeypatch):
    def limit(**limits):
        monkeypatch.setattr(resources, "_limits", lambda: replace(proclimits.describe(), **limits))
        monkeypatch.setattr(resources, "memory_limit", resources.memory_limit.__wrapped__)

    return limit


def test_container_limits(limit, monkeypatch):
    limit(cpu_limit=0.5, raw_memory_limit=GIB, memory_budget=None)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=GIB // 4))
    assert resources.usable_cores.__wrapped__() == 1
    assert resources.memory_limit() == GIB
    assert resources.available_memory() == 3 * GIB // 4
    with pytest.raises(resources.ResourceError, match=r"needs about 1.0 GiB of memory, and 768.0 MiB is free"):
        resources.require_memory(GIB, "This", "")


@pytest.mark.parametrize("no_limit", [None, 2**63 - 4096])
def test_outside_a_container(no_limit, limit):
    limit(cpu_limit=None, raw_memory_limit=no_limit)
    assert 1 <= resources.usable_cores.__wrapped__() <= psutil.cpu_count()
    assert 0 < resources.available_memory() < resources.memory_limit() == psutil.virtual_memory().total


def test_kernels_run_with_nowhere_to_cache(monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    double = kernel()(lambda x: 2 * x)
    assert (double(3), double.stats.cache_path) == (6, None)
