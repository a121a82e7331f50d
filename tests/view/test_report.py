import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from canek_helpers import log_normalized

import gpucorrect
from gpucorrect import metrics
from gpucorrect.errors import InputError
from gpucorrect.metrics.losses import find_losses
from gpucorrect.metrics.table import Comparison
from gpucorrect.report import write_report
from gpucorrect.report.findings import findings
from gpucorrect.report.words import score_text


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))
        images = [value.removeprefix("data:image/svg+xml;base64,") for name, value in self.attributes if name == "src"]
        self.images = [ElementTree.fromstring(base64.b64decode(image, validate=True)) for image in images]

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def said(adata, **options):
    comparison = Comparison(adata, **options)
    return findings(comparison, comparison.table(), find_losses(comparison))


@pytest.mark.parametrize("label_key", [None, "cell_type"])
def test_the_page_is_self_contained_and_holds_the_table(corrected, tmp_path, label_key):
    table = write_report(corrected, tmp_path / "report.html", label_key=label_key)
    page = Page(tmp_path / "report.html")
    pd.testing.assert_frame_equal(table, metrics.compare(corrected, label_key=label_key))
    assert all(score_text(value) in page.text for value in table.to_numpy().ravel())
    assert ("Purity" in page.text) == (label_key is not None)
    assert len(page.images) == 2
    assert not page.tags & {"script", "link", "a"}
    changes = gpucorrect.corrected(corrected) - log_normalized(corrected.X)
    sizes = np.sqrt((changes**2).mean(axis=0))
    assert f"{corrected.var_names[sizes.argmax()]} {sizes.max():.2f}" in page.text
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


def test_genes_that_a_batch_lacks_are_listed(tmp_path):
    adata = gpucorrect.datasets.simulate(450, n_genes=80)
    adata.X = adata.X.toarray()
    adata.X[:, :3] = 4 * (adata.obs[["batch"]].to_numpy() != ["batch1", "batch1", "batch2"])
    write_report(gpucorrect.canek(adata, copy=True), tmp_path / "report.html")
    text = Page(tmp_path / "report.html").text
    assert "3 genes are on in some batches" in text
    assert "gene0, gene1Off in batch1" in text
    assert "gene2Off in batch2" in text


def test_names_stay_text(made_up, tmp_path):
    names = ["<script>a()</script>", '"><b onclick=a()>', "{{ 7*7 }} &amp;", "样本 $\\x$", "bell\x07"]
    source = made_up(names, doubtful=[1, 2], labels=["<u>", "_under", "</svg>"])
    genes = pd.DataFrame(index=["<i>gene</i>"])
    adata = ad.AnnData(obs=source.obs, var=genes, obsm=source.obsm, uns=source.uns)
    adata.uns["canek"]["on_off"] = {"genes": ["<i>gene</i>"], "batches": names, "off": np.arange(5)[:, None] < 2}
    adata.obs["<em>"], adata.obsm["X_<q>"] = adata.obs["type"], adata.obsm["X_canek"]
    write_report(adata, tmp_path / "report.html", label_key="<em>")
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"script", "b", "u", "i", "em", "q"}
    assert all(name in page.text for name in [*names, "<i>gene</i>", "<em>", "X_<q>"])
    drawn = {text.text for text in page.images[0].iterfind(".//{*}text")}
    assert {*names[:4], "<u>", "_under", "</svg>"} <= drawn


def test_data_that_was_never_corrected_gets_a_page(tmp_path):
    write_report(gpucorrect.datasets.simulate(100, n_genes=60), tmp_path / "report.html")
    assert "There is no corrected embedding." in Page(tmp_path / "report.html").text


def test_the_page_never_replaces_the_open_file(made_up, tmp_path):
    made_up(["a", "b"]).write_h5ad(path := tmp_path / "in.h5ad")
    adata = ad.read_h5ad(path, backed="r")
    with pytest.raises(InputError, match="would change the input"):
        write_report(adata, path)
    adata.file.close()


