"""Confounded treatments, with `treatment=` given.

Six terms predict the treatment strongly and the outcome weakly, and one more predicts only the
outcome. The truth is the average effect in the table's own rows.
"""

from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from scenarios.parts import Drawn, Section

scenario = Section("Treatments")


def treated(
    rng: Generator,
    n: int,
    p: int,
    confounders: int = 6,
    dose: bool = False,
    binary: bool = False,
    hidden: bool = False,
) -> Drawn:
    """A `hidden` confounder is no column, but every column measures it with noise."""
    X = rng.standard_normal((n, p))
    cause, chance = X[:, :confounders].sum(axis=1), rng.random((2, n))
    if hidden:
        cause = 2.5 * rng.standard_normal(n)
        X += np.outer(cause, 0.2 * rng.standard_normal(p))
    d = 0.5 * cause + rng.standard_normal(n) if dose else 1.0 * (chance[0] < expit(0.8 * cause))
    eta, truth = 0.12 * cause + 0.7 * X[:, -1], 0.3
    y = eta + truth * d + rng.standard_normal(n)
    if binary:
        y = 1.0 * (chance[1] < expit(1.7 * (eta + truth * d)))
        truth = np.mean(expit(1.7 * (eta + truth)) - expit(1.7 * eta))
    table = pd.DataFrame(X).add_prefix("x").assign(real=d, y=y)
    return table, {"treatment": "real", "truth": truth, "tolerance": 0.08}


scenario.update(
    {
        "treatment": partial(treated, n=200, p=12),
        "treatment-dose": partial(treated, n=200, p=12, dose=True),
        "treatment-binary": partial(treated, n=400, p=9, binary=True),
        "treatment-two-confounders": partial(treated, n=60, p=25, confounders=2),
        "treatment-wide": partial(treated, n=120, p=150),
        "treatment-hidden-wide": partial(treated, n=100, p=150, dose=True, hidden=True),
    }
)


@scenario
def treatment_named_in_always(rng: Generator) -> Drawn:
    """The mistake that `treatment=` is there to prevent."""
    table, options = treated(rng, 200, 12)
    return table, {"always": "real", "truth": options["truth"]}
