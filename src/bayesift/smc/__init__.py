"""Weighted draws for any likelihood: importance sampling and sequential Monte Carlo."""
