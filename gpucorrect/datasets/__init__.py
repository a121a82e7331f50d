"""Simulated data with a known truth."""

from gpucorrect.datasets.simulation import simulate

__all__ = ["simulate"]
