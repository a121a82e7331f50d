"""Under each allocator that users have, and on a GPU that is nearly full."""

import gc
import logging
import os
import sys
from unittest import mock

import cupy as cp
import dask.array as da
import numpy as np
import pytest
import rmm
import scipy.sparse as sp
from canek_helpers import dense
from cupy.cuda.memory import default_pool, driver
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from rmm import mr
from rmm.allocators.cupy import rmm_cupy_allocator

import gpucorrect
from gpucorrect.backends import device_of, get_backend
from gpucorrect.backends.cuda import backend as backend_module
from gpucorrect.backends.cuda import memory, staging
from gpucorrect.matrix import open_matrix
from gpucorrect.matrix.corrected import CorrectedMatrix, Shifts
from gpucorrect.resources import ResourceError

GIB = 1 << 30
RESOURCES = {
    "plain": mr.CudaMemoryResource,
    "managed": mr.ManagedMemoryResource,
    "pool": lambda: mr.PoolMemoryResource(mr.CudaMemoryResource(), 15 * GIB),
    "half pool": lambda: mr.PoolMemoryResource(mr.CudaMemoryResource(), 8 * GIB),
    "capped pool": lambda: mr.PoolMemoryResource(mr.CudaMemoryResource(), GIB, GIB),
    "managed pool": lambda: mr.PoolMemoryResource(mr.ManagedMemoryResource(), 20 * GIB),
    "limited": lambda: mr.LimitingResourceAdaptor(mr.CudaMemoryResource(), 2 * GIB),
}


@pytest.fixture(autouse=True)
def empty_gpu(monkeypatch):
    monkeypatch.setenv("GPUCORRECT_RAPIDS", "0")
    cp.cuda.set_allocator(default_pool.malloc)
    gc.collect()
    default_pool.free_all_blocks()
    monkeypatch.setattr(driver, "total", driver.used + 16 * GIB + (1 << 20))
    yield
    cp.cuda.set_allocator(default_pool.malloc)
    mr.set_current_device_resource(mr.CudaMemoryResource())


def use_rmm(name):
    """What importing rapids-singlecell does, after `rmm.reinitialize`."""
    mr.set_current_device_resource(resource := RESOURCES[name]())
    cp.cuda.set_allocator(rmm_cupy_allocator)
    return resource


def corrected_on_gpu(**options):
    adata = gpucorrect.datasets.simulate(160, 2, n_genes=40)
    adata.X = get_backend("cuda").asarray(adata.X)
    return gpucorrect.canek(adata, n_pcs=8, copy=True, **options)


@pytest.fixture(scope="module")
def expected():
    with mock.patch.dict(os.environ, GPUCORRECT_RAPIDS="0"):
        return corrected_on_gpu()


