"""No column has an effect."""

from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator

from scenarios.parts import Drawn, Section

scenario = Section("Pure noise")

OUTCOMES = {
    "gaussian": lambda rng, n: rng.normal(size=n),
    "binomial": lambda rng, n: 1 * (np.arange(n) < 20),
    "poisson": lambda rng, n: rng.poisson(2, n),
    "negative-binomial": lambda rng, n: rng.poisson(rng.gamma(2, 75, n)),
}


def pure_noise(rng: Generator, family: str, n: int, p: int) -> Drawn:
    table = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("noise")
    return table.assign(y=OUTCOMES[family](rng, n)), {"family": family, "tolerance": 0.05}


for name, (family, n, p) in {
    "noise-few-rows": ("gaussian", 30, 28),
    "noise-square": ("gaussian", 50, 60),
    "noise-wide": ("gaussian", 100, 1000),
    "noise-twenty-events": ("binomial", 2000, 30),
    "noise-binary-few-rows": ("binomial", 40, 35),
    "noise-counts": ("poisson", 40, 35),
    "noise-over-dispersed": ("negative-binomial", 12, 10),
}.items():
    scenario[name] = partial(pure_noise, family=family, n=n, p=p)
