"""The kernels' source code, and how many threads each one needs. This module works without CuPy."""

from pathlib import Path

WARP = 32
THREADS_PER_ITEM = {
    "apply": WARP,
    "candidate_distances": 1,
    "distances": 256,
    "fuzzy_positions": 1,
    "fuzzy_weights": 1,
    "group_moments": 1,
    "grouped_dense": 1,
    "grouped_sparse": 128,
    "keep_mutual": 1,
    "median_long": 512,
    "median_short": 1,
    "project": WARP,
    "rescale": WARP,
    "row_summary": WARP,
    "select_nearest": 128,
    "take_copy": WARP,
    "take_count": WARP,
    "tile_moments": 256,
}
"""Each kernel's first comment says what an item is. An item with more than a warp has a thread block to itself."""
INDEX_TYPES = {4: "int", 8: "long long"}

_PACKAGE = Path(__file__).parents[2]
# Inside the package in a wheel, beside it in a checkout.
FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"


def kernel_source(name: str, index_bytes: int) -> str:
    """One text with no #include, so that CuPy's cache of compiled code sees every change."""
    files = (FOLDER / "common.cuh", FOLDER / f"{name}.cu")
    return "\n".join([f"using Index = {INDEX_TYPES[index_bytes]};", *(file.read_text() for file in files)])
