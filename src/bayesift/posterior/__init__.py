"""Frozen results, and all that is computed from a posterior."""
