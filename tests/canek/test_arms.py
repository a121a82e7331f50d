"""`within=` where the levels share no batch: only what the replicates cannot explain is kept."""

import logging

import numpy as np
import pytest
from canek_helpers import corrected, mixing
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from gpucorrect.methods.arms.replicates import Replicates
from gpucorrect.methods.arms.significance import chance_of_vectors, differing_genes

N_DIMS = 25
AXES = 5 * np.eye(N_DIMS)


class Study:
    """Samples of three types. `rows` gives each sample's columns, and `effect(row, type)` its true change."""

    def __init__(self, rows, effect=lambda row, kind: 0, seed=0, spreads=None):
        rng, size = np.random.default_rng(seed), 100
        shifts = {
            (column, value): rng.normal(0, spread, N_DIMS)
            for column, spread in (spreads or {"batch": 0.6}).items()
            for value in sorted({row[column] for row in rows})
        }
        centers = [
            2 * AXES[kind] + effect(row, kind) + sum(shifts.get(item, 0) for item in row.items())
            for row in rows
            for kind in range(3)
        ]
        self.types = np.tile(np.arange(3).repeat(size), len(rows))
        self.obs = {column: np.repeat([row[column] for row in rows], 3 * size) for column in rows[0]}
        self.points = (np.repeat(centers, size, axis=0) + rng.normal(size=(len(self.types), N_DIMS))).astype("f4")

    def run(self, **options):
        self.adata = corrected(self.points, self.obs["batch"], within="level", obs=self.obs, **options)
        self.result = self.adata.obsm["X_canek"]
        return self.adata.uns["canek"]["levels"].set_index("level")

    def difference(self, first, second, kind):
        """In radii."""
        means = [self.result[(self.obs["level"] == level) & (self.types == kind)].mean(0) for level in (first, second)]
        return (means[1] - means[0]) / 5

    def gap(self, first, second, kind=0):
        return np.linalg.norm(self.difference(first, second, kind))


def donors(**counts):
    return [{"batch": f"{level}{n}", "level": level} for level, count in counts.items() for n in range(count)]


@pytest.mark.parametrize("seed", range(3))
def test_arms_that_differ_only_by_their_batches_meet(seed):
    study = Study(donors(case=4, control=4), seed=seed)
    levels = study.run()
    assert study.gap("case", "control") < 0.1
    assert mixing(study.result, study.obs["level"], study.types) > 0.95
    assert levels["separable"].all()
    assert levels["kept"].max() < 0.2


def test_an_effect_on_one_type_is_kept_while_the_others_meet():
    study = Study(donors(case=4, control=4), lambda row, kind: (row["level"] == "case" and kind == 1) * 0.6 * AXES[9])
    study.run()
    assert study.difference("control", "case", 1)[9] == pytest.approx(0.6, abs=0.09)
    assert study.gap("control", "case", 0) < 0.15


def test_an_effect_on_all_types_is_kept():
    study = Study(donors(case=4, control=4), lambda row, _: (row["level"] == "case") * 2 * AXES[9])
    assert study.run()["kept"].min() > 0.9
    assert study.difference("control", "case", 0)[9] == pytest.approx(2, abs=0.25)


def test_an_effect_in_a_third_arm_invents_none_between_the_other_two():
    study = Study(donors(healthy=4, mild=4, severe=4), lambda row, _: (row["level"] == "severe") * 2 * AXES[9])
    study.run()
    assert study.gap("healthy", "mild") < 0.15
    assert study.difference("healthy", "severe", 0)[9] > 1.7


def test_a_paired_arm_keeps_its_own_small_difference_beside_an_unpaired_one():
    paired = [{"batch": f"patient{n}", "level": level} for n in range(4) for level in ("before", "after")]
    study = Study(paired + donors(healthy=4), lambda row, _: (row["level"] == "after") * 0.25 * AXES[9])
    study.run()
    assert study.difference("before", "after", 0)[9] == pytest.approx(0.25, abs=0.05)
    assert study.gap("before", "healthy") < 0.3


