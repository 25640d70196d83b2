"""Find out where the posterior over models lies: by summing over all, or by sampling."""
