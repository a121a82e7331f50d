"""The published estimator (Loza et al. 2022): one batch after another is merged into a growing reference."""
