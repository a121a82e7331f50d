import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text
from sklearn.manifold import trustworthiness

import gpucorrect
from gpucorrect import pl
from gpucorrect.backends import get_backend
from gpucorrect.errors import InputError
from gpucorrect.pl.layout import flatten
from gpucorrect.pl.style import palette

ODD_NAMES = ["_control", r"$\frac{a$", "$1 to $2"]


def texts(figure):
    figure.canvas.draw()
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible()]


def same_color_share(axes):
    """Of each drawn cell and the nearest one in the picture."""
    dots = axes.collections[0]
    nearest = get_backend("cpu").neighbors(np.asarray(dots.get_offsets(), np.float32), None, 1)[0][:, 0]
    return (dots.get_facecolors() == dots.get_facecolors()[nearest]).all(axis=1).mean()


def test_before_and_after_shows_batches_mixing_and_types_staying_apart(corrected):
    figure = pl.before_after(corrected, label_key="cell_type")
    batch_before, batch_after, type_before, type_after = map(same_color_share, figure.axes)
    assert batch_after < 0.6
    assert min(batch_before, type_before, type_after) > 0.95
    assert {"Before", "After: X_canek", "batch2", "type2"} <= set(texts(figure))


def test_layouts_keep_neighbors_and_repeat():
    rng, backend = np.random.default_rng(0), get_backend("cpu")
    points = (rng.normal(size=(600, 12)) + 6 * np.eye(12)[np.arange(600) % 12]).astype(np.float32)
    graph, again = flatten(backend, [points, points], "neighbors", 0)
    (axes,) = flatten(backend, [points], "pca", 0)
    assert trustworthiness(points, graph) > 0.95 > trustworthiness(points, axes)
    np.testing.assert_array_equal(graph, again)
    np.testing.assert_array_equal(flatten(backend, [points[:, :2].copy()], "neighbors", 0)[0], points[:, :2])
    for flat in (np.ones((60, 5), np.float32), np.outer(np.arange(60), [1, 0, 0]).astype(np.float32)):
        assert np.isfinite(flatten(backend, [flat], "neighbors", 0)[0]).all()


def test_a_sample_keeps_rare_labels(made_up):
    adata = made_up(["a", "b"], 500)
    adata.obs["type"] = ["rare"] * 5 + [None] * 95 + ["common"] * 2900
    figure = pl.before_after(adata, label_key="type", n_cells=100)
    colors = figure.axes[-1].collections[0].get_facecolors()[:, :3]
    assert 100 < len(colors) <= 105
    assert (colors == palette(2)[1]).all(axis=1).sum() == 5
    assert "no label" in texts(figure)


def test_500_batches_stay_readable(made_up):
    adata = made_up([f"b{number}" for number in range(500)], 10, doubtful=[77, 411])
    figure = pl.before_after(adata, n_cells=600)
    assert "the other 480" in texts(figure)
    assert len(figure.axes[1].get_legend().get_texts()) == 21
    assert "500 batches, by their median" in texts(pl.correction_size(adata, n_cells=600))
    figure = pl.merges(adata)
    assert len(figure.axes) == 12
    ambiguous = [axes.get_title().split("\n")[0] for axes in figure.axes if "AMBIGUOUS" in axes.get_title()]
    assert ambiguous == ["77. b77", "411. b411"]
    assert [axes.get_title().split("\n")[0] for axes in pl.merges(adata, batches="b300").axes] == ["300. b300"]


@pytest.mark.parametrize("n", [2, 20, 21, 500])
def test_colors_are_distinct(n):
    assert len(np.unique(palette(n).round(3), axis=0)) == n + 1


def test_correction_sizes_are_the_stored_ones(made_up):
    left, right = pl.correction_size(made_up(["a", "b", "c"])).axes[:2]
    assert sorted(left.collections[0].get_array()) == [0] * 30 + [1] * 30 + [2] * 30
    assert [label.get_text() for label in right.get_yticklabels()] == ["a", "b", "c"]
    assert right.collections[1].get_offsets()[:, 0].tolist() == [0, 1, 2]


