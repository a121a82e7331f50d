"""Tables that say what was done to each batch and cluster."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order

from gpucorrect.backends.protocol import Backend, Indices
from gpucorrect.methods.canek.correction import Correction, Estimate
from gpucorrect.methods.design import Design


def diagnosed(backend: Backend, design: Design, found: Estimate) -> Correction:
    batches, clusters, shifts = found.batches, found.clusters, backend.to_host(found.shifts)
    moved = {code: design.batches[code] for code in batches.codes.tolist()}
    fixed = list(dict.fromkeys(batch.name for code, batch in enumerate(design.batches) if code not in moved))
    names = np.array([batch.name for batch in moved.values()], object)
    firsts, owners = clusters.batches.offsets[:-1], clusters.batches.owners.astype(np.int64)
    sizes = np.add.reduceat(clusters.cells, firsts)
    of_batches = {
        "batch": names,
        "level": [batch.level for batch in moved.values()],
        "cells": sizes,
        "clusters": clusters.batches.sizes,
        "pairs": np.add.reduceat(clusters.pairs, firsts),
        "paired_share": batches.paired_share,
        "shift": np.linalg.norm(np.add.reduceat(shifts * clusters.cells[:, None], firsts), axis=1) / sizes,
        "ambiguous": batches.ambiguous,
        "kept_apart": batches.kept_apart,
        "group": batches.group,
    }
    of_clusters = {
        "merge": owners,
        "batch": names[owners],
        "cells": clusters.cells,
        "pairs": clusters.pairs,
        "trust": clusters.trust,
        "shift": np.linalg.norm(shifts, axis=1),
        "parent": _parents(clusters.edges, firsts, len(shifts)),
    }
    diagnostics = {
        "reference": fixed,
        "order": list(dict.fromkeys([*fixed, *names])),
        "merges": pd.DataFrame(of_batches),
        "clusters": pd.DataFrame(of_clusters),
        "centers": backend.to_host(found.centers),
        "shifts": shifts,
    }
    return Correction(found.embedding, found.weights, found.vectors, diagnostics, found.components)


def _parents(edges: Indices, roots: Indices, n_clusters: int) -> Indices:
    """All trees hang from one extra vertex, so that one search serves them all."""
    tails, heads = np.concatenate([edges, np.column_stack([np.full(len(roots), n_clusters), roots])]).T
    forest = sp.csr_matrix((np.ones(len(tails)), (tails, heads)), shape=(n_clusters + 1, n_clusters + 1))
    parents = breadth_first_order(forest, n_clusters, directed=False)[1][:-1]
    return np.where(parents == n_clusters, -1, parents)
