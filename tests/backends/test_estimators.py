"""Batched medians and fuzzy weights."""

from itertools import pairwise

import numpy as np
import pytest
from backends.samples import filled, matrices, seeds, sizes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal


def check_medians(backend, values, offsets):
    expected = [np.median(values[a:b], axis=0) if b > a else np.zeros(values.shape[1]) for a, b in pairwise(offsets)]
    medians = backend.to_host(backend.batched_median(backend.asarray(values), offsets))
    assert_array_equal(medians, np.array(expected, np.float32), strict=True)


@given(st.lists(st.sampled_from([7, 0, 1, 2, 16, 17, 32, 33, 34, 200, 201]), min_size=1, max_size=4), st.data())
def test_batched_median(backend, lengths, data):
    offsets = np.cumsum([1, *lengths])
    check_medians(backend, data.draw(matrices(st.just(offsets[-1] + 1), st.sampled_from([1, 32, 50]))), offsets)


@pytest.mark.parametrize("n", [100_000, 100_001])
def test_median_of_a_long_segment(backend, n):
    rng, halves = np.random.default_rng(0), np.arange(n) % 2
    columns = [
        rng.normal(size=n),
        -rng.poisson(3, n),
        halves,
        -halves,
        rng.normal(size=n) * 10.0 ** rng.integers(-9, 9, n),
    ]
    check_medians(backend, np.column_stack(columns).astype(np.float32), np.array([0, n]))


def memberships(points, labels, centers, edges, sharpness):
    scores, own = np.zeros((len(points), len(centers))), [[] for _ in points]
    for tail, head in edges:
        members = np.flatnonzero((labels == tail) | (labels == head))
        along = (points[members].astype(np.float64) - centers[tail]) @ (centers[head] - centers[tail])
        for i, value in zip(members, along, strict=True):
            position = (value - along.min()) / np.ptp(along) if np.ptp(along) else 0.5
            other, score = (head, position) if labels[i] == tail else (tail, 1 - position)
            scores[i, other] = score
            own[i].append(1 - score)
    scores[np.arange(len(points)), labels] = [np.mean(some or 1) for some in own]
    return scores**sharpness / (scores**sharpness).sum(axis=1, keepdims=True)


@given(seeds, sizes, st.integers(1, 7), st.sampled_from([1, 2.5, 4]), st.booleans())
def test_fuzzy_weights(backend, seed, n, n_clusters, sharpness, coincide):
    rng = np.random.default_rng(seed)
    points, centers = (rng.standard_normal((rows, 6), np.float32) for rows in (n, n_clusters))
    centers[-1] = centers[0] if coincide else centers[-1]
    labels = rng.integers(n_clusters, size=n)
    edges = np.array([rng.permutation([i, rng.integers(i)]) for i in range(1, n_clusters)], int).reshape(-1, 2)
    weights = backend.fuzzy_weights(backend.asarray(points), labels, backend.asarray(centers), edges, sharpness)
    assert (weights.format, weights.dtype) == ("csr", np.float32)
    assert_allclose(filled(backend, weights), memberships(points, labels, centers, edges, sharpness), atol=1e-4)
