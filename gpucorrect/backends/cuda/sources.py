"""The kernels' source code, and how many threads each one needs. This module works without CuPy."""

import re
from pathlib import Path

WARP = 32
INDEX_TYPES = {4: "int", 8: "long long"}

_PACKAGE = Path(__file__).parents[2]
# Inside the package in a wheel, beside it in a checkout.
FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
THREADS_PER_ITEM = {
    file.stem: int(re.findall(r"// Threads per item: (\d+)", file.read_text())[0])
    for file in sorted(FOLDER.glob("*.cu"))
}
"""Each kernel's first comment says what an item is. An item with more than a warp has a thread block to itself."""


def kernel_source(name: str, index_bytes: int) -> str:
    """One text with no #include, so that CuPy's cache of compiled code sees every change."""
    files = (FOLDER / "common.cuh", FOLDER / f"{name}.cu")
    return "\n".join([f"using Index = {INDEX_TYPES[index_bytes]};", *(file.read_text() for file in files)])
