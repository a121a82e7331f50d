"""Every pass gives NumPy's answer, wherever and however the matrix is stored."""

import pickle
import threading
import time

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from gpucorrect.backends import get_backend
from gpucorrect.errors import InputError
from gpucorrect.matrix import open_matrix
from gpucorrect.matrix.corrected import CorrectedMatrix, Shifts
from gpucorrect.matrix.stored import StoredMatrix
from gpucorrect.methods.scale import log_normalized
from gpucorrect.resources import ResourceError

CPU = get_backend("cpu")
KINDS = [f"{place}-{form}" for place in ("memory", "hdf5", "zarr", "dask") for form in ("dense", "csr", "csc")]
COUNTS = np.random.default_rng(0).poisson(0.6, (310, 90)).astype(np.float32)
COUNTS[7] = 0


def check_passes(array, counts=COUNTS):
    rng, (n_cells, n_genes) = np.random.default_rng(1), counts.shape
    stored = open_matrix(array, CPU)
    totals = stored.row_summary().total
    np.testing.assert_array_equal(totals, counts.sum(axis=1))
    genes = rng.permutation(n_genes)[: n_genes // 2 + 1]
    matrix = log_normalized(stored, totals).with_genes(genes)
    values = np.log1p(counts * 1e4 / np.maximum(totals, 1)[:, None])[:, genes]

    def same(found, expected):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)

    for groups in (rng.integers(6, size=n_cells), np.arange(n_cells) * 7 // n_cells - 1):
        ceiling = rng.uniform(3, 7, (6, len(genes))).astype(np.float32)
        capped, members = np.minimum(values, ceiling[groups]), np.arange(6)[:, None] == groups
        same(matrix.column_moments(groups, 6, ceiling), [members @ capped, members @ capped**2])
    loadings = rng.normal(size=(len(genes), 5)).astype(np.float32)
    same(matrix.project(loadings), values @ loadings)
    rows = rng.integers(n_cells, size=25)
    same(CPU.dense(matrix.take(rows)), values[rows])
    pools = sp.random(4, n_cells, 0.2, "csr", np.float32, rng=rng)
    same(matrix.grouped_sums(pools), pools @ values)
    vectors = rng.normal(size=(4, len(genes))).astype(np.float32)
    layer = CorrectedMatrix(matrix, Shifts(pools.T.tocsr(), vectors), "cpu")
    for found in (
        layer.whole(),
        np.concatenate([rows.copy() for rows in layer.blocks()]),
        layer.lazy().compute(scheduler="sync"),
    ):
        same(found, values + pools.T @ vectors)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("large", [False, True])
def test_passes(kind, large, store, request):
    if large:
        request.getfixturevalue("small_chunks")
    check_passes(store(COUNTS, kind))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("hdf5-csr", {"compression": "gzip", "chunks": (300,)}),
        ("hdf5-csr", {"compression": "gzip", "shuffle": True}),
        ("hdf5-csc", {"compression": "lzf"}),
        ("hdf5-dense", {"compression": "gzip", "chunks": (10, 30)}),
        ("hdf5-dense", {"chunks": (310, 4)}),
        ("zarr-dense", {"chunks": (200, 7)}),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
@pytest.mark.usefixtures("small_chunks")
def test_layouts_on_disk(kind, options, dtype, store):
    check_passes(store(COUNTS.astype(dtype), kind, **options))


@pytest.mark.parametrize("kind", ["hdf5-csr", "hdf5-dense"])
@pytest.mark.usefixtures("small_chunks")
def test_reading_only_the_wanted_rows(kind, store, monkeypatch):
    monkeypatch.setattr("gpucorrect.matrix.stored.SKIP_WORTH_A_READ", 1)
    array = store(COUNTS, kind)
    check_passes(array)
    block = CPU.dense(CPU.asarray(StoredMatrix(array).read(slice(10, 20), np.array([2, 5]))))
    np.testing.assert_array_equal(np.flatnonzero(block.sum(axis=1)), [2, 5])


def cuts(total):
    return st.lists(st.integers(0, total), max_size=5).map(lambda at: tuple(np.diff([0, *sorted(at), total]).tolist()))


@given(heights=cuts(70), widths=cuts(90), form=st.sampled_from(["dense", "csr", "csc"]))
@pytest.mark.usefixtures("small_chunks")
def test_any_dask_chunks(heights, widths, form, store):
    check_passes(store(COUNTS[:70], f"dask-{form}", chunks=(heights, widths)), COUNTS[:70])


def test_dask_chunks_of_both_kinds():
    halves = [da.from_array(COUNTS[:100]), da.from_array(COUNTS[100:]).map_blocks(sp.csr_matrix, meta=COUNTS[:0, :0])]
    check_passes(da.concatenate(halves))


@pytest.mark.parametrize("place", ["memory", "hdf5", "dask"])
@pytest.mark.usefixtures("small_chunks")
def test_unsorted_and_repeated_entries(place, store):
    tidy = sp.csr_matrix(COUNTS)
    positions = np.concatenate(
        [np.tile(np.arange(a, b)[::-1], 2) for a, b in zip(tidy.indptr, tidy.indptr[1:], strict=False)]
    )
    untidy = sp.csr_matrix((tidy.data[positions] / 2, tidy.indices[positions], 2 * tidy.indptr), tidy.shape)
    before = untidy.indices.copy()
    if place == "dask":
        check_passes(da.from_delayed(dask.delayed(untidy), untidy.shape, meta=tidy[:0, :0]))
    else:
        check_passes(store(untidy, f"{place}-csr"))
    np.testing.assert_array_equal(untidy.indices, before)


def test_a_small_file_is_read_once(store, monkeypatch):
    reads, tile = [], StoredMatrix.tile
    monkeypatch.setattr(StoredMatrix, "tile", lambda *arguments: reads.append(1) or tile(*arguments))
    matrix = open_matrix(store(COUNTS, "hdf5-csr"), CPU)
    matrix.row_summary()
    matrix.take(np.arange(5))
    assert len(reads) == 1


@pytest.mark.usefixtures("small_chunks")
def test_a_matrix_stored_by_genes_is_read_once(store, monkeypatch):
    values, tile = [], StoredMatrix.tile
    monkeypatch.setattr(StoredMatrix, "tile", lambda *where: values.append((read := tile(*where)).nnz) or read)
    check_passes(store(COUNTS, "hdf5-csc"))
    assert sum(values) == np.count_nonzero(COUNTS) > 4 * max(values)


def test_a_lazy_layer_outlives_the_open_file_and_its_process(store):
    array = store(COUNTS, "hdf5-csr")
    layer = CorrectedMatrix(
        open_matrix(array, CPU), Shifts(sp.csr_matrix((310, 1)), np.ones((1, 90), "f4")), "cpu"
    ).lazy()
    array.group.file.close()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(layer)).compute(), COUNTS)


