"""Telling counts from log values and from scaled values, batch by batch."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.scale import Scale, signs
from gpucorrect.methods.scale.signs import Reading
from gpucorrect.methods.scale.survey import SAMPLED_CELLS, Survey, weights

LARGEST_LOG_VALUE = 30.0
"""Even log2 of a billion is below this."""
EXTREME_BATCHES = 3
"""Looked at, from each end of the order by largest values. Batches between two on one scale are on it too."""
FEWEST_TO_DISSENT = 20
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
    examples, unproven, pool = _proofs(found)
    if unproven:
        cells = found.look(found.choose(pool, SAMPLED_CELLS))
        if signs.unit_variance(cells, records.deviations):  # first, as dividing rare genes by theirs gives large values
            examples.setdefault("scaled", unproven[0])
        elif len(large := np.intersect1d(_with_large_values(found), pool)):
            examples.setdefault("unlogged", large[0])
            unproven = [batch for batch in unproven if batch not in large]
            cells = found.look(found.choose(np.array(unproven, int), SAMPLED_CELLS))
        if not examples:
            reading = signs.dispersion(_positive(cells))
            if not signed and reading == ("unlogged" if records.logged else None):
                why = "scanpy has noted a log1p, yet they vary as counts do" if records.logged else "no sign is clear"
                return Verdict("log", f"holds values that may or may not be logged: {why}.")
            examples[reading or "log"] = 0
        elif (
            "scaled" not in examples
            and cells.shape[0] >= FEWEST_TO_DISSENT
            and (reading := signs.dispersion(_positive(cells)))
        ):
            examples.setdefault(reading, unproven[0])
    scale: Scale = "scaled" if signed or "scaled" in examples else "linear" if "unlogged" in examples else "log"
    if len(examples) > 1:
        held = " and ".join(f"{names[batch]} holds {reading} values" for reading, batch in examples.items())
        return Verdict(scale, f"is on different scales: {held}. Give counts for all cells.")
    if signed and "unlogged" in examples:
        return Verdict(scale, "holds unlogged values, of which some are negative. Set those to zero.")
    return Verdict(scale)


def _proofs(found: Survey) -> tuple[dict[Reading, int], list[int], Indices]:
    """A batch for each reading that is beyond doubt; those looked at in vain; and the batches to pool for them."""
    summary, mass = found.summary, weights(found.summary)
    unwhole = mass * (summary.fractional | summary.negative)
    everything, fractional, negative, tops = (
        np.bincount(found.batches, part)
        for part in (mass, unwhole, mass * summary.negative, unwhole * np.log1p(summary.maximum))
    )
    examples: dict[Reading, int] = {}
    for batch in np.flatnonzero(everything - fractional > LEAST_SHARE * everything)[:1].tolist():
        examples["unlogged"] = batch
    if not len(batches := np.flatnonzero(fractional > LEAST_SHARE * everything)):
        return examples, [], batches
    order = batches[np.argsort(tops[batches] / fractional[batches])]
    most_negative = batches[np.argmax(negative[batches] / everything[batches])]
    judged = np.unique([*order[:EXTREME_BATCHES], *order[-EXTREME_BATCHES:], most_negative])
    chosen = [found.choose(batch, signs.FEWEST_CELLS) for batch in judged]
    cells, owners = found.look(np.concatenate(chosen)), np.repeat(judged, [len(rows) for rows in chosen])
    large, unproven = _with_large_values(found), []
    for batch in judged.tolist():
        if reading := _exact_reading(cells[owners == batch], batch in large):
            examples.setdefault(reading, batch)
        else:
            unproven.append(batch)
    return examples, unproven, batches if len(unproven) == len(judged) else np.array(unproven)


def _with_large_values(found: Survey) -> Indices:
    return np.flatnonzero(np.bincount(found.batches[found.summary.maximum > LARGEST_LOG_VALUE]))


def _exact_reading(cells: sp.csr_matrix, large: bool) -> Reading | None:
    if -cells.data[cells.data < 0].sum() > cells.data[cells.data > 0].sum() / 2:  # more than a correction leaves
        return "scaled"
    return None if large else signs.count_steps(cells) or signs.equal_unlogged_totals(cells)


def _positive(cells: sp.csr_matrix) -> sp.csr_matrix:
    return cells.maximum(0) if cells.data.min(initial=0) < 0 else cells