def test_a_level_with_one_batch_is_left_and_named(caplog):
    study = Study(donors(case=1, control=4))
    with caplog.at_level(logging.WARNING, "gpucorrect"):
        levels = study.run()
    assert "'case' has a single batch" in caplog.text
    assert not levels["separable"].any()
    assert (levels["kept"] == 1).all()
    np.testing.assert_array_equal(study.result[:300], study.points[:300])


def test_paired_levels_are_separable_and_kept_whole(caplog):
    study = Study([{"batch": f"donor{n}", "level": level} for n in range(3) for level in "ab"])
    with caplog.at_level(logging.WARNING, "gpucorrect"):
        levels = study.run()
    assert levels["separable"].all()
    assert (levels["kept"] == 1).all()
    assert "within" not in caplog.text


@pytest.mark.parametrize("options", [{"reference": "control0"}, {"hierarchical": False}])
def test_the_other_arm_follows_a_fixed_batch(options):
    study = Study(donors(case=4, control=4))
    study.run(**options)
    fixed = study.obs["batch"] == options.get("reference", "case0")
    np.testing.assert_array_equal(study.result[fixed], study.points[fixed])
    assert study.gap("case", "control") < 0.15


def test_fixed_batches_in_both_arms_are_not_separable():
    assert not Study(donors(case=3, control=3)).run(reference=["case0", "control0"])["separable"].any()


def test_studies_are_the_replicates_where_each_has_one_level():
    rows = [row | {"study": row["level"] + str(n // 4)} for n, row in enumerate(donors(case=12, control=12))]
    study = Study(rows, spreads={"study": 0.6, "batch": 0.1})
    study.run(batch_key=["study", "batch"])
    assert study.gap("case", "control") < 0.15
    study.run()
    assert study.gap("case", "control") > 0.3
    rows = [row | {"study": row["level"]} for row in rows]
    assert not Study(rows).run(batch_key=["study", "batch"])["separable"].any()


def test_a_column_that_spans_the_arms_does_not_hide_an_effect():
    rows = [row | {"site": str(n % 2)} for n, row in enumerate(donors(case=4, control=4))]
    study = Study(rows, lambda row, _: (row["level"] == "case") * 0.4 * AXES[9], spreads={"site": 1.5, "batch": 0.1})
    study.run(batch_key=["site", "batch"])
    assert study.difference("control", "case", 0)[9] == pytest.approx(0.4, abs=0.08)


def replicates_of(*counts):
    arms, no = np.repeat(np.arange(len(counts)), counts), np.zeros(len(counts), bool)
    return Replicates(np.arange(len(arms)), arms, np.zeros((len(arms), 0)), no, no)


@settings(max_examples=20)
@given(st.integers(2, 6), st.integers(2, 6), st.integers(0, 1000))
def test_one_dimension_gives_students_test(first, second, seed):
    values = np.random.default_rng(seed).normal(size=(first + second, 1))
    found = chance_of_vectors(replicates_of(first, second).compare(values, np.full(len(values), 50.0)))
    assert found[0, 1] == pytest.approx(stats.ttest_ind(values[:first, 0], values[first:, 0]).pvalue)


@pytest.mark.parametrize("decay", [0, 1, 3])
def test_chance_is_calibrated_however_few_directions_vary(decay):
    rng, replicates, scales = np.random.default_rng(0), replicates_of(4, 4), np.arange(1, 31) ** (-decay / 2)
    found = [replicates.compare(rng.normal(size=(8, 30)) * scales, np.full(8, 50.0)) for _ in range(500)]
    assert 0.02 < np.mean([chance_of_vectors(one)[0, 1] < 0.05 for one in found]) < 0.1


def test_genes_are_found_at_the_stated_rate_and_seldom_with_no_effect():
    rng, replicates, changed = np.random.default_rng(0), replicates_of(3, 3), np.arange(1000) < 100

    def found(effect):
        scales = rng.lognormal(0, 0.3, 1000)
        values = (rng.normal(size=(6, 1000)) + effect * np.outer(replicates.arms, changed)) * scales
        return differing_genes(replicates.compare(values, np.full(6, 50.0)), np.zeros(1000))[:, 0, 1]

    assert sum(found(0).any() for _ in range(50)) <= 2
    hits = found(5)
    assert hits[changed].mean() > 0.9
    assert hits[~changed].sum() < 0.2 * hits.sum()
