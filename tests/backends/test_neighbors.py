"""Neighbours, mutual pairs, Louvain clusters and spanning trees."""

from itertools import pairwise

import igraph
import numpy as np
import pytest
import scipy.sparse as sp
from backends.samples import blobs, seeds, sizes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from gpucorrect.backends import get_backend

widths = st.sampled_from([1, 2, 16, 17, 50])


def check_neighbors(backend, queries, references, k):
    """Any choice among ties is right."""
    on_device = None if references is None else backend.asarray(references)
    rows, lengths = map(backend.to_host, backend.neighbors(backend.asarray(queries), on_device, k))
    distances = cdist(queries, queries if references is None else references)
    if references is None:
        np.fill_diagonal(distances, np.inf)
    assert (rows.dtype, lengths.dtype) == (np.int32, np.float32)
    assert np.diff(np.sort(rows, axis=1), axis=1).all()
    assert_allclose(lengths, np.sort(distances, axis=1)[:, :k], rtol=1e-5)
    assert_allclose(lengths, np.take_along_axis(distances, rows, axis=1), rtol=1e-5)


@given(seeds, sizes, sizes, widths, st.booleans(), st.sampled_from(["plain", "tied", "far"]), st.data())
def test_neighbors(provider, seed, n_queries, n_references, width, among_self, kind, data):
    rng = np.random.default_rng(seed)
    points = rng.normal(1000 * (kind == "far"), 1, (n_queries + n_references, width)).astype(np.float32)
    points = points.round() if kind == "tied" else points
    k = data.draw(st.integers(1, len(points) - 1 if among_self else n_references))
    check_neighbors(provider, *((points, None) if among_self else np.split(points, [n_queries])), k)


@pytest.mark.parametrize("k", [300, 1024, 2100])
def test_many_neighbors_among_many_references(provider, k):
    points = np.random.default_rng(0).standard_normal((5003, 4), np.float32)
    check_neighbors(provider, points[:3], points[3:], k)


@pytest.mark.parametrize("period", [128, 256, 4096])
def test_neighbors_when_near_references_come_in_regular_runs(provider, period):
    references = np.random.default_rng(0).random((9000, 2), np.float32)
    references[np.arange(9000) % period >= 99] += 100
    check_neighbors(provider, references[:2] / 2, references, 100)


def test_neighbors_of_points_that_all_coincide(provider):
    check_neighbors(provider, np.ones((70, 3), np.float32), None, 5)


def check_mutual_pairs(provider, queries, references, k_references, k_queries):
    pairs = provider.mutual_pairs(provider.asarray(queries), provider.asarray(references), k_references, k_queries)
    forward, backward = (cdist(queries, references).argsort(axis).argsort(axis) for axis in (1, 0))
    assert isinstance(pairs, np.ndarray)
    assert (np.diff(pairs[:, 0]) >= 0).all()
    assert sorted(pairs.tolist()) == np.argwhere((forward < k_references) & (backward < k_queries)).tolist()


@given(seeds, sizes, sizes, st.data())
def test_mutual_pairs(provider, seed, n_queries, n_references, data):
    points = np.random.default_rng(seed).standard_normal((n_queries + n_references, 5), np.float32)
    queries, references = np.split(points, [n_queries])
    k_references, k_queries = (data.draw(st.integers(1, min(n, 40))) for n in (n_references, n_queries))
    check_mutual_pairs(provider, queries, references, k_references, k_queries)


@pytest.mark.parametrize("n_queries", [40, 300])
def test_mutual_pairs_are_exact_in_groups_far_from_each_other(provider, n_queries):
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(n_queries + 200, 5)) + rng.choice([-500, 500], (n_queries + 200, 1))).astype(np.float32)
    check_mutual_pairs(provider, *np.split(points, [n_queries]), 12, 7)


@pytest.mark.parametrize("spread", [0, 9])
@pytest.mark.parametrize("n_queries", [20, 300])
def test_mutual_pairs_of_equal_cells_keep_to_k(provider, n_queries, spread):
    references = np.random.default_rng(0).integers(-spread, spread + 1, (10, 5)).astype(np.float32)
    pairs = provider.mutual_pairs(
        provider.asarray(np.zeros((n_queries, 5), np.float32)), provider.asarray(references), 10, 3
    )
    assert sorted(pairs.tolist()) == [[query, reference] for query in range(3) for reference in range(10)]


segment_sizes = st.lists(st.sampled_from([0, 1, 2, 5, 33, 64, 130]), min_size=1, max_size=4)


