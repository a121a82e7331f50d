"""Canek beside scanpy's PCA + harmonypy on every public set, warm, taking turns.

    python bench/race_real.py DATA [--repeats 5]

cases.py says what DATA holds. Both start from the same log-normalised variable genes, or from the set's embedding.
"""

import argparse
import logging
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import quality
import scipy.sparse as sp
from cases import CHOSEN_ON, OTHERS, prepared
from race import canek, harmony
from timing import seconds_of, show, spread


def methods(adata):
    """Harmony, Canek with no layer, and Canek with it."""
    if not adata.n_vars:
        return [partial(quality.harmony, seed=0), partial(canek, basis="X_pca")]
    ours = partial(canek, mask_var=None)
    return [partial(harmony, dense=True), partial(ours, expression="none"), ours]


def race(adata, repeats):
    """Methods x repeats, in seconds. A first round on some of the cells loads what this kind of input needs."""
    if adata.n_vars:
        adata.X = sp.csr_matrix(adata.X)
    for method in methods(adata):
        method(adata[:: 1 + adata.n_obs // 3000].copy())
    return np.transpose([[seconds_of(partial(one, adata.copy())) for one in methods(adata)] for _ in range(repeats)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("gpucorrect").setLevel("ERROR")
    rows, ratios = [], []
    for name in (*CHOSEN_ON, *OTHERS):
        times = race(adata := prepared(options.data, name), options.repeats)
        ratios.append(np.median(times[0]) / np.median(times[1:], axis=1))
        ours = [
            cell for row, ratio in zip(times[1:], ratios[-1], strict=True) for cell in (spread(row), f"{ratio:.1f}x")
        ]
        rows.append([name, f"{adata.n_obs:,}", spread(times[0]), *ours, "", ""][:7])
    medians = [np.median([ratio[place] for ratio in ratios if len(ratio) > place]) for place in (0, 1)]
    rows.append(["Median", "", "", "", f"{medians[0]:.1f}x", "", f"{medians[1]:.1f}x"])
    show(["Set", "Cells", "Harmony", "Canek, no layer", "Speed-up", "With the layer", "Speed-up"], rows)
