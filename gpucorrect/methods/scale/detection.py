"""Telling counts from log values and from scaled values, batch by batch."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.methods.scale import Scale, signs
from gpucorrect.methods.scale.signs import Reading
from gpucorrect.methods.scale.survey import Survey

LARGEST_LOG_VALUE = 30.0
"""Even log2 of a billion is below this."""
FEWEST_TO_DISSENT = 40
"""Sampled cells, for a statistical sign to stand against a proof in other batches."""
LEAST_SHARE = 0.05
"""Of a batch's total, for its cells of whole numbers, or its other cells, to speak for it."""


class Records(NamedTuple):
    """What scanpy noted of its steps. The matrix may since have been replaced, so values that are clear outrank it."""

    logged: bool = False
    deviations: NDArray[np.float64] | None = None


class Verdict(NamedTuple):
    scale: Scale
    doubt: str | None = None
    """Why no scale can be relied on, to follow the matrix's name."""


def detect_scale(found: Survey, names: list[str], records: Records) -> Verdict:
    """`names` are the batches'."""
    summary, signed = found.summary, bool(found.summary.negative.any())
    if not signed and not summary.fractional.any():
        return Verdict("counts")
    examples, unproven = _proofs(found, records)
    cells = _positive(found.sample[np.isin(found.sample_batches, unproven)])
    if not examples:
        reading = signs.dispersion(cells)
        if not signed and reading == ("unlogged" if records.logged else None):
            why = "scanpy has noted a log1p, yet they vary as counts do" if records.logged else "no sign is clear"
            return Verdict("log", f"holds values that may or may not be logged: {why}.")
        examples[reading or "log"] = 0
    elif cells.shape[0] >= FEWEST_TO_DISSENT and "scaled" not in examples and (reading := signs.dispersion(cells)):
        examples.setdefault(reading, unproven[0])
    scale: Scale = "scaled" if signed or "scaled" in examples else "linear" if "unlogged" in examples else "log"
    if len(examples) > 1:
        held = " and ".join(f"{names[batch]} holds {reading} values" for reading, batch in examples.items())
        return Verdict(scale, f"is on different scales: {held}. Give counts for all cells.")
    if signed and "unlogged" in examples:
        return Verdict(scale, "holds unlogged values, of which some are negative. Set those to zero.")
    return Verdict(scale)


def _proofs(found: Survey, records: Records) -> tuple[dict[Reading, int], list[int]]:
    """A batch for each reading that is beyond doubt, and the batches that have none."""
    summary, sample = found.summary, found.sample
    mass = np.abs(summary.total) + summary.maximum
    whole, everything = (
        np.bincount(found.batches, part) for part in (mass * ~(summary.fractional | summary.negative), mass)
    )
    examples: dict[Reading, int] = {}
    for batch in np.flatnonzero(whole > LEAST_SHARE * everything)[:1].tolist():
        examples["unlogged"] = batch
    cells = {
        batch: sample[found.sample_batches == batch]
        for batch in np.unique(found.sample_batches).tolist()
        if everything[batch] - whole[batch] > LEAST_SHARE * everything[batch]
    }
    large = np.bincount(found.batches, summary.maximum > LARGEST_LOG_VALUE) > 0
    readings = {batch: _exact_reading(some, large[batch]) for batch, some in cells.items()}
    others = np.isin(found.sample_batches, [batch for batch, reading in readings.items() if reading is None])
    pooled = signs.unit_variance(sample[others], records.deviations)  # dividing rare genes by theirs gives large values
    unproven = []
    for batch in cells:
        reading = readings[batch] or pooled or ("unlogged" if large[batch] else None)
        if reading is None:
            unproven.append(batch)
        else:
            examples.setdefault(reading, batch)
    return examples, unproven


def _exact_reading(cells: sp.csr_matrix, large: bool) -> Reading | None:
    if -cells.data[cells.data < 0].sum() > cells.data[cells.data > 0].sum() / 2:  # more than a correction leaves
        return "scaled"
    return None if large else signs.count_steps(cells) or signs.equal_unlogged_totals(cells)


def _positive(cells: sp.csr_matrix) -> sp.csr_matrix:
    return cells.maximum(0) if cells.data.min(initial=0) < 0 else cells
