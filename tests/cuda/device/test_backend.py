"""What the CUDA backend promises beyond the protocol."""

import pickle

import cupy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from backends.samples import filled, in_form
from backends.tools import ON_STAND_IN
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from gpucorrect.backends import get_backend
from gpucorrect.backends.cuda import arrays, backend, memory, neighbors, pca
from gpucorrect.cli import main
from gpucorrect.errors import DeviceError

POINTS = np.random.default_rng(0).standard_normal((150, 6), np.float32)


@pytest.fixture
def little_memory(gpu):
    """Room for 64 MiB more."""
    pool = cp.get_default_memory_pool()
    pool.free_all_blocks()
    limit = pool.get_limit()
    pool.set_limit(size=pool.used_bytes() + (64 << 20))
    with cp.cuda.using_allocator(pool.malloc):  # importing cuML has put RMM in its place
        yield
    pool.set_limit(size=limit)


def test_a_gpu_that_does_not_exist():
    with pytest.raises(DeviceError, match="'cuda:99' does not exist"):
        get_backend("cuda:99")


def test_backend_survives_pickling(gpu_provider):
    copy = pickle.loads(pickle.dumps(gpu_provider))
    assert (copy.device, copy.providers) == (gpu_provider.device, gpu_provider.providers)
    assert_array_equal(copy.to_host(copy.take(copy.asarray(POINTS), np.array([3]))), POINTS[[3]])


def test_chunks_shrink_with_free_memory(gpu, request):
    roomy = gpu.chunk_bytes()
    request.getfixturevalue("little_memory")
    assert gpu.chunk_bytes() == memory.SMALLEST_CHUNK < roomy


@pytest.mark.usefixtures("little_memory")
def test_running_out_of_memory_states_the_need(gpu):
    with pytest.raises(DeviceError, match=r"has only .* free.* 4,096,000,000 bytes.*device='cpu'"):
        gpu.dense(gpu.asarray(sp.csr_matrix((1000, 1_024_000), dtype=np.float32)))


def test_running_out_of_host_memory_is_not_blamed_on_the_gpu(gpu):
    with pytest.raises(MemoryError), gpu.active():
        np.empty(1 << 60, np.uint8)


@pytest.mark.parametrize("tied", [False, True])
def test_neighbors_have_the_same_bits_from_any_provider_and_chunk_size(gpu_provider, monkeypatch, tied):
    points = gpu_provider.asarray((POINTS / 2).round() if tied else POINTS)
    expected = neighbors.neighbors(neighbors.search, points, None, 7)
    pairs = gpu_provider.mutual_pairs(points[:50], points[50:], 6, 4)
    monkeypatch.setattr(memory, "SMALLEST_CHUNK", 1 << 12)
    monkeypatch.setattr(memory, "LARGEST_CHUNK", 1 << 14)
    monkeypatch.setattr(backend, "SMALL_SEARCH", 0)
    for found, wanted in zip(gpu_provider.neighbors(points, None, 7), expected, strict=True):
        assert_array_equal(found.get(), wanted.get())
    assert_array_equal(gpu_provider.mutual_pairs(points[:50], points[50:], 6, 4), pairs)


def test_pca_in_several_tiles(gpu, monkeypatch):
    block = gpu.asarray(in_form(POINTS * np.arange(6, dtype=np.float32), "int32"))
    whole = gpu.pca(block, 3, 0)
    monkeypatch.setattr(pca, "TILE_VALUES", 6 * 40)
    for tiled, expected in zip(gpu.pca(block, 3, 0), whole, strict=True):
        assert_allclose(tiled.get(), expected.get(), rtol=1e-4, atol=1e-4)


def test_blocks_that_outgrow_int32_get_wide_indices(gpu, monkeypatch):
    monkeypatch.setattr(arrays, "LARGEST_INT32", POINTS.size)
    block = gpu.asarray(in_form(POINTS, "int32"))
    for doubled in (gpu.stack([block, block]), gpu.take(block, np.tile(np.arange(150), 2))):
        assert doubled.indices.dtype == doubled.indptr.dtype == np.int64
        assert_array_equal(filled(gpu, doubled), np.tile(POINTS, (2, 1)))
    with pytest.raises(DeviceError, match="takes 900 weights at a time"):
        gpu.grouped_sums(doubled, gpu.asarray(POINTS))


def test_offsets_past_32_bits(gpu):
    """The stand-in runs a small case, but its emulator stops at any overflow that it meets."""
    n, width = (40, 64) if ON_STAND_IN else (70_000, 1 << 15)
    if memory.free_bytes() < 10 * n * width:
        pytest.skip("this needs 22 GiB of GPU memory")
    last = np.arange(width, dtype=np.float32)[None] % 5
    rows = gpu.asarray(sp.vstack([sp.csr_matrix((n - 1, width)), sp.csr_matrix(last)]))
    only_last = sp.csr_matrix(([1.0], ([0], [n - 1])), shape=(1, n))
    block = gpu.dense(rows)
    assert gpu.row_summary(block).total[-1] == last.sum()
    assert_array_equal(gpu.grouped_sums(gpu.asarray(only_last), block).get(), last)
    assert_array_equal(gpu.column_moments(block, np.zeros(n, int), 1)[0].get(), last)
    assert_array_equal(gpu.project(block, cp.ones((width, 1), np.float32))[-1].get(), last.sum())
    assert_array_equal(gpu.batched_median(block, np.array([n - 2, n])).get(), last / 2)
    assert_array_equal(gpu.apply(block, gpu.asarray(only_last.T), gpu.asarray(last))[-1:].get(), 2 * last)


def test_doctor_passes(gpu_provider):
    result = CliRunner().invoke(main, ["doctor", "--device", "cuda"])
    assert result.exit_code == 0, result.output
    assert f"{gpu_provider.device}: " in result.output
    assert f"pca             {gpu_provider.providers['pca']}" in result.output
