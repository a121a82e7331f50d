"""One model of corrected genes for Canek, mapping and scAEQN. docs/expression.md has its equations.

It sees only the matrix, the corrected embedding and the design, so it serves any method that gives an embedding.
"""
