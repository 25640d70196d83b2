"""Factors that have no columns: a pilot learns their variances, the rows are whitened with those,
and what a search finds there is corrected.
"""
