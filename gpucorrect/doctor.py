"""What is installed, and whether each stage of a backend agrees with the CPU on a small input."""

import platform
import re
from collections.abc import Callable, Iterator
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

import gpucorrect
from gpucorrect.backends import get_backend
from gpucorrect.backends.protocol import Backend
from gpucorrect.resources import available_memory, size_text, usable_cores

PACKAGES = (
    *("anndata", "numpy", "scipy", "pandas", "numba", "igraph", "dask"),
    *("torch", "cupy", "cuml", "pylibcugraph", "rapids-singlecell"),
)

_rng = np.random.default_rng(0)
_LABELS = np.arange(200) % 4
_CENTERS = (_rng.normal(size=(4, 20)) * [[2], [4], [6], [8]]).astype(np.float32)
_POINTS = _CENTERS[_LABELS] + _rng.standard_normal((200, 20), np.float32)
_COUNTS = sp.csr_matrix(_rng.poisson(_rng.gamma(0.2, [[1], [2], [4], [8]], (4, 400))[_LABELS]), dtype=np.float32)
_VECTORS = _rng.standard_normal((4, 400), np.float32)
_WEIGHTS = sp.csr_matrix(_rng.random((200, 4), np.float32).round(1))
_EDGES = np.array([[0, 1], [2, 1], [1, 3]])


class Check(NamedTuple):
    stage: str
    provider: str
    passed: bool
    detail: str


class Stage(NamedTuple):
    run: Callable[[Backend], list[Any]]
    tolerance: float = 1e-4
    """Of the distance from the CPU's result, relative to that result's length."""


def installed() -> dict[str, str]:
    """Versions, read without importing anything. Two builds of one package are both listed: they clash."""
    builds: dict[str, set[str]] = {name: set() for name in PACKAGES}
    for distribution in metadata.distributions():
        full = (distribution.name or "").lower().replace("_", "-")
        if (name := re.sub(r"-(cu\d+|cuda\d+x)$", "", full)) in builds:
            builds[name].add(distribution.version + ("" if full == name else f" ({full})"))
    versions = {name: ", ".join(sorted(found)) or "not installed" for name, found in builds.items()}
    return {"gpucorrect": gpucorrect.__version__, "python": platform.python_version(), **versions}


def describe(backend: Backend) -> str:
    if backend.device == "cpu":
        return f"{platform.machine()}, {usable_cores()} cores, {size_text(available_memory())} free"
    from gpucorrect.backends.cuda.memory import describe_gpu

    with backend.active():
        return describe_gpu()


def check(backend: Backend) -> Iterator[Check]:
    """Each stage runs twice and must repeat its result. On a GPU it must also agree with the CPU."""
    for name, stage in STAGES.items():
        if name == "scaeqn" and not _torch_runs_on(backend):
            continue
        try:
            passed, detail = _judge(backend, stage)
        except Exception as error:
            passed, detail = False, " ".join(f"{type(error).__name__}: {error}".split())
        yield Check(name, backend.providers.get(name, ""), passed, detail)


def _judge(backend: Backend, stage: Stage) -> tuple[bool, str]:
    results, again = _results(backend, stage), _results(backend, stage)
    if not all(np.isfinite(result).all() for result in results):
        return False, "gives NaN or infinity"
    if not all(map(np.array_equal, results, again)):
        return False, "two runs differ"
    if backend.device == "cpu":
        return True, "runs, and repeats its result"
    expected = _results(get_backend("cpu"), stage)
    if [result.shape for result in results] != [result.shape for result in expected]:
        return False, "the result has another size than the CPU's"
    gap = max(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1) for a, b in zip(results, expected, strict=True))
    return bool(gap <= stage.tolerance), f"differs from the CPU by {gap:.0e} (limit {stage.tolerance:.0e})"


def _results(backend: Backend, stage: Stage) -> list[np.ndarray]:
    with backend.active():
        results = [backend.to_host(result) for result in stage.run(backend)]
    return [np.asarray(result.toarray() if sp.issparse(result) else result, np.float64) for result in results]


def _torch_runs_on(backend: Backend) -> bool:
    if find_spec("torch") is None:
        return False
    import torch

    return backend.device == "cpu" or torch.cuda.is_available()


def _on_blocks(work: Callable[[Backend, Any], Any]) -> Callable[[Backend], list[Any]]:
    """Sparse, then dense."""

    def run(backend: Backend) -> list[Any]:
        outcomes = [work(backend, backend.asarray(block)) for block in (_COUNTS, _COUNTS.toarray())]
        return [part for outcome in outcomes for part in (outcome if isinstance(outcome, tuple) else [outcome])]

    return run


def _louvain(backend: Backend) -> list[Any]:
    labels = backend.louvain(backend.neighbors(backend.asarray(_POINTS), None, 20)[0], 0.5, 0)
    return [labels[:, None] == labels]


def _pairs(backend: Backend) -> list[Any]:
    pairs = backend.mutual_pairs(backend.asarray(_POINTS[:80]), backend.asarray(_POINTS[80:]), 5, 5)
    return [np.unique(pairs, axis=0)]


@cache
def _batches() -> Any:
    adata = gpucorrect.datasets.simulate(300, 2, n_genes=100, n_types=3, batch_effect=1.0)
    adata.X = adata.X.log1p()
    return adata


def _method(name: str, **options: Any) -> Callable[[Backend], list[Any]]:
    """Rounding can change clusters as another seed would, so only each gene's mean correction is compared."""

    def run(backend: Backend) -> list[Any]:
        result = getattr(gpucorrect, name)(_batches(), normalize=False, device=backend.device, copy=True, **options)
        return [(result.layers[name] - result.X.toarray()).mean(axis=0)]

    return run


STAGES = {
    "row_summary": Stage(_on_blocks(lambda b, block: b.row_summary(block))),
    "rescale": Stage(_on_blocks(lambda b, block: b.rescale(block, b.asarray(_POINTS[:, 0] ** 2), "log1p"))),
    "take": Stage(_on_blocks(lambda b, block: b.take(block, np.arange(199, 0, -3), np.arange(0, 400, 7)))),
    "column_moments": Stage(_on_blocks(lambda b, block: b.column_moments(block, _LABELS, 4))),
    "pca": Stage(_on_blocks(lambda b, block: b.pca(block, 3, 0)), 1e-3),
    "project": Stage(_on_blocks(lambda b, block: b.project(block, b.asarray(_VECTORS.T)))),
    "neighbors": Stage(lambda b: list(b.neighbors(b.asarray(_POINTS), None, 5))),
    "mutual_pairs": Stage(_pairs),
    "louvain": Stage(_louvain),
    "spanning_tree": Stage(
        lambda b: [np.unique(np.sort(b.spanning_trees(b.asarray(_POINTS[:12]), np.array([0, 7, 8, 12]))), axis=0)]
    ),
    "grouped_sums": Stage(_on_blocks(lambda b, block: b.grouped_sums(b.asarray(_WEIGHTS.T), block))),
    "median": Stage(lambda b: [b.batched_median(b.asarray(_POINTS), np.array([0, 7, 7, 15, 100, 200]))]),
    "fuzzy_weights": Stage(lambda b: [b.fuzzy_weights(b.asarray(_POINTS), _LABELS, b.asarray(_CENTERS), _EDGES, 2.0)]),
    "apply": Stage(_on_blocks(lambda b, block: b.apply(block, b.asarray(_WEIGHTS), b.asarray(_VECTORS)))),
    "canek": Stage(_method("canek", n_pcs=10), 0.3),
    "scaeqn": Stage(_method("scaeqn", max_steps=100), 0.3),
}