def test_ambiguous_merges_come_first_and_are_named(made_up):
    first, *rest = said(made_up(["a", "b", "c", "d"], doubtful=[2]), label_key="type")
    assert (first.tone, first.headline) == ("warning", "1 of 3 merges is ambiguous.")
    assert first.detail.startswith("For 'c', the data cannot tell")
    assert [finding.tone for finding in rest] == ["good", "good", "note"]
    assert "1 of 9 clusters is distrusted" in rest[-1].headline
    assert "'t2'" in rest[-1].detail
    assert {finding.tone for finding in said(made_up(["a", "b", "c"], 30))} == {"good"}


def test_a_batch_that_was_left_apart_is_not_said_to_be_corrected(made_up):
    adata = made_up(["a", "b", "c"], 30, doubtful=[2])
    adata.uns["canek"]["merges"]["kept_apart"] = [False, True]
    first, *rest = said(adata)
    assert (first.headline, first.detail[:7]) == ("1 of 2 merges is ambiguous, and left uncorrected.", "For 'c'")
    assert {finding.tone for finding in rest} == {"good"}


def test_a_lazily_read_result_gives_the_same_page(corrected, tmp_path):
    pytest.importorskip("xarray")
    corrected.write_h5ad(tmp_path / "out.h5ad")
    with h5py.File(tmp_path / "out.h5ad") as file:
        write_report(ad.experimental.read_lazy(file), tmp_path / "lazy.html", label_key="cell_type")
    write_report(ad.read_h5ad(tmp_path / "out.h5ad"), tmp_path / "loaded.html", label_key="cell_type")
    assert (tmp_path / "lazy.html").read_bytes() == (tmp_path / "loaded.html").read_bytes()


def test_merged_cell_types_are_named(made_up):
    adata = made_up(["a", "b"], 30)
    adata.obsm["X_pca"] = adata.obsm["X_canek"].copy()
    adata.obsm["X_canek"][adata.obs["type"] == "t2"] += [0, 10, -10, 0]
    first = said(adata, label_key="type", before="X_pca")[0]
    assert first.tone == "warning"
    assert [name in first.detail for name in ("'t0'", "'t1'", "'t2'")] == [False, True, True]


@pytest.mark.parametrize(("n_batches", "headline"), [(2, "stay largely apart"), (12, "mix, but not evenly")])
def test_two_groups_of_batches_that_lie_apart_are_not_called_mixed(made_up, n_batches, headline):
    adata = made_up([f"b{number}" for number in range(n_batches)], 40)
    adata.obsm["X_canek"][:, 3] += 5 * (adata.obs["batch"].cat.codes % 2)
    assert any(headline in finding.headline for finding in said(adata, label_key="type"))


def headlines(adata, **options):
    return {finding.headline: finding for finding in said(adata, **options)}


@pytest.fixture
def study(made_up):
    """Six donors, of which the last three are cases."""
    adata = made_up(list("abcdef"), 60)
    number = adata.obs["batch"].cat.codes.to_numpy()
    adata.obs = adata.obs.assign(condition=np.where(number < 3, "well", "ill"), alias=adata.obs["batch"])
    return adata


CONFOUNDED = "'condition' is confounded with the batches."


def test_a_confounded_condition_is_found_and_drawn(study, tmp_path):
    found = headlines(study)[CONFOUNDED]
    assert (found.tone, "within='condition'" in found.detail) == ("warning", True)
    study.obs["chemistry"] = study.obs["condition"].map({"well": "v2", "ill": "v3"})
    assert "coincides with 'chemistry'" in headlines(study)[CONFOUNDED].detail
    write_report(study, tmp_path / "report.html")
    drawn = {text.text for image in Page(tmp_path / "report.html").images for text in image.iterfind(".//{*}text")}
    assert {name for name in drawn if name.startswith("by ")} == {"by batch", "by condition", "by chemistry"}


def test_a_paired_condition_is_not_confounded_and_any_column_can_be_named(study):
    study.obs["x"], study.obs["condition"] = study.obs["condition"], np.arange(study.n_obs) % 2
    assert not any("confounded" in headline for headline in headlines(study))
    assert headlines(study, design="x")["'x' is confounded with the batches."].tone == "warning"


