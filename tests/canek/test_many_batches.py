"""Many batches, which are merged in waves."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from canek_helpers import log_normalized, mixing, mixing_of, purity, simulated, uncorrected
from hypothesis import given, settings
from hypothesis import strategies as st

import gpucorrect
from gpucorrect.backends import get_backend
from gpucorrect.backends.cpu import CpuBackend
from gpucorrect.matrix import open_matrix
from gpucorrect.methods.canek import genes, integration
from gpucorrect.methods.canek.ledger import Ledger
from gpucorrect.methods.canek.merge import merge
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.canek.settings import FLAVORS
from gpucorrect.methods.design import Batch, Design
from gpucorrect.methods.variable_genes import ranking_groups

CPU = get_backend("cpu")


def run(adata, **options):
    return gpucorrect.canek(adata, device="cpu", copy=True, **options)


def many():
    return simulated(4000, n_batches=50, n_genes=400)


def merged(values, parts, reference, kept=None):
    """Shifts and gene vectors. The first 12 columns of `values` are the embedding."""
    rows, points = np.concatenate(parts), values[:, :12].copy()
    found = merge(CPU, points[rows], Runs.of(parts), points[reference], FLAVORS["calibrated"], precedent=1)
    ledger = Ledger(CPU, len(values))
    ledger.add(list(range(len(parts))), rows, reference, found, np.ones(len(parts), bool) if kept is None else kept)
    weights, vectors = ledger.weights(), np.zeros((ledger.n_clusters, values.shape[1]), np.float32)
    genes.fill_vectors(open_matrix(values, CPU), ledger.steps, weights, vectors)
    return weights @ np.hstack([ledger.shifts(), vectors])


@settings(max_examples=10)
@given(
    st.integers(0, 2**16),
    st.lists(st.tuples(st.sampled_from([1, 3, 25, 90, 300]), st.booleans()), min_size=1, max_size=5),
)
def test_wave_gives_each_batch_what_it_would_get_alone(seed, others):
    rng, (sizes, kept) = np.random.default_rng(seed), map(np.array, zip((60, True), *others, strict=True))
    reference, *parts = np.split(np.arange(200 + sizes.sum()), np.cumsum([200, *sizes[:-1]]))
    values = rng.normal(size=(200 + sizes.sum(), 70)).astype(np.float32)
    values[np.arange(len(values)), rng.integers(3, size=len(values))] += 12
    for rows in parts:
        values[rows] += rng.normal(0, rng.choice([0.2, 1, 4]), 70).astype(np.float32)
    alone = sum(merged(values, [rows], reference) for rows, keep in zip(parts, kept, strict=True) if keep)
    np.testing.assert_allclose(merged(values, parts, reference, kept), alone, atol=2e-3)


def test_many_batches_mix_in_few_waves(monkeypatch):
    waves = []
    monkeypatch.setattr(integration, "merge", lambda *arguments: waves.append(1) or merge(*arguments))
    adata = run(many())
    assert len(waves) < 20
    assert mixing_of(adata) > 0.95
    assert purity(adata.obsm["X_canek"], adata.obs["cell_type"]).min() > 0.97
    assert mixing(adata.layers["canek"], adata.obs["batch"], adata.obs["cell_type"]) > 0.9
    info, logged = adata.uns["canek"], log_normalized(adata.X)
    merges, clusters = info["merges"], info["clusters"]
    assert merges["cells"].tolist() == adata.obs["batch"].value_counts()[merges["batch"]].tolist()
    assert (clusters["parent"] < 0).groupby(clusters["merge"]).sum().tolist() == [1] * 49
    projected = (adata.layers["canek"] - info["pca"]["mean"]) @ info["pca"]["loadings"]
    np.testing.assert_allclose(projected, adata.obsm["X_canek"], atol=2e-3)
    np.testing.assert_allclose(uncorrected(adata), (logged - info["pca"]["mean"]) @ info["pca"]["loadings"], atol=2e-3)


@pytest.mark.parametrize("change", ["order and names", "threads", "dense", "small chunks", "no shared cells"])
def test_result_of_many_batches_does_not_depend_on(change, monkeypatch):
    adata, order = many(), np.arange(4000)
    expected = run(adata).layers["canek"]
    if change == "order and names":
        order = np.random.default_rng(0).permutation(4000)
        adata = adata[order].copy()
        adata.obs["batch"] = [name[::-1] for name in adata.obs["batch"]]
    elif change == "threads":
        monkeypatch.setenv("NUMBA_NUM_THREADS", "5")
    elif change == "dense":
        adata.X = adata.X.toarray()
    elif change == "small chunks":
        monkeypatch.setattr(CpuBackend, "chunk_bytes", lambda _: 400_000)
    else:
        monkeypatch.setattr(genes, "USES_WORTH_SHARING", np.inf)
    np.testing.assert_allclose(run(adata).layers["canek"], expected[order], atol=1e-4)


def test_type_that_late_batches_bring_is_aligned_among_them():
    composition = ((2, 2, 2, 0),) * 19 + ((1, 1, 1, 2),) * 8
    adata = run(simulated(5000, composition=composition, n_genes=1000, type_batch_effect=0.3), expression="none")
    late = adata[adata.obs["cell_type"] == "type3"]
    assert mixing_of(late) > 0.97
    assert purity(adata.obsm["X_canek"], adata.obs["cell_type"]).min() > 0.98


@pytest.mark.parametrize("n_pieces", [10, 17, 27])
def test_small_batches_of_one_type_wait_for_those_that_hold_both(public_data, n_pieces):
    adata = public_data("cell_lines")
    pieces = np.random.default_rng(0).integers(n_pieces, size=adata.n_obs)
    adata.obs["piece"] = pieces
    adata = run(adata, batch_key=["batch", "piece"], basis="X_pca")
    assert purity(adata.obsm["X_canek"], adata.obs["cell_type"]).min() > 0.99


@pytest.mark.parametrize("gap", [0, 12])
def test_populations_are_counted_rightly_in_batches_of_few_cells(gap):
    points = np.random.default_rng(0).normal(size=(20 * 24, 50)).astype(np.float32)
    points[::2, 0] += gap
    found = merge(CPU, points[24:], Runs(np.full(19, 24)), points[:24], FLAVORS["calibrated"])
    assert found.shape.populations(found.shape.shares).mean() == pytest.approx(2 if gap else 1, abs=0.15)


def test_mild_effect_of_small_batches_is_removed_once_another_batch_has_shown_one():
    rng = np.random.default_rng(0)
    sizes = [1500, 400, *[40] * 12]
    batches, types = np.repeat(np.arange(len(sizes)), sizes), rng.integers(3, size=sum(sizes))
    points = rng.normal(size=(len(types), 20)) + 12 * np.eye(20)[types]
    points[batches > 1, 5] += 2
    moved = {}
    for precedent in (0, 3):
        shifted = points + precedent * (batches == 1)[:, None] * np.eye(20)[6]
        adata = ad.AnnData(obs=pd.DataFrame({"batch": batches}, map(str, range(len(types)))), obsm={"X_pca": shifted})
        corrected = run(adata, basis="X_pca", hierarchical=False).obsm["X_canek"]
        moved[precedent] = (shifted - corrected)[batches > 1, 5].mean()
    assert moved[3] > moved[0] + 0.15


def test_mild_effect_that_no_small_batch_proves_alone_is_removed(monkeypatch):
    rng = np.random.default_rng(0)
    batches, types = np.repeat(np.arange(40), 50), rng.integers(3, size=2000)
    points = rng.normal(size=(2000, 30)) + 12 * np.eye(30)[types] + 2 * (batches % 2)[:, None] * np.eye(30)[5]
    adata = ad.AnnData(obs=pd.DataFrame({"batch": batches}, map(str, range(2000))), obsm={"X_pca": points})

    def gap_left():
        values = run(adata, basis="X_pca").obsm["X_canek"][:, 5]
        return values[batches % 2 == 1].mean() - values[batches % 2 == 0].mean()

    assert gap_left() < 0.3
    monkeypatch.setattr(integration, "pooled_evidence", lambda *_: 0)
    assert gap_left() > 1


def test_random_split_into_many_batches_is_left_alone():
    adata = simulated(2000, n_genes=1000, n_batches=1)
    adata.obs["batch"] = np.random.default_rng(0).integers(25, size=2000)
    assert np.abs(run(adata).layers["canek"] - log_normalized(adata.X)).mean() < 0.005


@given(st.lists(st.sampled_from([1, 19, 20, 700, 3000]), min_size=2, max_size=150))
def test_genes_are_ranked_in_whole_batches_of_useful_size(sizes):
    rows = np.split(np.arange(sum(sizes)), np.cumsum(sizes[:-1]))
    groups = ranking_groups(Design([Batch("", "", own, 0, False) for own in rows], sum(sizes)))
    of_batches = pd.Series([np.unique(groups[own]).item() for own in rows])
    small = np.array(sizes) < 20
    assert of_batches[small].nunique() <= 1
    assert of_batches[~small & (of_batches >= 0)].is_unique
    assert np.bincount(groups[groups >= 0]).all()
    assert groups.max() + 1 >= min(48, (~small).sum() + small.any())
