"""Likelihoods with nuisance parameters that are maximised out: see `kernels.profile`."""
