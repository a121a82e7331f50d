"""Putting new batches into an integrated atlas that does not move."""