@given(seeds, segment_sizes, st.sampled_from([1, 6, 50, 70]), st.booleans(), st.booleans(), st.integers(1, 6))
def test_segment_neighbors(backend, seed, sizes, width, among_self, tied, k):
    rng = np.random.default_rng(seed)
    offsets, others = (np.cumsum([0, *own]) for own in (sizes, sizes if among_self else rng.permutation(sizes)))
    queries, references = (3 * rng.standard_normal((2, offsets[-1], width), np.float32)).round(0 if tied else 3)
    references = queries if among_self else references
    given = backend.asarray(queries), offsets, None if among_self else backend.asarray(references), others, k
    rows, lengths = map(backend.to_host, backend.segment_neighbors(*given))
    owners = [np.repeat(np.arange(len(sizes)), np.diff(own)) for own in (offsets, others)]
    allowed = (owners[0][:, None] == owners[1]) & ~(among_self & np.eye(offsets[-1], dtype=bool))
    distances = np.pad(np.where(allowed, cdist(queries, references), np.inf), [(0, 0), (0, k)], constant_values=np.inf)
    assert_allclose(lengths, np.sort(distances)[:, :k], rtol=1e-5)
    assert_allclose(lengths, np.take_along_axis(distances, rows, axis=1), rtol=1e-5)
    assert_array_equal(rows < 0, np.isinf(lengths))
    if tied:
        assert_array_equal(rows[rows >= 0], np.argsort(distances, kind="stable")[:, :k][rows >= 0])


def test_louvain_finds_separate_groups_and_follows_its_resolution(provider):
    points, truth = blobs(np.random.default_rng(0), 200, 4)
    graph = provider.neighbors(provider.asarray(points), None, 15)[0]
    labels, fine = provider.louvain(graph, 0.5, 0), provider.louvain(graph, 8.0, 0)
    assert_array_equal(labels[:, None] == labels, truth[:, None] == truth)
    assert fine.max() > labels.max()
    assert_array_equal(np.unique(fine), np.arange(fine.max() + 1))
    assert_array_equal(provider.louvain(graph, 8.0, 0), fine)


def test_louvain_of_two_points(provider):
    assert_array_equal(provider.louvain(provider.asarray(np.array([[1], [0]], np.int32)), 1.0, 0), [0, 0])


def clustered(backend, points, offsets, resolutions, k=5):
    graph = backend.segment_neighbors(backend.asarray(points), offsets, None, offsets, k)[0]
    return backend.to_host(graph), backend.to_host(
        backend.segment_louvain(graph, offsets, np.array(resolutions, float))
    )


def test_segment_louvain_gives_each_graph_its_own_resolution(provider):
    points, truth = blobs(np.random.default_rng(0), 200, 4)
    offsets = np.cumsum([0, 200, 1, 200, 2, 1])
    joined = np.concatenate([points, points[:1], points, points[:3]])
    _, labels = clustered(provider, joined, offsets, [0.5, 1, 8, 1, 1], k=15)
    assert_array_equal(labels[:200, None] == labels[:200], truth[:, None] == truth)
    assert len(set(labels[201:401])) > 8
    assert labels[401] == labels[402]
    assert_array_equal(np.searchsorted(offsets, labels, "right"), np.searchsorted(offsets, np.arange(404), "right"))


@pytest.mark.parametrize("resolution", [1, 3])
def test_segment_louvain_is_as_good_as_igraphs(provider, resolution):
    points = np.random.default_rng(0).standard_normal((900, 4), np.float32)
    neighbors, labels = clustered(provider, points, np.array([0, 600, 900]), [resolution, 2])
    graph = igraph.Graph(600, [(row, other) for row in range(600) for other in neighbors[row].tolist()])
    theirs = graph.community_multilevel(resolution=resolution).membership
    ours, theirs = (graph.modularity(np.array(own).tolist(), resolution=resolution) for own in (labels[:600], theirs))
    assert ours > theirs - 0.02


@given(seeds, st.lists(st.sampled_from([1, 2, 7, 40, 150]), min_size=1, max_size=4), st.booleans())
def test_segment_louvain_finds_the_clusters_of_the_cpu(backend, seed, sizes, tied):
    rng, offsets = np.random.default_rng(seed), np.cumsum([0, *sizes])
    points, resolutions = (
        rng.standard_normal((offsets[-1], 3), np.float32).round(0 if tied else 3),
        rng.uniform(1, 4, len(sizes)),
    )
    graph, labels = clustered(backend, points, offsets, resolutions)
    for segment, (first, last) in enumerate(pairwise(offsets)):
        own = np.where(graph[first:last] < 0, -1, graph[first:last] - first).astype(np.int32)
        alone = get_backend("cpu").segment_louvain(own, np.array([0, last - first]), resolutions[[segment]])
        assert_array_equal(labels[first:last] - first, alone)


@given(seeds, st.lists(st.integers(1, 12), min_size=1, max_size=4), st.booleans())
def test_spanning_trees(provider, seed, sizes, tied):
    n, offsets, segment = sum(sizes), np.cumsum([0, *sizes]), np.repeat(np.arange(len(sizes)), sizes)
    centers = np.random.default_rng(seed).standard_normal((n, 2), np.float32)
    centers = centers.round() if tied else centers
    edges = provider.spanning_trees(provider.asarray(centers), offsets)
    lengths = (cdist(centers, centers) + 1) * (segment[:, None] == segment)
    assert (edges.shape, edges.dtype.kind) == ((n - len(sizes), 2), "i")
    forest = sp.csr_matrix((np.ones(len(edges)), edges.T), shape=(n, n))
    assert_array_equal(csgraph.connected_components(forest)[1], segment)
    assert_allclose(lengths[*edges.T].sum(), csgraph.minimum_spanning_tree(np.triu(lengths, 1)).sum(), rtol=1e-6)