def test_the_levels_of_within_are_reported(study, tmp_path):
    info = study.uns["canek"]
    info["params"]["within"] = "condition"
    assert "chance differences" in headlines(study)[CONFOUNDED].detail  # a result that has no table of levels
    info["levels"] = pd.DataFrame({"level": ["ill", "well"], "n_batches": 3, "kept": [0.91, 0.37], "separable": True})
    found = headlines(study)[CONFOUNDED]
    assert (found.tone, "91% for 'ill', 37% for 'well'" in found.detail) == ("note", True)
    write_report(study, tmp_path / "report.html")
    assert "well337%" in Page(tmp_path / "report.html").text
    info["levels"]["separable"] = [True, False]
    assert said(study)[0].detail.startswith("For 'well', the difference from the other levels was kept whole")
    study.obs["condition"] = np.where(study.obs["batch"] == "a", "well", "ill")
    found = headlines(study)[CONFOUNDED]
    assert (found.tone, "single batch in 'well'" in found.detail) == ("warning", True)


def test_a_lost_population_comes_first_and_nothing_reassures(study, tmp_path):
    hit = (study.obs["condition"] == "ill") & (study.obs["type"] == "t0") & (np.arange(study.n_obs) % 60 < 25)
    counts = np.random.default_rng(0).poisson(3 + 20 * np.outer(hit, np.arange(30) == 0)).astype("f4")
    adata = ad.AnnData(counts, obs=study.obs, obsm=study.obsm, uns=study.uns)
    adata.var_names = ["<b>ISG15", *adata.var_names[1:]]
    adata.obsm["X_pca"] = adata.obsm["X_canek"] + np.outer(hit, [0, 0, 0, 2])
    first, *rest = said(adata, before="X_pca", label_key="type")
    assert first.headline == "A population with more <b>ISG15 is no longer distinct in 'X_canek'."
    assert "75 cells (mostly 't0')" in first.detail
    assert "All are 'ill' in 'condition'" in first.detail
    assert [finding.headline for finding in rest if finding.tone == "good"] == ["Batches mix well in 'X_canek'."]
    write_report(adata, tmp_path / "report.html", before="X_pca")
    page = Page(tmp_path / "report.html")
    assert ("b" not in page.tags, "3 of 6 batches need a look" in page.text) == (True, True)


def test_one_batch_that_stays_apart_is_named(made_up, tmp_path):
    adata = made_up([f"b{number}" for number in range(12)], 30, doubtful=[3])
    adata.obsm["X_canek"][adata.obs["batch"] == "b7", 3] += 5
    assert "'b7' lie" in headlines(adata)["1 of 12 batches is still apart in 'X_canek'."].detail
    write_report(adata, tmp_path / "report.html", label_key="type")
    text = " ".join(Page(tmp_path / "report.html").text.split())
    assert "2 of 12 batches need a look" in text
    assert "b7 Stays apart." in text
    assert "33% of its cells (t2) have no sure match" in text


def test_scores_on_the_labels_that_guided_a_correction_are_called_unfair(study):
    study.uns["canek"]["params"]["labels"] = "type"
    assert headlines(study, label_key="type")["'X_canek' was guided by the labels in 'type'."].tone == "warning"
    assert not any("guided" in headline for headline in headlines(study))


def test_a_result_of_format_1_gets_a_page(tmp_path):
    adata = ad.read_h5ad(Path(__file__).parents[1] / "expression" / "format1.h5ad")
    write_report(adata, tmp_path / "report.html")
    assert "Batches to look at" in Page(tmp_path / "report.html").text


def test_doubts_are_reported_for_a_method_without_clusters(made_up, tmp_path):
    adata = made_up(["a", "b", "c"], 30, doubtful=[2])
    adata.obsm["X_pca"] = adata.obsm["X_canek"]
    del adata.uns["canek"]["clusters"], adata.uns["canek"]["shifts"], adata.obsm["canek_weights"]
    write_report(adata, tmp_path / "report.html", label_key="type")
    assert "c Ambiguous." in " ".join(Page(tmp_path / "report.html").text.split())
