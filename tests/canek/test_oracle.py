"""The paper flavor against the paper's steps in plain NumPy. Unlike test_published.py, this needs no outside data."""

import numpy as np
import pytest
from canek_helpers import log_normalized, simulated
from hypothesis import given
from hypothesis import strategies as st

import gpucorrect

K, N_PCS = 30, 12


def principal_components(values, n):
    centered = values - values.mean(axis=0)
    return centered @ np.linalg.svd(centered, full_matrices=False)[2][:n].T


def distances(points, others):
    return np.linalg.norm(points[:, None] - others, axis=2)


def mutual_pairs(query, reference, k):
    """Pairs x 2: each is among the other's k nearest."""
    between = distances(query, reference)
    forward, backward = (between.argsort(axis).argsort(axis) < k for axis in (1, 0))
    return np.argwhere(forward & backward)


def usual_lengths(lengths):
    low, high = np.percentile(lengths, [25, 75])
    return (lengths >= low - 1.5 * (high - low)) & (lengths <= high + 1.5 * (high - low))


def spanning_tree(centers):
    """Prim's algorithm."""
    lengths, inside, edges = distances(centers, centers), [0], []
    while outside := [node for node in range(len(centers)) if node not in inside]:
        edges.append(min(((a, b) for a in inside for b in outside), key=lambda edge: lengths[edge]))
        inside.append(edges[-1][1])
    return edges


def fuzzy_scores(points, labels):
    """Cells x clusters. Each edge shares its two clusters' cells by their place along it."""
    centers = np.array([points[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
    scores, own = np.zeros((len(points), len(centers))), [[] for _ in points]
    for a, b in spanning_tree(centers):
        cells = np.flatnonzero(np.isin(labels, (a, b)))
        along = points[cells] @ (centers[b] - centers[a])
        for cell, place in zip(cells, (along - along.min()) / np.ptp(along), strict=True):
            other, share = (b, place) if labels[cell] == a else (a, 1 - place)
            scores[cell, other] = share
            own[cell].append(1 - share)
    scores[np.arange(len(points)), labels] = [np.mean(shares or [1]) for shares in own]
    return scores / scores.sum(axis=1, keepdims=True)


def merged(query, reference, labels, points, *, fuzzy=True, filter_pairs=False):
    """The query's corrected values, from `points` of the query and then the reference."""
    own, others = points[: len(query)], points[len(query) :]
    pairs, vectors = mutual_pairs(own, others, K), []
    for label in range(labels.max() + 1):
        cells, partners = pairs[labels[pairs[:, 0]] == label].T
        kept = usual_lengths(np.linalg.norm(own[cells] - others[partners], axis=1)) if filter_pairs else slice(None)
        vectors.append(np.median((reference[partners] - query[cells])[kept], axis=0))
    return query + (fuzzy_scores(own[:, :10], labels) if fuzzy else np.eye(len(vectors))[labels]) @ vectors


def batches(n_batches, seed):
    adata = simulated(200 * n_batches, n_batches=n_batches, n_genes=40, n_types=3, rng=seed)
    adata.X = log_normalized(adata.X).astype(np.float32)
    return adata


def clusters_of(adata, options):
    """Louvain is a matter of chance, so its clusters are taken from the package: the weights with no fuzziness."""
    result = gpucorrect.canek(adata, copy=True, **options | {"fuzzy": False})
    return result.obsm["canek_weights"].toarray().argmax(axis=1)


@pytest.mark.parametrize("switches", [{}, {"fuzzy": False}, {"filter_pairs": True}])
@pytest.mark.parametrize("n_batches", [2, 3])
def test_every_corrected_value_follows_the_paper(n_batches, switches):
    adata = batches(n_batches, 0)
    options = {"flavor": "paper", "n_pcs": N_PCS, "hierarchical": False, "device": "cpu", **switches}
    labels, codes = clusters_of(adata, options), adata.obs["batch"].cat.codes.to_numpy()
    expected = adata.X.astype(np.float64)
    for code in range(1, n_batches):
        query, reference = expected[codes == code], expected[codes < code]
        points = principal_components(np.vstack([query, reference]), N_PCS)
        own = np.unique(labels[codes == code], return_inverse=True)[1]
        assert own.max() >= 2
        expected[codes == code] = merged(query, reference, own, points, **switches)
    gpucorrect.canek(adata, **options)
    assert np.abs(expected - adata.X).max() > 0.5
    np.testing.assert_allclose(adata.layers["canek"], expected, atol=1e-3)


@given(st.integers(0, 7))
def test_the_batch_with_most_pairs_in_three_components_goes_first(seed):
    adata = batches(4, seed)
    result = gpucorrect.canek(adata, flavor="paper", reference="batch0", expression="none", device="cpu", copy=True)
    points, names = principal_components(adata.X.astype(np.float64), 3), adata.obs["batch"].to_numpy()
    counts = {name: len(mutual_pairs(points[names == name], points[names == "batch0"], K)) for name in set(names)}
    del counts["batch0"]
    assert list(result.uns["canek"]["order"][:2]) == ["batch0", max(counts, key=counts.get)]
