"""Study designs: cases and controls, nested batches, known labels, the dial, and scAEQN's safeguards.

    python bench/designs.py DATA arms nested labels strength scaeqn

cases.py says what DATA holds. Each part prints a Markdown table.
"""

import argparse
import logging
import warnings
from pathlib import Path

import anndata as ad
import harmonypy
import numpy as np
import pandas as pd
import scipy.sparse as sp
from cases import (
    CHOSEN_ON,
    MONOCYTES,
    MOST_SCORED,
    N_DIMS,
    OTHERS,
    case,
    logged,
    mixing,
    nearest,
    prepared,
    purity,
    with_state,
)
from quality import show
from scipy import stats
from sklearn.cluster import KMeans

import gpucorrect

SETS = [name for name in (*CHOSEN_ON, *OTHERS) if name != "adt_13_studies"]


def canek(adata, **options):
    options = {"basis": None if adata.n_vars else "X_pca", "mask_var": None, "expression": "none"} | options
    return gpucorrect.canek(adata, copy=True, **options)


def harmony(adata, keys="batch", **options):
    return np.asarray(harmonypy.run_harmony(adata.obsm["X_pca"], adata.obs, keys, verbose=False, **options).Z_corr)


def scores(adata, embedding, keys=("batch",), rows=None):
    """Mixing by each of `keys`, and purity."""
    rows = np.random.default_rng(0).permutation(adata.n_obs)[:MOST_SCORED] if rows is None else rows
    points = np.ascontiguousarray(embedding[rows, :N_DIMS], np.float32)
    types, *batches = (pd.factorize(adata.obs[key])[0][rows] for key in ("cell_type", *keys))
    return [*(mixing(points, codes, types) for codes in batches), purity(points, types)]


def donor_tests(adata):
    """Genes of monocytes at a false discovery rate of 0.05, and abundances of 40 clusters at 0.1."""
    result, donors = canek(adata, within="case", expression="auto"), adata.obs["batch"].to_numpy()
    ill, monocytes = adata.obs["case"].groupby(donors).first(), (adata.obs["cell_type"] == MONOCYTES).to_numpy()

    def found(table, rate):
        return (
            stats.false_discovery_control(np.nan_to_num(stats.ttest_ind(table[ill], table[~ill])[1], nan=1)) < rate
        ).sum()

    clusters = KMeans(40, n_init=1, random_state=0).fit_predict(result.obsm["X_canek"][:, :N_DIMS])
    shares = np.arcsin(np.sqrt(pd.crosstab(donors, clusters, normalize="index")))
    means = [
        pd.DataFrame(x[monocytes].toarray()).groupby(donors[monocytes]).mean()
        for x in (adata.X, result.layers["canek"])
    ]
    before, after = (
        (table[ill].mean() - table[~ill].mean())[adata.var["induced"].to_numpy()].mean() for table in means
    )
    return {
        "Genes, input": found(means[0], 0.05),
        "Genes, layer": found(means[1], 0.05),
        "Abundant clusters": found(shares, 0.1),
        "Effect kept": after / before if adata.obs["ill"].any() else np.nan,
    }


def arms(data):
    settings = [(0, 0, 20), (1, 0.5, 4), (1, 0.3, 4), (1, 0.2, 4), (0.4, 0.5, 4)]
    rows = {}
    for share, dose, n_splits in settings:
        table = pd.DataFrame([donor_tests(with_state(data, share, dose, seed).adata) for seed in range(n_splits)])
        rows[f"{share:.0%} at dose {dose}, {n_splits} splits"] = table.agg(["median", "min", "max"]).unstack()
    table = pd.DataFrame(rows).T
    show("Monocytes of the cases", table.set_axis(table.columns.map(", ".join), axis=1))


def simulated_atlas(n_studies, n_samples, size, crossed, seed):
    """Studies have effects on single types too. Samples have their own effect, size and mix of types."""
    rng, n_cells = np.random.default_rng(seed), n_studies * n_samples * size
    adata = gpucorrect.datasets.simulate(n_cells, n_studies, n_genes=1000, n_types=12, type_batch_effect=0.2, rng=seed)
    studies, types = (adata.obs[key].cat.codes.to_numpy() for key in ("batch", "cell_type"))
    odds = rng.gamma(0.5, size=(n_studies, 12, n_samples)) * rng.lognormal(0, 0.8, (n_studies, 1, n_samples))
    samples = (odds[studies, types] / rng.exponential(size=(n_cells, n_samples))).argmax(axis=1)
    samples += 0 if crossed else studies * n_samples
    counts, rates = adata.X.tocoo(), np.minimum(rng.lognormal(-0.4, 0.2, (samples.max() + 1, 1000)), 1)
    counts.data = rng.binomial(counts.data.astype(int), rates[samples[counts.row], counts.col]).astype(np.float32)
    obs = adata.obs.assign(study=adata.obs["batch"], sample=pd.Categorical(samples.astype(str)))
    return case("", "", "", logged(ad.AnnData(sp.csr_matrix(counts), obs))).adata[:, []].copy()


def in_pieces(data, name, size):
    adata = case("", "", "", prepared(data, name)).adata[:, []].copy()
    order = pd.Series(np.random.default_rng(0).random(adata.n_obs), adata.obs_names)
    pieces = order.groupby(adata.obs["batch"], observed=True).rank().astype(int) // size
    adata.obs["study"], adata.obs["sample"] = adata.obs["batch"], adata.obs["batch"].astype(str) + pieces.astype(str)
    return adata