@pytest.mark.parametrize(
    ("name", "taken", "chunk"),
    [
        ("plain", 0, GIB),
        ("plain", 12 * GIB, GIB // 4),
        ("pool", 0, GIB // 2),
        ("pool", 12 * GIB, GIB // 8),
        ("half pool", GIB, GIB // 2),
        ("capped pool", 0, GIB // 16),
        ("managed", 20 * GIB, GIB),
        ("managed pool", 0, GIB),
        ("limited", GIB, GIB // 16),
    ],
)
def test_chunks_follow_what_the_allocator_can_give(name, taken, chunk, monkeypatch, capsys):
    monkeypatch.setattr("gpucorrect.backends.cuda.with_rmm.available_memory", lambda: 64 * GIB)
    backend, resource = get_backend("cuda"), use_rmm(name)
    _held, used = resource.allocate(taken), driver.used
    assert backend.chunk_bytes() == chunk
    assert driver.used == used  # no pool has grown
    assert (capsys.readouterr().err, rmm.get_logging_level()) == ("", rmm.level_enum.info)


def test_managed_memory_has_no_more_room_than_the_gpu_and_the_host(monkeypatch):
    monkeypatch.setattr("gpucorrect.backends.cuda.with_rmm.available_memory", lambda: 8 * GIB)
    use_rmm("managed")
    assert [get_backend("cuda").has_room(n * GIB) for n in (20, 30)] == [True, False]


@pytest.mark.parametrize("name", ["plain", "managed", "pool"])
def test_rmm_changes_no_result_and_is_left_as_it_was(name, expected):
    use_rmm(name)
    used, result = driver.used, corrected_on_gpu()
    assert_array_equal(result.obsm["X_canek"], expected.obsm["X_canek"])
    assert_array_equal(dense(result.layers["canek"].get()), dense(expected.layers["canek"].get()))
    assert cp.cuda.get_allocator() is rmm_cupy_allocator
    gc.collect()
    assert driver.used - used < 1 << 20  # the layer does not hold on to the workspace


def test_the_small_steps_share_one_allocation_where_rmm_has_no_pool(monkeypatch):
    use_rmm("plain")
    counts = []
    for _ in range(2):
        before = driver.mallocs
        corrected_on_gpu(expression="none")
        counts.append(driver.mallocs - before)
        monkeypatch.setattr(memory, "reserve", lambda _: None)
    assert counts[0] < counts[1] / 5


def test_torch_takes_managed_arrays(monkeypatch):
    """This torch has no CUDA, so only the way in can be checked."""
    torch = pytest.importorskip("torch")
    from gpucorrect.methods.scaeqn.tensors import to_tensor

    use_rmm("managed")
    array = cp.ones((2, 3), np.float32)
    with pytest.raises((RuntimeError, BufferError)):
        torch.from_dlpack(array)
    monkeypatch.setattr(torch, "as_tensor", lambda data, device: (data.__cuda_array_interface__["shape"], device))
    assert to_tensor(get_backend("cuda"), array, torch.device("cuda:0")) == ((2, 3), torch.device("cuda:0"))


@pytest.fixture
def full_before_the_layer(monkeypatch):
    """Something else takes all but a little of the GPU once the genes are fitted."""
    held, release = [], backend_module.CudaBackend.release
    monkeypatch.setattr(memory, "SMALLEST_CHUNK", 1 << 10)

    def fill(backend):
        release(backend)
        default_pool.free_all_blocks()
        held.append(cp.cuda.memory.cuda_malloc(driver.total - driver.used + default_pool.free_bytes() - 120_000))

    return lambda: monkeypatch.setattr(backend_module.CudaBackend, "release", fill)


def tall_on_gpu(form):
    adata = gpucorrect.datasets.simulate(600, 2, n_genes=60)
    adata.X = get_backend("cuda").asarray(adata.X.toarray() if form == "dense" else adata.X)
    return adata


@pytest.mark.parametrize(("form", "mode"), [("csr", "auto"), ("dense", "auto"), ("csr", "dense")])
def test_a_layer_that_does_not_fit_on_the_gpu_goes_to_the_host(form, mode, full_before_the_layer, caplog, monkeypatch):
    adata, model = tall_on_gpu(form), {}
    real = gpucorrect.api.slots.make_layer
    monkeypatch.setattr("gpucorrect.api.slots.make_layer", lambda *args: real(*model.setdefault("args", args)))
    gpucorrect.canek(adata, n_pcs=4, expression=mode)
    assert device_of(adata.layers["canek"]) == "cuda:0"
    expected = dense(adata.layers.pop("canek").get())
    full_before_the_layer()
    fitted, values, *rest = model["args"]
    values.matrix.source.spans = [slice(first, first + 25) for first in range(0, 600, 25)]
    with caplog.at_level(logging.WARNING), values.matrix.backend.active():
        layer = real(fitted, values, *rest)
    assert device_of(layer) == "cpu"
    assert "is on the host" in caplog.text
    assert_array_equal(dense(layer), expected)


def test_a_layer_that_outgrows_its_estimate_is_not_lost(expected, monkeypatch):
    stack = backend_module.CudaBackend.stack

    def refusing(backend, blocks):
        with backend.active():
            if sys._getframe(1).f_code.co_name == "whole":
                raise cp.cuda.memory.OutOfMemoryError(1, 0)
        return stack(backend, blocks)

    monkeypatch.setattr(backend_module.CudaBackend, "stack", refusing)
    assert_array_equal(corrected_on_gpu().layers["canek"].toarray(), expected.layers["canek"].get().toarray())


def test_a_layer_that_fits_nowhere_is_lazy_or_is_refused_before_any_work(expected, monkeypatch):
    monkeypatch.setattr(backend_module.CudaBackend, "has_room", lambda *_: False)
    monkeypatch.setattr("gpucorrect.api.layer.WORKING_BYTES", 100)
    for module in ("gpucorrect.api.layer", "gpucorrect.resources"):
        monkeypatch.setattr(f"{module}.available_memory", lambda: 100)
    layer = corrected_on_gpu().layers["canek"]
    assert isinstance(layer, da.Array)
    assert_array_equal(layer.compute().get().toarray(), expected.layers["canek"].get().toarray())
    launches = cp.cuda.state.launches
    with pytest.raises(ResourceError, match="A dense layer of 160 cells x 40 genes needs"):
        corrected_on_gpu(expression="dense")
    assert cp.cuda.state.launches == launches


@given(n_rows=st.integers(0, 40), kind=st.sampled_from(["<f4", ">f4", "<i8", "u1"]), order=st.sampled_from("CF"))
def test_staged_transfers_keep_every_value(n_rows, kind, order, monkeypatch):
    monkeypatch.setattr(staging, "BUFFER_BYTES", 40)
    backend, values = get_backend("cuda"), np.arange(3 * n_rows).reshape(n_rows, 3).astype(kind, order=order)
    backend.copy_to_host(moved := backend.asarray(values), out := np.empty(values.shape, np.float64))
    assert_array_equal(moved.get(), values)
    assert_array_equal(out, values)
    assert not cp.cuda.pinned.pending()


def test_a_layer_for_the_host_has_no_copy_there_but_the_buffers(monkeypatch):
    monkeypatch.setattr(staging, "BUFFER_BYTES", 1 << 14)
    backend, values = get_backend("cuda"), np.random.default_rng(0).random((300, 1000), np.float32)
    nothing = Shifts(sp.csr_matrix((300, 1), dtype=np.float32), cp.zeros((1, 1000), np.float32))
    before = cp.cuda.state.pageable_bytes
    assert_array_equal(CorrectedMatrix(open_matrix(values, backend), nothing, "cpu").whole(), values)
    assert cp.cuda.state.pageable_bytes - before < values.nbytes / 100
