"""The scale is told from the values and from scanpy's notes, for each batch on its own."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import gpucorrect
from gpucorrect.api.batches import read_batches
from gpucorrect.api.expression import read_expression
from gpucorrect.backends import get_backend
from gpucorrect.datasets import simulate
from gpucorrect.errors import InputError


def to_total(values, total=None):
    totals = values.sum(axis=1, keepdims=True)
    return values / np.maximum(totals, 1e-9) * (total or np.median(totals))


def ambient_removed(counts):
    return counts * np.random.default_rng(0).uniform(0.7, 1, counts.shape)


def logged(counts):
    return np.log1p(to_total(counts, 1e4))


def with_residue(values):
    return np.where(np.random.default_rng(0).random(values.shape) < 0.01, -1e-7, values)


def unit_variance(values):
    return values / np.maximum(values.std(axis=0, ddof=1), 1e-9)


RECIPES = {
    "counts": ("counts", lambda x: x),
    "ambient RNA removed": ("linear", ambient_removed),
    "rounding residue": ("linear", lambda x: with_residue(ambient_removed(x))),
    "to the median total": ("linear", to_total),
    "fractions": ("linear", lambda x: to_total(ambient_removed(x), 1)),
    "log": ("log", logged),
    "log with residue": ("log", lambda x: with_residue(logged(x))),
    "log of some genes": ("log", lambda x: logged(ambient_removed(x))[:, ::2]),
    "log2 CPM": ("log", lambda x: np.log2(1 + to_total(x, 1e6))),
    "log of counts": ("log", np.log1p),
    "log with equal totals": ("log", lambda x: to_total(np.log1p(to_total(x)))),
    "not centred": ("scaled", lambda x: unit_variance(logged(x))),
    "not centred, clipped": ("scaled", lambda x: unit_variance(logged(x)).clip(max=10)),
    "centred": ("scaled", lambda x: unit_variance(logged(x) - logged(x).mean(axis=0))),
}


def deep_and_shallow(adata):
    counts = sp.csr_matrix(adata.X).toarray().astype(float)
    panel = np.argsort(-counts.sum(axis=0) * (counts.max(axis=0) <= 30))[:400]
    return {"deep": counts[:, np.argsort(-counts.sum(axis=0))[:2000]], "shallow": counts[:, panel]}, adata.obs[
        ["batch"]
    ]


@pytest.fixture(scope="module")
def simulated():
    return deep_and_shallow(simulate(600, 3, n_genes=1000))


@pytest.fixture(scope="module", params=["simulated", "baron_mouse", "kang_donors"])
def source(request):
    if request.param == "simulated":
        return request.getfixturevalue("simulated")
    return deep_and_shallow(request.getfixturevalue("public_data")(request.param)[::3])


def read(values, obs, normalize="auto", **notes):
    adata = ad.AnnData(sp.csr_matrix(values, dtype=np.float32), obs=obs, **notes)
    options = {"layer": None, "normalize": normalize, "batches": read_batches(adata, "batch")}
    return read_expression(adata, adata.X, get_backend("cpu"), **options)


@pytest.mark.parametrize("depth", ["deep", "shallow"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_the_scale_is_told_from_the_values(recipe, depth, source):
    (scale, make), (counts, obs) = RECIPES[recipe], source
    found = read(make(counts[depth]), obs)
    assert (found.scale, found.normalized) == (scale, scale in ("counts", "linear"))


@given(st.sampled_from(list(RECIPES)), st.integers(0, 1000), st.integers(0, 3000))
def test_order_and_empty_droplets_do_not_matter(simulated, recipe, seed, n_empty):
    (scale, make), (counts, obs) = RECIPES[recipe], simulated
    values = sp.csr_matrix(make(counts["deep"]))
    values = sp.vstack([values, sp.csr_matrix((n_empty, values.shape[1]))], format="csr")
    order = np.random.default_rng(seed).permutation(values.shape[0])
    batches = np.resize(obs["batch"].to_numpy(str), len(order))[order]
    assert read(values[order], pd.DataFrame({"batch": batches}, order.astype(str))).scale == scale


@pytest.mark.parametrize("depth", ["deep", "shallow"])
@pytest.mark.parametrize("others", [lambda x: x, ambient_removed, to_total])
def test_one_logged_batch_is_named(others, depth, source):
    counts, obs = source
    odd = (obs["batch"] == obs["batch"].iloc[-1]).to_numpy()
    values = np.where(odd[:, None], logged(counts[depth]), others(counts[depth]))
    with pytest.raises(InputError, match=f"different scales.*batch '{obs['batch'].iloc[-1]}' holds log values"):
        read(values, obs)
    assert not read(values, obs, normalize=False).normalized


def test_counts_below_zero_are_refused(simulated):
    values = ambient_removed(simulated[0]["deep"])
    values[::50, 7] = -0.5
    with pytest.raises(InputError, match="unlogged values, of which some are negative"):
        read(values, simulated[1])


def test_residue_in_an_empty_cell_stays_finite(simulated):
    values = ambient_removed(simulated[0]["deep"])
    values[0] = np.pad([3e-7, -2e-7], (0, values.shape[1] - 2))
    assert np.isfinite(read(values, simulated[1]).matrix.take(np.arange(5)).data).all()


def test_scanpys_note_of_scaling_holds_for_a_subset_but_not_for_restored_values(simulated):
    counts, obs = simulated
    values, rows = logged(counts["deep"]), (obs["batch"] != "batch0").to_numpy()
    var = pd.DataFrame({"std": values.std(axis=0).clip(1e-9)}, map(str, range(values.shape[1])))
    assert read(unit_variance(values)[rows], obs[rows], var=var).scale == "scaled"
    assert read(logged(ambient_removed(counts["deep"])) * 0.9, obs, var=var).scale == "log"


def test_scanpys_note_of_a_logarithm(simulated):
    counts, obs = simulated
    note = {"uns": {"log1p": {"base": None}}}
    assert read(counts["deep"], obs, **note).normalized
    assert read(ambient_removed(counts["deep"]), obs, **note).normalized
    with pytest.raises(InputError, match=r"may or may not be logged.*normalize=True or False"):
        read(ambient_removed(counts["shallow"]), obs, **note)


def test_a_missing_matrix_lists_the_layers(simulated):
    counts, obs = simulated
    with pytest.raises(InputError, match=r"layers \('counts'\)"):
        gpucorrect.canek(ad.AnnData(obs=obs, layers={"counts": counts["deep"]}))


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_streamed_matrix_is_judged_alike_in_one_pass(recipe, simulated):
    (scale, make), (counts, obs), reads = RECIPES[recipe], simulated, []
    values = da.from_array(make(counts["deep"]).astype(np.float32), chunks=(100, -1))
    adata = ad.AnnData(values.map_blocks(lambda chunk: reads.append(1) or chunk, meta=values._meta), obs=obs)
    options = {"layer": None, "normalize": "auto", "batches": read_batches(adata, "batch")}
    assert read_expression(adata, adata.X, get_backend("cpu"), **options).scale == scale
    assert len(reads) == values.numblocks[0]


@pytest.mark.parametrize(
    ("most", "odd"), [(logged, ambient_removed), (to_total, logged), (logged, RECIPES["centred"][1])]
)
def test_one_odd_batch_among_many(most, odd, simulated):
    counts, batches = simulated[0]["deep"], np.arange(600) % 20
    values = np.where((batches == 11)[:, None], odd(counts), most(counts))
    with pytest.raises(InputError, match="batch '11' holds"):
        read(values, simulated[1].assign(batch=batches))
