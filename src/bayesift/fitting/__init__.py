"""From data and priors to the record of a fit."""
