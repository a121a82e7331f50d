"""The steps in order: clusters, links, their consensus, and settling."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.protocol import Backend, Dense, Indices, Labels, Sparse
from gpucorrect.matrix import Matrix
from gpucorrect.methods.canek.correction import BatchFacts, ClusterFacts, Estimate
from gpucorrect.methods.canek.joint.axes import AXES_SAMPLE, structure_axes
from gpucorrect.methods.canek.joint.clusters import Clusters, find_clusters, lay_out
from gpucorrect.methods.canek.joint.consensus import LINKED, Consensus, cluster_vectors, find_consensus
from gpucorrect.methods.canek.joint.evidence import batch_evidence
from gpucorrect.methods.canek.joint.links import observe_links
from gpucorrect.methods.canek.joint.schedule import Schedule, plan
from gpucorrect.methods.canek.joint.settling import Settling
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.trees import Trees, grow_trees
from gpucorrect.methods.common.geometry import TINY, normalized
from gpucorrect.methods.common.groups import group_sizes
from gpucorrect.methods.common.segments import Segments
from gpucorrect.methods.design import Design
from gpucorrect.methods.pca import fit_pca, pca_sample, pca_scores

WORKSPACE_BYTES = 1 << 30
"""For the tiles of links, beside the arrays that have a row for each cell."""


def from_matrix(matrix: Matrix, genes: Indices | None, design: Design, settings: Settings) -> Estimate:
    backend, variable = matrix.backend, matrix.with_genes(genes)
    components = fit_pca(variable, pca_sample(design), settings.n_pcs, settings.seed)
    found = from_embedding(backend, pca_scores(variable, components), None, design, settings)
    sample = backend.take(found.embedding, design.sample(AXES_SAMPLE))
    rotation = structure_axes(backend, sample, settings.tuning.axes_neighbors)
    return replace(
        found,
        embedding=backend.project(found.embedding, rotation),
        shifts=found.shifts @ rotation,
        centers=found.centers @ rotation,
        components=components._replace(loadings=components.loadings @ rotation),
    )


def from_embedding(
    backend: Backend, points: Dense, matrix: Matrix | None, design: Design, settings: Settings
) -> Estimate:
    """`points` is overwritten. Genes have a model of their own, so `matrix` is not read."""
    xp, tuning, schedule = backend.xp, settings.tuning, plan(design, settings.seed, settings.tuning)
    batches, n_moving = [design.batches[code] for code in schedule.codes], schedule.n_moving
    # Batch by batch, in an order that depends on the cells' values alone. Empty droplets come last.
    order = np.concatenate([b.cells for b in batches] + [b.rows[len(b.cells) :] for b in batches])
    ordered, n_cells = backend.take(points, order), schedule.cells.n_rows
    backend.reserve(points.nbytes + WORKSPACE_BYTES)
    cells = ordered[:n_cells]

    clusters = find_clusters(backend, cells, schedule.cells, tuning)
    layouts, moving = (
        lay_out(backend, clusters, schedule.cells.sizes, tuning),
        Segments(clusters.batches.sizes[:n_moving]),
    )
    trees = grow_trees(backend, clusters.centers[: moving.n_rows], moving)
    weights, sizes = _memberships(backend, ordered, clusters, trees, schedule, settings)

    links = observe_links(backend, layouts, clusters.batches.sizes, schedule, settings)
    observed = backend.to_host(xp.concatenate([links.shifts, links.acceptance[:, :, None]], axis=2))
    consensus = find_consensus(observed[:, :, :-1], observed[:, :, -1], schedule, tuning)
    evidence, alone = (
        batch_evidence(backend, cells, schedule, tuning),
        np.bincount(consensus.groups)[consensus.groups] == 1,
    )
    mobility = backend.asarray((evidence * ~(schedule.fixed | alone)).astype(np.float32)[:, None])
    vectors = cluster_vectors(backend, links, consensus, schedule, tuning) * mobility[:, :, None]
    # Batches x partners x clusters: how far each cluster's cells were found in each partner.
    found = xp.minimum(links.support / (layouts.votes[:, None] + TINY), 1) * links.trust
    del links
    # A cluster that few partners have may be a state of its own, and settles only as far as they do have it.
    usual = (backend.asarray(normalized(consensus.strengths).astype(np.float32))[:, None] @ found)[:, 0]
    rates = mobility * tuning.settling_rate * usual
    settling = Settling(
        backend, cells, backend.row_range(weights, slice(0, n_cells)), clusters, layouts, schedule, tuning
    )
    shifts = settling.settle(vectors, consensus.groups, rates, settings.seed, points[:n_cells])[: moving.n_rows]

    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    xp.take(backend.apply(ordered, weights, shifts, points), backend.asarray(places), axis=0, out=ordered)
    facts = _cluster_facts(backend, found, consensus, moving, sizes, trees)
    paired = np.add.reduceat(facts.cells * (facts.pairs > 0), moving.offsets[:-1])
    ambiguous, kept_apart = ((flag & (evidence > 0))[:n_moving] for flag in (~consensus.sure, alone))
    share = paired / np.add.reduceat(facts.cells, moving.offsets[:-1])
    of_batches = BatchFacts(schedule.codes[:n_moving], share, ambiguous, kept_apart, consensus.groups[:n_moving])
    return Estimate(ordered, backend.take(weights, places), shifts, trees.centers, of_batches, facts)


def _memberships(
    backend: Backend, ordered: Dense, clusters: Clusters, trees: Trees, schedule: Schedule, settings: Settings
) -> tuple[Sparse, Dense]:
    """Rows x the clusters that move, and those clusters' sizes with their empty droplets."""
    n_clusters, n_cells, n_moving = len(trees.centers), schedule.cells.n_rows, schedule.n_moving
    sharpness = settings.tuning.sharpness if settings.fuzzy else None
    n_fuzzy, n_empty = int(schedule.cells.offsets[n_moving]), int(schedule.empties.offsets[n_moving])
    sizes, blocks = clusters.sizes[:n_clusters], []

    def add(points: Dense, labels: Labels, sharpness: float | None, n_rows: int) -> None:
        if len(points):
            blocks.append(trees.memberships(backend, points, labels, len(points), sharpness))
        if n_rows > len(points):
            blocks.append(backend.asarray(sp.csr_matrix((n_rows - len(points), n_clusters), dtype=np.float32)))

    add(ordered[:n_fuzzy], clusters.labels[:n_fuzzy], sharpness, n_cells)
    if schedule.empties.n_rows:
        droplets, offsets = ordered[n_cells : n_cells + n_empty], schedule.empties.offsets[: n_moving + 1]
        labels = backend.segment_neighbors(
            droplets, offsets, trees.centers, clusters.batches.offsets[: n_moving + 1], 1
        )[0].ravel()
        add(droplets, labels, None, schedule.empties.n_rows)
        sizes = sizes + group_sizes(backend.grouping(labels, n_clusters))
    return backend.stack(blocks), sizes


def _cluster_facts(
    backend: Backend, found: Dense, consensus: Consensus, moving: Segments, sizes: Dense, trees: Trees
) -> ClusterFacts:
    """A cluster's pairs are the linked partners in which it was found, and its trust is the best among those."""
    found = found * backend.asarray(consensus.strengths > LINKED)[:, :, None]
    table = backend.xp.stack([(found > 0.5).sum(axis=1, dtype=np.float32), found.max(axis=1)])
    pairs, trust = backend.to_host(table)[:, : len(moving), : moving.sizes.max()][:, moving.present].astype(np.float64)
    return ClusterFacts(moving, backend.to_host(sizes).astype(np.int64), pairs.astype(np.int64), trust, trees.edges)
