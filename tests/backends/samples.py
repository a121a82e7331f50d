"""Random input for the backends' operations."""

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st

seeds = st.integers(0, 2**32 - 1)
# On and around the sizes of warps, tiles and thread blocks.
sizes = st.sampled_from([1, 2, 3, 17, 31, 32, 33, 64, 65, 130, 257])
forms = st.sampled_from(["dense", "int32", "int64"])


@st.composite
def matrices(draw, rows=sizes, columns=sizes):
    """Dense float32 with zeros, ties, empty rows and both signs."""
    rng, shape = np.random.default_rng(draw(seeds)), (draw(rows), draw(columns))
    values = rng.poisson(2, shape) if draw(st.booleans()) else rng.normal(0.5, 1, shape)
    kept = (rng.random(shape) < draw(st.sampled_from([0.3, 1, 0.05, 0]))) & (rng.random((shape[0], 1)) < 0.9)
    return np.where(kept, values, 0).astype(np.float32)


def in_form(matrix, form):
    if form == "dense":
        return matrix
    sparse = sp.csr_matrix(matrix)
    sparse.indices, sparse.indptr = sparse.indices.astype(form), sparse.indptr.astype(form)
    return sparse


def filled(backend, array):
    """A result as a dense host array."""
    array = backend.to_host(array)
    return array.toarray() if sp.issparse(array) else array


def loose_weights(rng, n_rows, n_columns, form):
    """CSR whose rows may be empty, unsorted, or hold a column twice."""
    starts = np.append(0, rng.choice([0, 1, 3, 12], n_rows).cumsum())
    matrix = sp.csr_matrix((n_rows, n_columns), dtype=np.float32)
    matrix.data, kind = rng.normal(size=starts[-1]).astype(np.float32), "int32" if form == "dense" else form
    matrix.indices, matrix.indptr = rng.integers(n_columns, size=starts[-1]).astype(kind), starts.astype(kind)
    return matrix


def blobs(rng, n, n_blobs, width=8):
    labels = np.arange(n) % n_blobs
    return (12 * rng.normal(size=(n_blobs, width))[labels] + rng.normal(size=(n, width))).astype(np.float32), labels
