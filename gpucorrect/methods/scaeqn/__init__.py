"""scAEQN (doi:10.21203/rs.3.rs-1759258/v1): an autoencoder trained towards QuantNorm's correlations.

Importing this package does not load torch; importing its modules, apart from `settings`, does.
"""
