import anndata as ad
import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def blobs():
    """Makes overlapping cell types in unequal batches: `X_pca` has a batch effect, and `X_clean` has none."""

    def make(n_cells=600, shift=0.8, separation=1.2, seed=0):
        rng = np.random.default_rng(seed)
        batch, label = rng.choice(3, n_cells, p=[0.5, 0.3, 0.2]), rng.choice(4, n_cells, p=[0.4, 0.3, 0.2, 0.1])
        clean = rng.normal(size=(n_cells, 8)) + separation * rng.normal(size=(4, 8))[label]
        obs = pd.DataFrame({"batch": [f"b{b}" for b in batch], "type": [f"t{t}" for t in label]})
        obsm = {"X_pca": clean + shift * rng.normal(size=(3, 8))[batch], "X_clean": clean}
        return ad.AnnData(obs=obs.rename(index=str), obsm=obsm)

    return make
