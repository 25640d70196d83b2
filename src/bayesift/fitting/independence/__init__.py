"""Dependence between rows that the caller did not name."""
