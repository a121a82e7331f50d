"""The layer of a study whose donors each have one condition, judged by tests at the level of donors."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from canek_helpers import dense, log_normalized, simulated
from scipy import stats

import gpucorrect


def donor_means(adata, values):
    of_type = (adata.obs["cell_type"] == "type0").to_numpy()
    means = pd.DataFrame(dense(values)[of_type]).groupby(adata.obs["batch"].cat.codes.to_numpy()[of_type]).mean()
    return means.to_numpy()[1::2], means.to_numpy()[::2]


def discoveries(cases, controls):
    varying = cases.std(axis=0) + controls.std(axis=0) > 1e-4
    chances = stats.ttest_ind(cases[:, varying], controls[:, varying]).pvalue
    return (stats.false_discovery_control(chances) < 0.05).sum()


def study(effect, scaled=False):
    adata = simulated(4000, n_batches=8, n_genes=500, batch_effect=0.2, condition_effect=effect, treated=(0, 1) * 4)
    if scaled:
        adata.X = log_normalized(adata.X).astype(np.float32)
        sc.pp.scale(adata)
    return adata


@pytest.mark.parametrize(("scaled", "reference"), [(False, None), (False, "batch0"), (True, None), (True, "batch0")])
def test_no_effect_is_invented(scaled, reference):
    adata = study(0, scaled)
    gpucorrect.canek(adata, within="condition", reference=reference)
    assert discoveries(*donor_means(adata, adata.layers["canek"])) <= 1


@pytest.mark.parametrize("scaled", [False, True])
def test_a_true_effect_is_kept_and_the_other_genes_lose_their_difference(scaled):
    adata = study(1.0, scaled)
    gpucorrect.canek(adata, within="condition")
    effect = adata.var["condition_effect"].to_numpy()
    before, after = (
        np.subtract(*(arm.mean(axis=0) for arm in donor_means(adata, values)))
        for values in (adata.X if scaled else log_normalized(adata.X), adata.layers["canek"])
    )
    assert after @ effect > 0.85 * before @ effect
    assert np.median(np.abs(after[effect == 0])) < 0.7 * np.median(np.abs(before[effect == 0]))
