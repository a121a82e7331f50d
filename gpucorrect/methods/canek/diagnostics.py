"""Tables that say what each merge did."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.canek.ledger import Entry
from gpucorrect.methods.canek.overlap import Overlap
from gpucorrect.methods.canek.shape import Floats
from gpucorrect.methods.design import Design


def diagnose(design: Design, entries: list[Entry], centers: Floats, shifts: Floats) -> dict[str, Any]:
    """`centers` and `shifts` are clusters x dimensions of the final embedding."""
    moved = {entry.batch for entry in entries}
    fixed = list(dict.fromkeys(batch.name for code, batch in enumerate(design.batches) if code not in moved))
    names = np.array([design.batches[entry.batch].name for entry in entries], object)
    n_clusters = np.array([len(entry.pairs) for entry in entries])
    firsts, merge = n_clusters.cumsum() - n_clusters, np.repeat(np.arange(len(entries)), n_clusters)
    cells = np.concatenate([np.bincount(entry.labels) for entry in entries])
    mean_shifts = np.add.reduceat(shifts * cells[:, None], firsts) / np.add.reduceat(cells, firsts)[:, None]
    merges = {
        "batch": names,
        "level": [design.batches[entry.batch].level for entry in entries],
        "cells": [len(entry.rows) for entry in entries],
        "clusters": n_clusters,
        "pairs": [entry.pairs.sum() for entry in entries],
        "paired_share": [entry.paired_share for entry in entries],
        "shift": np.linalg.norm(mean_shifts, axis=1),
        "ambiguous": [entry.overlap is not Overlap.SHARED for entry in entries],
        "kept_apart": [entry.overlap is Overlap.NONE for entry in entries],
    }
    edges = np.concatenate([entry.edges + first for entry, first in zip(entries, firsts, strict=True)])
    clusters = {
        "merge": merge,
        "batch": names[merge],
        "cells": cells,
        "pairs": np.concatenate([entry.pairs for entry in entries]),
        "trust": np.concatenate([entry.trust for entry in entries]),
        "shift": np.linalg.norm(shifts, axis=1),
        "parent": _parents(edges, firsts, len(cells)),
    }
    return {
        "reference": fixed,
        "order": list(dict.fromkeys([*fixed, *names])),
        "merges": pd.DataFrame(merges),
        "clusters": pd.DataFrame(clusters),
        "centers": centers,
        "shifts": shifts,
    }


def _parents(edges: Indices, roots: Indices, n_clusters: int) -> Indices:
    """All trees hang from one extra vertex, so that one search serves them all."""
    tails, heads = np.concatenate([edges, np.column_stack([np.full(len(roots), n_clusters), roots])]).T
    forest = sp.csr_matrix((np.ones(len(tails)), (tails, heads)), shape=(n_clusters + 1, n_clusters + 1))
    parents = breadth_first_order(forest, n_clusters, directed=False)[1][:-1]
    return np.where(parents == n_clusters, -1, parents)
