"""What a method may ask of a device.

Values (expression, embeddings, weights, vectors) and labels of cells are arrays on the backend's device. Offsets, tree
edges and other plans steer Python loops, so they are NumPy on the host. Operations that take `offsets` serve all
segments of rows, `offsets[s]` to `offsets[s + 1]`, in one call.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.clouds import CloudOperations
from gpucorrect.backends.counts import CountOperations

Dense: TypeAlias = Any
"""A float32 array on the backend's device: NumPy or CuPy."""
Sparse: TypeAlias = Any
"""A float32 CSR matrix on the backend's device, with int32 or int64 indices."""
Block: TypeAlias = Any
"""Rows of a matrix: `Sparse`, with no column twice in a row, or two-dimensional `Dense` in C order."""
Indices: TypeAlias = NDArray[np.integer]
"""Whole numbers on the host."""
Labels: TypeAlias = Any
"""Whole numbers on the backend's device."""


class RowSummary(NamedTuple):
    """One value for each row of a block, on the host. Zeros that a sparse block leaves out count as values."""

    total: NDArray[np.float64]
    """Not finite where the row holds NaN or infinity; the other fields then mean nothing."""
    negative: NDArray[np.bool_]
    """Whether any value is below zero by more than rounding leaves, 1e-5."""
    maximum: NDArray[np.float32]
    """The largest value, or zero if that is larger."""
    fractional: NDArray[np.bool_]
    """Whether any value is not a whole number."""
    pattern: NDArray[np.uint32]
    """Wrapping sum of `column_hash(j)` over the columns j with a positive value: it survives normalisation."""


class Components(NamedTuple):
    """A fitted PCA: scores are `(rows - mean) @ loadings`."""

    mean: Dense
    loadings: Dense
    """Columns x components, by falling variance. In each component the entry of largest magnitude is positive."""
    variance: Dense


