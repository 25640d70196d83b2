"""The Bayes factors of models and their own posteriors, for each kind of prior and family."""
