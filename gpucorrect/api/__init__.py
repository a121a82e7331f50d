"""The AnnData layer: checks input, reads and writes slots, and does no numerics."""
