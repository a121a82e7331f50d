"""Products of blocks with dense or sparse matrices. cuSPARSE is avoided: its sums may differ from run to run."""

import cupy as cp
import numpy as np

from gpucorrect.backends.cuda.arrays import csr, floats, is_sparse, terms
from gpucorrect.backends.cuda.launch import launch, launch_on
from gpucorrect.backends.protocol import Block, Dense, Labels, Sparse


def project(block: Block, loadings: Dense) -> Dense:
    n, n_out = block.shape[0], loadings.shape[1]
    out = cp.empty((n, n_out), np.float32)
    launch_on(block, "project", n, n, floats(loadings), n_out, out)
    return out


def grouping(labels: Labels, n_groups: int) -> Sparse:
    labels, n = cp.ascontiguousarray(labels, np.int32), len(labels)
    parts = cp.empty(n, np.float32), cp.empty(n, np.int32), cp.empty(n_groups + 1, np.int32)
    launch("group_starts", max(n, n_groups + 1), labels, cp.argsort(labels, kind="stable"), n, n_groups, *parts)
    return csr(*parts, (n_groups, n))


def grouped_sums(groups: Sparse, block: Block, out: Dense | None = None) -> Dense:
    n, width = groups.shape[0], block.shape[1]
    if is_sparse(block):
        sums = cp.zeros((n, width), np.float32) if out is None else out
        launch_on(block, "grouped_sparse", n, *terms(groups), sums)
    else:
        sums = cp.empty((n, width), np.float32) if out is None else out
        launch("grouped_dense", sums.size, floats(block), width, *terms(groups), n, out is not None, sums)
    return sums


def apply(block: Block, weights: Sparse, vectors: Dense, out: Dense | None = None) -> Dense:
    result = cp.empty(block.shape, np.float32) if out is None else out
    launch_on(block, "apply", len(result), len(result), *terms(weights), floats(vectors), result)
    return result


def dense(block: Block) -> Dense:
    if not is_sparse(block):
        return block
    out = cp.empty(block.shape, np.float32)
    launch_on(block, "apply", len(out), len(out), None, None, None, None, out)
    return out
