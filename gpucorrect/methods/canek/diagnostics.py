"""Tables that say what each merge did."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order

from gpucorrect.backends.protocol import Dense, Indices
from gpucorrect.methods.canek.clusters import averaging_matrix
from gpucorrect.methods.canek.ledger import Ledger
from gpucorrect.methods.canek.overlap import Overlap
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.design import Design


def diagnose(design: Design, ledger: Ledger, weights: sp.csr_matrix, embedding: Dense, shifts: Dense) -> dict[str, Any]:
    """`shifts` are clusters x dimensions of the final `embedding`."""
    backend, runs, overlap = ledger.backend, Runs(ledger.joined("n_clusters")), ledger.joined("overlap")
    labels = np.full(design.n_cells, ledger.n_clusters)
    labels[ledger.joined("rows")] = ledger.joined("labels")
    averaging, shifts = averaging_matrix(labels, ledger.n_clusters + 1)[:-1], backend.to_host(shifts)
    centers = backend.to_host(backend.grouped_sums(backend.asarray(averaging), embedding))

    merged = {code: design.batches[code] for code in ledger.joined("batches").tolist()}
    fixed = list(dict.fromkeys(batch.name for code, batch in enumerate(design.batches) if code not in merged))
    names = np.array([batch.name for batch in merged.values()], object)
    firsts, cells, pairs = runs.offsets[:-1], np.bincount(labels)[: ledger.n_clusters], ledger.joined("pairs")
    sizes = np.add.reduceat(cells, firsts)
    merges = {
        "batch": names,
        "level": [batch.level for batch in merged.values()],
        "cells": sizes,
        "clusters": runs.sizes,
        "pairs": np.add.reduceat(pairs, firsts),
        "paired_share": ledger.joined("paired_share"),
        "shift": np.linalg.norm(np.add.reduceat(shifts * cells[:, None], firsts), axis=1) / sizes,
        "ambiguous": overlap >= Overlap.UNCLEAR,
        "kept_apart": overlap == Overlap.NONE,
    }
    clusters = {
        "merge": runs.batch,
        "batch": names[runs.batch],
        "cells": cells,
        "pairs": pairs,
        "trust": ledger.joined("trust"),
        "shift": np.linalg.norm(shifts, axis=1),
        "parent": _parents(ledger.joined("edges"), firsts, len(cells)),
    }
    return {
        "reference": fixed,
        "order": list(dict.fromkeys([*fixed, *names])),
        "merges": pd.DataFrame(merges),
        "clusters": pd.DataFrame(clusters),
        "centers": centers - (averaging @ weights) @ shifts,
        "shifts": shifts,
    }


def _parents(edges: Indices, roots: Indices, n_clusters: int) -> Indices:
    """All trees hang from one extra vertex, so that one search serves them all."""
    tails, heads = np.concatenate([edges, np.column_stack([np.full(len(roots), n_clusters), roots])]).T
    forest = sp.csr_matrix((np.ones(len(tails)), (tails, heads)), shape=(n_clusters + 1, n_clusters + 1))
    parents = breadth_first_order(forest, n_clusters, directed=False)[1][:-1]
    return np.where(parents == n_clusters, -1, parents)
