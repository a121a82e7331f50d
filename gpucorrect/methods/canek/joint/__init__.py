"""The default estimator: all batches at once. docs/model.md has its equations, under the same names."""
