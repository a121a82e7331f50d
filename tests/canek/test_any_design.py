"""Whatever the columns hold, a call gives finite results or says what is wrong."""

import anndata as ad
import numpy as np
import pandas as pd
from canek_helpers import dense
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import gpucorrect
from gpucorrect.errors import InputError


@settings(max_examples=40)
@given(
    st.integers(0, 10_000),
    st.sampled_from([20, 60, 200]),
    st.sampled_from([1, 3, 40]),
    st.fixed_dictionaries(
        {},
        optional={
            "batch_key": st.sampled_from([["study", "batch"], ["lane", "batch"]]),
            "within": st.sampled_from(["arm", "study", ["arm", "lane"]]),
            "labels": st.just("type"),
            "strength": st.sampled_from([0.5, 3]),
            "hierarchical": st.just(False),
        },
    ),
)
def test_results_are_finite(seed, n_cells, n_genes, options):
    rng = np.random.default_rng(seed)
    batches = rng.choice(6, n_cells, p=rng.dirichlet(np.ones(6)))
    columns = {"batch": batches, "arm": rng.integers(2, size=6)[batches], "study": batches // 2}
    columns |= {"lane": rng.integers(2, size=n_cells), "type": rng.choice(["a", "b", "c", None], n_cells)}
    counts = rng.poisson(rng.lognormal(0, 1, (6, n_genes))[batches] * rng.choice([0.1, 5])).astype(np.float32)
    adata = ad.AnnData(counts, pd.DataFrame(columns, map(str, range(n_cells))))
    try:
        gpucorrect.canek(adata, **options)
    except InputError:
        reject()
    assert np.isfinite(adata.obsm["X_canek"]).all()
    assert (dense(adata.layers["canek"]) >= 0).all()
    if "levels" in adata.uns["canek"]:
        assert adata.uns["canek"]["levels"]["kept"].between(0, 1).all()