class Backend(CloudOperations, CountOperations, Protocol):
    """One device. Equal input gives equal output, bit for bit, and no operation changes its input.

    An `out` argument is `Dense`, in C order, and shares no memory with the input.
    """

    device: str
    """Either "cpu" or "cuda:N"."""
    providers: dict[str, str]
    """The library that does each stage, such as {"pca": "cuml"}."""
    xp: Any
    """The array module: NumPy or CuPy."""
    tile_values: int
    """How many values to give one array operation: few enough for a CPU's cache, or enough to fill a GPU."""

    def active(self) -> AbstractContextManager[Any]:
        """Context that all work runs in: it selects the GPU, or takes charge of the CPU's threads. It may nest."""

    def reserve(self, n_bytes: int) -> None:
        """Get a workspace in one allocation, for the arrays of the next steps, if the device gains by that."""

    def release(self) -> None:
        """End the workspace, so that a result which outlives the call does not keep all of it."""

    def has_room(self, n_bytes: int) -> bool:
        """Whether this much more fits in the device's memory now."""

    def chunk_bytes(self) -> int:
        """How large one temporary array may be now."""

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """`function` of each item, in order. Calls may run at the same time."""

    def asarray(self, array: Any) -> Any:
        """A dense or sparse array, from the host or a device, on this device. Copies only if it must.

        Dense arrays keep their type and come in C order. Sparse ones become `Sparse`.
        """

    def to_host(self, array: Any) -> Any:
        """A NumPy array or SciPy CSR matrix."""

    def copy_to_host(self, values: Dense, out: NDArray[Any]) -> None:
        """Write a dense array to one of its shape on the host, in C order, with no whole copy in between."""

    def dense(self, block: Block) -> Dense:
        """The block with its zeros filled in."""

    def stack(self, blocks: list[Block]) -> Block:
        """Blocks of one kind, one below the other."""

    def row_range(self, block: Block, span: slice) -> Block:
        """Consecutive rows that share the block's memory. The block may have any value type and order."""

    def take(self, block: Block, rows: Indices | None = None, columns: Indices | None = None) -> Block:
        """The given rows and columns, in the given order. Columns are distinct; None means all."""

    def row_summary(self, block: Block) -> RowSummary:
        """What input checks need to know of each row."""

    def rescale(self, block: Block, factors: Dense | None, function: str | None) -> Block:
        """`function(factors[i] * block[i, j])`, where `function` is "log1p", "expm1" or None."""

    def column_moments(
        self, block: Block, groups: Indices, n_groups: int, ceiling: Dense | None = None, out: Dense | None = None
    ) -> Dense:
        """Sums and sums of squares of each column over each group of rows: float64, 2 x groups x columns.

        Values are first capped at `ceiling[group, column]`, which is never negative. With `out`, adds to it in place.
        """

    def project(self, block: Block, loadings: Dense) -> Dense:
        """`block @ loadings`, for a few dozen output columns."""

    def grouping(self, labels: Labels, n_groups: int) -> Sparse:
        """Groups x rows, with a one where the row has the group's label. Columns ascend."""

    def grouped_sums(self, groups: Sparse, block: Block, out: Dense | None = None) -> Dense:
        """`groups @ block`, dense: row g is a weighted sum of the block's rows. With `out`, adds to it in place.

        The indices of `groups` may be unsorted or repeated.
        """

    def apply(self, block: Block, weights: Sparse, vectors: Dense, out: Dense | None = None) -> Dense:
        """`block + weights @ vectors`, dense, written to `out` if given. A row with no weights is copied exactly."""

    def pca(self, block: Block, n_components: int, seed: int) -> Components:
        """Centred, unscaled PCA. `n_components` is at most the smaller side of the block."""

    def neighbors(self, queries: Dense, references: Dense | None, k: int) -> tuple[Any, Dense]:
        """Exact Euclidean neighbours, nearest first: int32 rows and distances, both queries x k and on the device.

        With `references=None` they are sought among the other queries. `k` is at least 1 and at most the number of
        candidates, and may be several hundred.
        """

    def segment_neighbors(
        self, queries: Dense, offsets: Indices, references: Dense | None, reference_offsets: Indices, k: int
    ) -> tuple[Labels, Dense]:
        """`neighbors` for a small k, each segment of the queries among that segment of the references.

        Ties go to the lower row. Where a segment has too few candidates, rows are -1 and distances infinite.
        """

    def mutual_pairs(self, queries: Dense, references: Dense, k_references: int, k_queries: int) -> Indices:
        """Pairs x 2 (query row, reference row), ordered by query.

        The reference is among the query's nearest `k_references`, and the query among the reference's nearest
        `k_queries`. Each k is at most the number of candidates.
        """

    def louvain(self, neighbors: Labels, resolution: float, seed: int) -> Indices:
        """Louvain clusters, numbered from 0 without gaps, of the graph that joins rows which share a neighbour.

        Each row is its own at rank 0, and a weight is k less half the smallest sum of ranks (Xu and Su 2015).
        """

    def segment_louvain(self, neighbors: Labels, offsets: Indices, resolutions: NDArray[np.float64]) -> Labels:
        """Louvain clusters of each segment's graph, at its own resolution. A cluster is named by one of its rows.

        The graph joins each row to its `neighbors`, from `segment_neighbors`. An edge that both ends list counts twice.
        """

    def spanning_trees(self, centers: Dense, offsets: Indices) -> Indices:
        """Edges x 2: the Euclidean minimum spanning tree of each `centers[offsets[s]:offsets[s + 1]]`.

        Centres may coincide, and a segment may hold only one.
        """

    def batched_median(self, values: Dense, offsets: Indices) -> Dense:
        """Row s is the median of each column of `values[offsets[s]:offsets[s + 1]]`, or zero if that is empty.

        Segments hold from a handful of rows to hundreds of thousands.
        """

    def fuzzy_weights(self, points: Dense, labels: Labels, centers: Dense, edges: Indices, sharpness: float) -> Sparse:
        """Points x clusters memberships along the tree `edges`; each row sums to 1.

        For each edge, the points of its two clusters are projected on the line between the centres and scaled to
        0..1 (0.5 if they all coincide). That is a point's score for the far cluster, and one minus it for the near
        one. A point's score for its own cluster is the mean over the cluster's edges, or 1 if there is none. Scores
        are raised to the power `sharpness`, then divided by their sum.
        """
