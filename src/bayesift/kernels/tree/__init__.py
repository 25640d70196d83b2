"""The exact Gaussian search: a tree of subsets."""
