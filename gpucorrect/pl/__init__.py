"""Figures that show whether a correction worked."""

from gpucorrect.pl.plots import before_after, correction_size, merges

__all__ = ["before_after", "correction_size", "merges"]
