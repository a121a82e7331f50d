"""Several batch columns: samples nested in studies, and donors crossed with chemistries."""

import numpy as np
import pytest
from canek_helpers import corrected, mixing, simulated, uncorrected

import gpucorrect

N_DIMS = 25


def atlas(size=12, n_samples=20, crossed=False, seed=0):
    """Two studies whose effect differs between five types, in samples too small to show that."""
    rng, n_cells = np.random.default_rng(seed), 2 * n_samples * size
    study, sample = np.divmod(np.arange(n_cells) // size, n_samples)
    sample += 0 if crossed else study * n_samples
    types = rng.integers(5, size=n_cells)
    effects = rng.normal(0, 1, (2, 1, N_DIMS)) + rng.normal(0, 0.7, (2, 5, N_DIMS))
    points = 12 * np.eye(N_DIMS)[types] + effects[study, types] + rng.normal(0, 0.2, (2 * n_samples, N_DIMS))[sample]
    return (points + rng.normal(size=points.shape)).astype(np.float32), {"study": study, "sample": sample}, types


@pytest.mark.parametrize("crossed", [False, True])
def test_small_samples_borrow_their_studys_effect(crossed):
    points, obs, types = atlas(crossed=crossed)
    combined = obs["study"] * 100 + obs["sample"]
    flat, nested = (
        corrected(points, combined, obs=obs, batch_key=key).obsm["X_canek"] for key in ("batch", ["study", "sample"])
    )
    assert mixing(nested, obs["study"], types) > max(0.93, mixing(flat, obs["study"], types) + 0.05)
    assert mixing(nested, obs["sample"], types) > 0.95


def test_the_slots_hold_both_passes():
    points, obs, _ = atlas(30, 4)
    adata = corrected(points, obs["sample"], obs=obs, batch_key=["study", "sample"])
    np.testing.assert_allclose(uncorrected(adata), points, atol=1e-4)
    info = adata.uns["canek"]
    clusters, merges = info["clusters"], info["merges"].set_index("batch")
    assert len(clusters) == adata.obsm["canek_weights"].shape[1] == len(info["centers"])
    assert set(clusters["batch"][clusters["merge"] < 0]) == {"0", "1"}
    assert len(merges) == 8
    moved = (adata.obsm["X_canek"] - points)[obs["sample"] == 0].mean(axis=0)
    assert merges.loc["0_0", "shift"] == pytest.approx(np.linalg.norm(moved), rel=0.1)
    has_parent = clusters["parent"] >= 0
    assert (clusters["batch"][clusters["parent"][has_parent]].to_numpy() == clusters["batch"][has_parent]).all()


def test_a_fixed_sample_stays():
    points, obs, types = atlas(60, 3)
    found = corrected(points, obs["sample"], obs=obs, batch_key=["study", "sample"], reference=(0, 1)).obsm["X_canek"]
    np.testing.assert_array_equal(found[obs["sample"] == 1], points[obs["sample"] == 1])
    assert mixing(found, obs["study"], types) > 0.9


def test_order_of_cells_and_columns_plays_no_part():
    points, obs, _ = atlas(30, 4)
    order = np.random.default_rng(0).permutation(len(points))
    first = corrected(points, obs["sample"], obs=obs, batch_key=["study", "sample"])
    shuffled = {column: 9 - values[order] for column, values in obs.items()}
    second = corrected(points[order], obs["sample"], obs=shuffled, batch_key=["sample", "study"])
    np.testing.assert_allclose(second.obsm["X_canek"], first.obsm["X_canek"][order], atol=1e-4)


def test_a_column_that_joins_no_batches_changes_nothing():
    adata = simulated()
    adata.obs["lab"], adata.obs["run"] = "one", adata.obs["batch"]
    plain, named = (gpucorrect.canek(adata, key, copy=True) for key in ("batch", ["lab", "batch", "run"]))
    np.testing.assert_array_equal(plain.obsm["X_canek"], named.obsm["X_canek"])