@pytest.mark.parametrize(("part", "value"), [("indices", 90), ("indices", -1), ("indptr", 10**6)])
def test_a_damaged_file_is_refused(part, value, store):
    array = store(COUNTS, "hdf5-csr")
    array.group[part][5] = value
    with pytest.raises(InputError, match="X is damaged"):
        open_matrix(array, CPU).row_summary()


@pytest.mark.usefixtures("small_chunks")
def test_what_chunks_share_is_computed_once_a_pass():
    calls = []
    scale = da.from_delayed(dask.delayed(lambda: calls.append(1) or np.float32(2))(), (), np.float32)
    summary = open_matrix(da.from_array(COUNTS, chunks=(5, -1)) * scale, CPU).row_summary()
    np.testing.assert_array_equal(summary.total, 2 * COUNTS.sum(axis=1))
    assert len(calls) == 1


def test_dask_waits_for_a_slow_reader_and_stops_with_it():
    made = []
    chunks = da.from_array(COUNTS, chunks=(10, -1)).map_blocks(lambda rows: made.append(1) or rows, meta=COUNTS[:0])
    with dask.config.set(num_workers=2):
        blocks = open_matrix(chunks, CPU).map_blocks(lambda _: lambda _, block: block, "")
        next(blocks)
        time.sleep(0.2)
        del blocks
    assert len(made) < 16
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gpucorrect-scheduler")]


def test_an_error_in_a_chunk_reaches_the_caller():
    def broken(rows):
        raise OSError("the share is gone")

    with pytest.raises(OSError, match="the share is gone"):
        open_matrix(da.from_array(COUNTS, chunks=(10, -1)).map_blocks(broken, meta=COUNTS[:0]), CPU).row_summary()


def test_large_arguments_are_in_the_graph_once(small_chunks):
    vectors = np.ones((400, 90), np.float32)
    layer = CorrectedMatrix(
        open_matrix(COUNTS, CPU), Shifts(sp.csr_matrix((310, 400), dtype=np.float32), vectors), "cpu"
    ).lazy()
    assert layer.numblocks[0] > 5
    assert sum(len(pickle.dumps(task)) for task in dict(layer.dask).values()) < 1.2 * (vectors.nbytes + COUNTS.nbytes)


def test_rows_that_would_not_fit_are_refused_early(store, monkeypatch):
    monkeypatch.setattr("gpucorrect.backends.cpu.CpuBackend.chunk_bytes", lambda _: 40_000)
    monkeypatch.setattr("gpucorrect.resources.available_memory", lambda: 1000)
    with pytest.raises(ResourceError, match="310 cells x 90 genes needs about"):
        open_matrix(store(COUNTS, "hdf5-dense"), CPU).take(np.arange(310))
