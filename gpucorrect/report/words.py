"""What every report says things with."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

WELL_MIXED, PARTLY_MIXED = 0.8, 0.4


class Finding(NamedTuple):
    tone: Literal["warning", "good", "note"]
    headline: str
    detail: str


def counted(n: int, noun: str, plural: str = "s") -> str:
    return f"{n:,} {noun}{'' if n == 1 else plural}"


def score_text(value: float, form: str = "{:z.3f}") -> str:
    return "n/a" if np.isnan(value) else form.format(value)


def by_urgency(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: ("warning", "good", "note").index(finding.tone))


def some(names: Sequence[object], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more
