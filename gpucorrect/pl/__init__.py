"""Figures that show whether a correction worked."""

from gpucorrect.pl.mapped import mapping
from gpucorrect.pl.plots import before_after, correction_size, merges

__all__ = ["before_after", "correction_size", "mapping", "merges"]
