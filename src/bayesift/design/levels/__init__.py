"""Factors of many levels and random intercepts, which are held as codes and never as columns."""
