"""Generalised linear models: a proper prior, and Laplace's approximation at the posterior mode."""
