import anndata as ad
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import gpucorrect

mpl.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def corrected():
    """Shared: copy it before any change."""
    adata = gpucorrect.datasets.simulate(500, n_genes=300, n_types=3, batch_effect=0.7)
    gpucorrect.canek(adata, n_pcs=15)
    return adata


@pytest.fixture(scope="session")
def made_up():
    """Makes a result with known diagnostics. Batch b has 3 clusters in a row, one for each type, and moved by b.

    In the batches numbered in `doubtful`, the merge is ambiguous and the last cluster is distrusted.
    """

    def make(names, cells_per_cluster=10, doubtful=(), labels=("t0", "t1", "t2")):
        n_merges, rng = len(names) - 1, np.random.default_rng(0)
        batch, label = np.divmod(np.repeat(np.arange(3 * len(names)), cells_per_cluster), 3)
        merge, place = np.divmod(np.arange(3 * n_merges), 3)
        is_doubtful = np.isin(np.arange(1, len(names)), doubtful)
        weights = sp.eye(3 * len(names), 3 * n_merges, k=-3, format="csr", dtype=np.float32)[3 * batch + label]
        merges = {"batch": names[1:], "level": "", "cells": 3 * cells_per_cluster, "clusters": 3, "pairs": 3300}
        clusters = {"merge": merge, "cells": cells_per_cluster, "pairs": np.array([70, 830, 2400])[place]}
        clusters["trust"] = np.where(is_doubtful[merge] & (place == 2), 0.1, 1)
        clusters["parent"] = np.where(place, np.arange(3 * n_merges) - 1, -1)
        info = {
            "format": 1,
            "method": "canek",
            "params": {"batch_key": "batch"},
            "reference": names[:1],
            "merges": pd.DataFrame(merges).assign(paired_share=0.5, shift=1.0, ambiguous=is_doubtful, kept_apart=False),
            "clusters": pd.DataFrame(clusters),
            "shifts": np.outer(merge + 1, [0, 0, 0, 1]).astype(np.float32),
        }
        obs = {"batch": pd.Categorical.from_codes(batch, names), "type": pd.Categorical.from_codes(label, labels)}
        points = rng.normal(0, 0.1, (len(batch), 4)) + 10 * np.eye(4)[label]
        obsm = {"X_canek": points.astype(np.float32), "canek_weights": weights}
        return ad.AnnData(obs=pd.DataFrame(obs).rename(index=str), obsm=obsm, uns={"canek": info})

    return make
