"""Canek (Loza et al. 2022), with one module for each of its steps."""
