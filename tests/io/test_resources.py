import os
import tempfile

import pytest

from gpucorrect import resources

GIB = 1 << 30
LAYOUTS = {
    "version 2": {
        "own": "0::/jobs/this\n",
        "jobs/cpu.max": "50000 100000\n",
        "jobs/this/cpu.max": "max 100000\n",
        "jobs/memory.max": "max\n",
        "jobs/this/memory.max": f"{GIB}\n",
        "jobs/this/memory.stat": f"anon {GIB // 4}\nfile {GIB // 2}\nshmem 0\n",
    },
    "version 1": {
        "own": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n",
        "cpu/cpu.cfs_quota_us": "100000\n",
        "cpu/cpu.cfs_period_us": "100000\n",
        "memory/memory.limit_in_bytes": f"{GIB}\n",
        "memory/memory.stat": f"cache {GIB // 2}\ntotal_rss {GIB // 4}\n",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_container_limits(layout, tmp_path, monkeypatch):
    for name, text in LAYOUTS[layout].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")
    assert resources.usable_cores.__wrapped__() == 1
    assert resources.memory_limit.__wrapped__() == GIB
    assert resources.available_memory() == 3 * GIB // 4
    with pytest.raises(resources.ResourceError, match=r"needs about 1.0 GiB of memory, and 768.0 MiB is free"):
        resources.require_memory(GIB, "This", "")


@pytest.mark.parametrize("open_to_others", [False, True])
def test_caches_move_to_a_private_folder(open_to_others, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": "nowhere"})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    usual = tmp_path / f"gpucorrect-cache-{os.getuid()}"
    if open_to_others:
        usual.mkdir()
        usual.chmod(0o777)
    assert resources.prepare_caches()
    assert (os.environ["XDG_CACHE_HOME"] == str(usual)) != open_to_others
    assert os.environ["CUPY_CACHE_DIR"].startswith(os.environ["XDG_CACHE_HOME"])
