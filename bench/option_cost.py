"""What each of Canek's design options costs, as a multiple of the default's time on the same input.

python bench/option_cost.py 5000x8 312928x107
"""

import argparse
import logging

import numpy as np
from race import log_normalized
from timing import seconds_of, show

import gpucorrect

OPTIONS = {
    "Default": {},
    "`within`, unpaired": {"within": "arm"},
    "`within`, paired": {"within": "half"},
    "Two batch columns": {"batch_key": ["study", "batch"]},
    "`labels`": {"labels": "given"},
    "`strength=0.5`": {"strength": 0.5},
    "`strength=2`": {"strength": 2},
}


def seconds(adata, options):
    return seconds_of(lambda: gpucorrect.canek(adata, device="cpu", **options))


def costs(shape, repeats):
    adata, rng = log_normalized(*map(int, shape.split("x"))), np.random.default_rng(0)
    batches = adata.obs["batch"].cat.codes
    adata.obs["arm"], adata.obs["study"] = batches % 2, batches // int(np.sqrt(batches.max()) + 1)
    adata.obs["half"], adata.obs["given"] = (
        rng.random(adata.n_obs) < 0.5,
        adata.obs["cell_type"].sample(frac=0.2, random_state=0),
    )
    default, *others = np.median(
        [[seconds(adata, options) for options in OPTIONS.values()] for _ in range(repeats)], axis=0
    )
    return [f"{default:.2f} s", *(f"{other / default:.2f}x" for other in others)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="+")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    logging.getLogger("gpucorrect").setLevel("ERROR")
    costs("2000x6", 1)
    show(["Cells x batches", *OPTIONS], [[shape, *costs(shape, options.repeats)] for shape in options.shapes])