def test_a_merge_shows_its_tree_pairs_and_distrusted_clusters(made_up):
    calm, doubtful = pl.merges(made_up(["a", "b", "c"], doubtful=[2]), label_key="type").axes
    assert [text.get_text() for text in calm.texts] == ["70", "830", "2.4k"]
    assert [text.get_text() for text in doubtful.texts] == ["70", "830", "2.4k", "t2"]
    edges, trusted, distrusted = doubtful.collections
    assert (len(edges.get_segments()), len(trusted.get_offsets()), len(distrusted.get_offsets())) == (2, 2, 1)


def test_names_stay_text(made_up):
    adata = made_up(["first", *ODD_NAMES], doubtful=[1], labels=ODD_NAMES[::-1])
    adata.obs["$^$"], adata.obsm["X_$_$"] = adata.obs["type"], adata.obsm["X_canek"]
    figures = [pl.before_after(adata, label_key="$^$"), pl.correction_size(adata), pl.merges(adata, label_key="$^$")]
    for figure in figures:
        drawn = "\n".join(texts(figure))
        assert all(name in drawn for name in ODD_NAMES)
        assert not any(text.get_parse_math() for text in figure.findobj(Text) if "$" in text.get_text())


def test_a_reloaded_subset_can_be_drawn(corrected, tmp_path):
    corrected.write_h5ad(tmp_path / "out.h5ad")
    adata = ad.read_h5ad(tmp_path / "out.h5ad")
    subset = adata[adata.obs["batch"] != "batch1", :10]
    assert "batch1" not in texts(pl.before_after(subset, layout="pca"))
    sizes = pl.correction_size(subset).axes[0].collections[0].get_array()
    expected = np.linalg.norm(subset.obsm["canek_weights"] @ adata.uns["canek"]["shifts"], axis=1)
    np.testing.assert_allclose(np.sort(sizes), np.sort(expected), rtol=1e-4)
    assert len(pl.merges(subset, label_key="cell_type").axes) == 3


def test_scaeqn_is_drawn_in_genes_and_has_no_merges():
    pytest.importorskip("torch")
    adata = gpucorrect.datasets.simulate(200, 2, n_genes=300, n_types=2)
    gpucorrect.scaeqn(adata, max_steps=5)
    assert "After: X_scaeqn" in texts(pl.before_after(adata))
    sizes = pl.correction_size(adata).axes[0].collections[0].get_array()
    logged = np.log1p(1e4 * adata.X.toarray() / adata.X.toarray().sum(axis=1, keepdims=True))
    expected = np.linalg.norm(gpucorrect.corrected(adata, key="scaeqn") - logged, axis=1)
    np.testing.assert_allclose(np.sort(sizes), np.sort(expected), rtol=1e-3, atol=1e-5)
    with pytest.raises(InputError, match="Only Canek"):
        pl.merges(adata)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda a: pl.before_after(ad.AnnData(obs=a.obs)), "no corrected embedding"),
        (lambda a: pl.before_after(ad.AnnData(obs=a.obs, obsm={"X_other": a.obsm["X_canek"]})), "no uncorrected"),
        (lambda a: pl.before_after(a, layout="tsne"), "layout"),
        (lambda a: pl.correction_size(a, "other"), "no correction 'other'.*'canek'"),
        (lambda a: pl.correction_size(ad.AnnData(obs=a.obs)), "no correction"),
        (lambda a: pl.merges(a, batches="a"), "'a' was not merged"),
    ],
)
def test_bad_input_is_named_and_leaves_no_figure(made_up, call, cause):
    with pytest.raises(InputError, match=cause):
        call(made_up(["a", "b"]))
    assert not plt.get_fignums()
