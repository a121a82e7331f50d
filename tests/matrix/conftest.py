import anndata as ad
import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import zarr

from gpucorrect.backends.cpu import CpuBackend

FORMATS = {"dense": np.asarray, "csr": sp.csr_matrix, "csc": sp.csc_matrix}


@pytest.fixture
def small_chunks(monkeypatch):
    """Many spans, and nothing small enough to be read once and kept."""
    monkeypatch.setattr(CpuBackend, "chunk_bytes", lambda _: 16_000)
    monkeypatch.setattr("gpucorrect.matrix.LARGEST_HELD_BYTES", 20_000)
    monkeypatch.setattr("gpucorrect.matrix.stored.VALUES_PER_PIECE", 2_000)


@pytest.fixture
def store(tmp_path):
    """`store(values, "hdf5-csr")` is the matrix as anndata hands it over from that kind of storage."""
    files = []

    def store(values, kind, **options):
        place, form = kind.split("-")
        matrix = FORMATS[form](values)
        if place == "memory":
            return matrix
        if place == "dask":
            tiles = da.from_array(values, chunks=options.get("chunks", (-1, 17) if form == "csc" else (23, -1)))
            return tiles.map_blocks(FORMATS[form], meta=FORMATS[form](values[:0, :0]))
        path = tmp_path / f"{len(files)}.{place}"
        root = h5py.File(path, "w") if place == "hdf5" else zarr.open_group(path, mode="w", zarr_format=2)
        files.append(root)
        ad.io.write_elem(root, "X", matrix, dataset_kwargs=options)
        return root["X"] if form == "dense" else ad.io.sparse_dataset(root["X"])

    yield store
    for file in files:
        if isinstance(file, h5py.File):
            file.close()
