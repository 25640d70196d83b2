"""Rows with gaps become ordinary rows, so that levels, errors and searches know nothing of them."""
