"""Exact searches: sums over all models."""