def nested(data):
    atlas = prepared(data, "adt_13_studies")
    atlases = {
        "adt_13_studies, 76 samples": (atlas, "sample"),
        "adt_13_studies, 37 runs": (atlas, "batch"),
        "ifnb in samples of 50 cells": (in_pieces(data, "ifnb", 50), "sample"),
        "baron_mouse in samples of 30 cells": (in_pieces(data, "baron_mouse", 30), "sample"),
        "Simulated, 4 studies of 8 samples": (simulated_atlas(4, 8, 300, False, 0), "sample"),
        "Simulated, 5 studies of 20 small samples": (simulated_atlas(5, 20, 40, False, 1), "sample"),
        "Simulated, 3 chemistries x 20 donors": (simulated_atlas(3, 20, 60, True, 2), "sample"),
    }
    rows = {}
    for name, (adata, sample) in atlases.items():
        keys = ["study", sample]
        adata.obs["both"] = adata.obs.groupby(keys, observed=True).ngroup()
        found = {
            "Harmony": harmony(adata, keys),
            "one column": canek(adata, batch_key="both").obsm["X_canek"],
            "Canek": canek(adata, batch_key=keys).obsm["X_canek"],
        }
        table = pd.DataFrame(
            {method: scores(adata, z, keys) for method, z in found.items()}, ["Studies", "Samples", "Purity"]
        )
        rows[name] = table.stack().rename(index=str).set_axis([f"{a}, {b}" for a in table.index for b in table.columns])
    show("Data", pd.DataFrame(rows).T)


def labels(data):
    rows = {}
    for name in SETS:
        adata, rng = prepared(data, name).copy(), np.random.default_rng(1)
        types, known = adata.obs["cell_type"].astype(str).to_numpy(object), rng.random(adata.n_obs) < 0.2
        adata.obs["given"] = np.where(
            known, np.where(rng.random(len(types)) < 0.1, rng.permutation(types), types), None
        )
        found = (canek(adata, labels=column).obsm["X_canek"] for column in (None, "given"))
        rows[name] = np.transpose([scores(adata, z, rows=np.flatnonzero(~known)) for z in found]).ravel()
    table = pd.DataFrame(rows, ["Mixing", "With labels", "Purity", "With labels"]).T
    table.loc["Median"] = table.median()
    show("Data", table)


def neighbors_kept(adata, embedding):
    """Within each batch, the share of a cell's 15 neighbours that stay, in all dimensions."""
    shares = []
    for rows in adata.obs.groupby("batch", observed=True).indices.values():
        ends = (np.ascontiguousarray(z[rows], np.float32) for z in (adata.obsm["X_pca"], embedding))
        before, after = (nearest(points, min(15, len(rows) - 1)) for points in ends)
        shares += (before[:, :, None] == after[:, None]).any(axis=2).mean(axis=1).tolist()
    return np.mean(shares)


def strength(data):
    """Both methods correct the same PCA."""
    sets, state = [case("", "", "", prepared(data, name)).adata for name in SETS], with_state(data, 0.4, 0.5, 100)
    methods = {
        f"Canek, strength {value}": lambda adata, value=value: canek(adata, basis="X_pca", strength=value).obsm[
            "X_canek"
        ]
        for value in (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 4)
    }
    methods |= {
        f"Harmony, theta {value}": lambda adata, value=value: harmony(adata, theta=value) for value in (0, 1, 2, 4)
    }
    rows, steps = {}, []
    for name, method in methods.items():
        found = [[*scores(adata, z := method(adata)), neighbors_kept(adata, z)] for adata in sets]
        rows[name] = [*np.mean(found, axis=0), state.scores(method(state.adata))["state"]]
        steps += [found] * name.startswith("Canek")
    show("Mean of the sets", pd.DataFrame(rows, ["Mixing", "Purity", "Neighbours kept", "State kept"]).T)
    changes = np.diff(steps, axis=0)
    print(f"Worst step on one set: mixing {changes[..., 0].min():+.3f}, neighbours kept {changes[..., 2].max():+.3f}")


def scaeqn(data):
    blood, monocytes = prepared(data, "ifnb"), ("CD14 Mono", "CD16 Mono")
    first, types = (blood.obs["batch"] == "CTRL").to_numpy(), blood.obs["cell_type"]
    disjoint = case("set", "ifnb", "B cells against monocytes", blood[types == np.where(first, "B", monocytes[0])])
    cases = [
        disjoint,
        case("unshared", "ifnb", "unshared monocytes", blood[types != np.where(first, *monocytes)], monocytes),
        *(with_state(data, share, 0.5, seed) for share, seed in ((0.4, 100), (0.15, 101))),
    ]
    rows = {}
    for one in cases:
        trained = gpucorrect.scaeqn(one.adata, mask_var=None, expression="none", copy=True).obsm["X_scaeqn"]
        found = one.adata.obsm["X_pca"], harmony(one.adata), trained
        if one is disjoint:
            rows[one.name] = [scores(one.adata, z, ())[0] for z in found]
        else:
            rows[one.name] = [one.scores(z)[one.kind] for z in found]
    show("Case", pd.DataFrame(rows, ["Uncorrected", "Harmony", "scAEQN"]).T)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (arms, nested, labels, strength, scaeqn)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("gpucorrect").setLevel("ERROR")
    for name in options.parts:
        parts[name](options.data)
