"""Every call that the adapters make fits its signature in the real cuML and pylibcugraph wheels."""

import inspect
import re

import cuml
import numpy as np
import pylibcugraph
import rmm
from backends.samples import blobs
from backends.tools import LOWEST, wheels

from gpucorrect.backends import get_backend

SEARCHER = "NearestNeighbors" if LOWEST else "NeighborsBase"
# The stand-in's callable; then the real file, the class if there is one, and the function.
CALLS = [
    (cuml.PCA, "__init__", "cuml/decomposition/pca.pyx", "PCA", "__init__"),
    (cuml.PCA, "fit", "cuml/decomposition/pca.pyx", "PCA", "fit"),
    (cuml.NearestNeighbors, "__init__", "cuml/neighbors/nearest_neighbors.pyx", "NearestNeighbors", "__init__"),
    (cuml.NearestNeighbors, "fit", "cuml/neighbors/nearest_neighbors.pyx", SEARCHER, "fit"),
    (cuml.NearestNeighbors, "kneighbors", "cuml/neighbors/nearest_neighbors.pyx", SEARCHER, "kneighbors"),
    (pylibcugraph.ResourceHandle, "__init__", "pylibcugraph/resource_handle.pyx", "ResourceHandle", "__cinit__"),
    (pylibcugraph.GraphProperties, "__init__", "pylibcugraph/graph_properties.pyx", "GraphProperties", "__cinit__"),
    (pylibcugraph.SGGraph, "__init__", "pylibcugraph/graphs.pyx", "SGGraph", "__cinit__"),
    (pylibcugraph, "louvain", "pylibcugraph/louvain.pyx", None, "louvain"),
    (pylibcugraph, "minimum_spanning_tree", "pylibcugraph/minimum_spanning_tree.pyx", None, "minimum_spanning_tree"),
]
C_TYPES = {"size_t": int, "float": float, "bool_t": bool, "_GPUGraph": pylibcugraph.SGGraph, **vars(pylibcugraph)}


def source(file):
    return (wheels("rapids") / file).read_text()


def real_signature(file, owner, function):
    """Cython's types become annotations."""
    text = re.split(rf"(?m)^(?:cdef )?class {owner}\b", source(file))[1] if owner else source(file)
    declared = re.sub(r"#.*", "", re.search(rf"(?s)def {function}\((.*?)\)[^\n]*:\n", text)[1])
    as_python = re.sub(r"(\w+) +(\w+)", r"\2: \1", declared)
    exec(f"def real({as_python}): pass", scope := dict(C_TYPES))
    return inspect.signature(scope["real"])


def test_calls_bind_to_the_real_signatures(monkeypatch):
    bound_calls = set()

    def checking(call):
        stand_in, signature = getattr(*call[:2]), real_signature(*call[2:])

        def checked(*args, **kwargs):
            for name, value in signature.bind(*args, **kwargs).arguments.items():
                declared = signature.parameters[name].annotation
                assert declared is inspect.Parameter.empty or isinstance(value, declared), name
            # Positions mean the same in the stand-in, whose own checks go by name.
            assert list(inspect.signature(stand_in).parameters)[: len(args)] == list(signature.parameters)[: len(args)]
            bound_calls.add(call)
            return stand_in(*args, **kwargs)

        return checked

    for call in CALLS:
        monkeypatch.setattr(*call[:2], checking(call))
    monkeypatch.delenv("GPUCORRECT_RAPIDS", raising=False)
    monkeypatch.setattr("gpucorrect.backends.cuda.backend.SMALL_SEARCH", 0)
    backend = get_backend("cuda")
    points = backend.asarray(blobs(np.random.default_rng(0), 40, 2)[0])
    backend.pca(points, 2, 0)
    backend.louvain(backend.neighbors(points, None, 3)[0], 1.0, 0)
    backend.spanning_trees(points[:5], np.array([0, 5]))
    assert bound_calls == set(CALLS)


def test_names_and_results_are_as_the_adapters_expect():
    for package, names in {
        cuml: "PCA NearestNeighbors",
        pylibcugraph: " ".join(c[3] or c[4] for c in CALLS[5:]),
    }.items():
        for name in names.split():
            assert re.search(rf"from \S+ import .*\b{name}\b", source(f"{package.__name__}/__init__.py")), name
    for attribute in ("components_", "mean_", "explained_variance_"):
        assert f"self.{attribute} = " in source("cuml/decomposition/pca.pyx")
    assert "return (distances, indices) if" in source("cuml/neighbors/nearest_neighbors.pyx")
    assert "return (cupy_vertices, cupy_clusters, modularity)" in source("pylibcugraph/louvain.pyx")
    tree = "return (cupy_sources, cupy_destinations, cupy_edge_weights, cupy_subgraph_offsets)"
    assert tree in source("pylibcugraph/minimum_spanning_tree.pyx")


def test_rmm_has_what_its_stand_in_offers():
    for module, file in (rmm, "rmm/__init__.py"), (rmm.mr, "rmm/mr/__init__.py"):
        assert all(f'"{name}"' in source(file) for name in module.__all__)
    classes = source("rmm/pylibrmm/memory_resource/_memory_resource.pyi").split("\nclass ")
    for name in rmm.mr.__all__:
        for method in set(vars(getattr(rmm.mr, name))) - {"allocate"}:
            real = next(text for text in classes if text.startswith(f"{name}("))
            assert method.startswith("_") or f"def {method}(self)" in real
