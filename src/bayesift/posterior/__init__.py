"""A posterior as arrays: mixtures, predictive distributions and joint inclusion."""
