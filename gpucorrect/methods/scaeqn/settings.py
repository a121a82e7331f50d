"""What a flavor is given, and what it gives back."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Dense
from gpucorrect.methods.common.geometry import Floats

Flavor: TypeAlias = Literal["anchored", "paper"]


@dataclass(frozen=True)
class Settings:
    n_latent: int
    max_steps: int
    learning_rate: float
    tolerance: float | None = None
    """The loss at which training stops, where a flavor has such a rule."""


DEFAULTS: dict[Flavor, Settings] = {
    "anchored": Settings(n_latent=30, max_steps=300, learning_rate=5e-3),
    "paper": Settings(n_latent=12, max_steps=5000, learning_rate=5e-4, tolerance=5e-3),
}


class Trained(NamedTuple):
    embedding: Dense
    loss: dict[str, NDArray[np.float32]]
    """Each step's total, and its terms if there are several."""
    merges: pd.DataFrame | None = None
    kept: Floats | None = None
    """From the batch term, where there is one. See `Correction`."""
