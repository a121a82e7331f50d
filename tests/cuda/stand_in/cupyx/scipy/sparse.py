"""Sparse matrices of stand-in arrays. They do no arithmetic: cuSPARSE's sums may vary from run to run."""

import cupy
import scipy.sparse
from cupy.cuda import device_work, state

__all__ = ["coo_matrix", "csc_matrix", "csr_matrix", "hstack", "issparse", "spmatrix", "vstack"]


class spmatrix:
    ndim = 2

    def __init__(self, arg1, shape=None, dtype=None, copy=False):
        if isinstance(arg1, spmatrix) and arg1.format == self.format and not copy:
            self.data, self.indices, self.indptr, self._shape = arg1.data, arg1.indices, arg1.indptr, arg1.shape
            return
        if isinstance(arg1, tuple) and len(arg1) == 2 and not isinstance(arg1[1], tuple):  # a shape
            self.data, self.indices = cupy.empty(0, dtype or float), cupy.empty(0, cupy.int32)
            self.indptr, self._shape = cupy.zeros(arg1[self.format == "csc"] + 1, cupy.int32), tuple(map(int, arg1))
            return
        if isinstance(arg1, tuple) and len(arg1) == 3:
            arg1 = tuple(part.get() for part in arg1)
        elif not scipy.sparse.issparse(arg1) and not isinstance(arg1, tuple):
            arg1 = arg1.get()
        host = self._on_host(arg1, shape=shape, dtype=dtype)
        self.data, self.indices, self.indptr = map(cupy.asarray, (host.data, host.indices, host.indptr))
        self._shape = host.shape

    @property
    def shape(self):
        return self._shape

    @property
    def dtype(self):
        return self.data.dtype

    @property
    def nnz(self):
        return self.data.size

    @property
    @device_work
    def has_canonical_format(self):
        """CuPy runs a kernel, and reads one flag back."""
        parts = (part._values for part in (self.data, self.indices, self.indptr))
        state.operations += 1
        return bool(cupy.full((), self._on_host(tuple(parts), shape=self.shape).has_canonical_format).all())

    def get(self):
        data, indices, indptr = self.data.get(), self.indices.get(), self.indptr.get()
        if indices.dtype != indptr.dtype or not data.size == indices.size == indptr[-1]:
            raise ValueError("CuPy needs indices and indptr of one type, and no spare values")
        return self._on_host((data, indices, indptr), shape=self.shape)

    def copy(self):
        return type(self)(self.get())

    def tocsr(self, copy=False):
        return self if self.format == "csr" and not copy else csr_matrix(self.get())

    def toarray(self):
        return cupy.asarray(self.get().toarray())

    def sum_duplicates(self):
        host = self.get()
        host.sum_duplicates()
        self.__init__(host)

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        return type(self)(self.get()[tuple(k.get() if isinstance(k, cupy.ndarray) else k for k in parts)])


class csr_matrix(spmatrix):
    format, _on_host = "csr", scipy.sparse.csr_matrix


class csc_matrix(spmatrix):
    format, _on_host = "csc", scipy.sparse.csc_matrix


class coo_matrix(spmatrix):
    """Only named, because anndata imports it."""


def issparse(x):
    return isinstance(x, spmatrix)


def vstack(blocks, format=None):
    return csr_matrix(scipy.sparse.vstack([block.get() for block in blocks]))


def hstack(blocks, format=None):
    return csr_matrix(scipy.sparse.hstack([block.get() for block in blocks]))
