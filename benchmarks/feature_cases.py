"""The tables that features.py times: each family and kind of table, small and large."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit


@dataclass(frozen=True)
class Case:
    n: int
    p: int
    family: str = "gaussian"
    trait: str = ""  # of the table
    prior: str | None = None
    classes: int = field(default=3, kw_only=True)

    @property
    def name(self):
        family = f"{self.classes} classes" if self.family == "multinomial" else self.family
        words = family != "gaussian" and family, self.trait, self.prior and f"`{self.prior}`"
        return ", ".join([f"{self.n:,} × {self.p:,}", *filter(None, words)])

    @property
    def formula(self):
        right = {"factors, all pairs": ".^2", "groups": ". - g + (1 | g)"}.get(self.trait, ".")
        return f"{'Surv(y, event)' if self.family == 'cox' else 'y'} ~ {right}"

    @property
    def options(self):
        named = {"clusters": {"cluster": "g"}, "time": {"time": "t"}}
        named["treatment"] = {"treatment": "x0"}
        options = {"family": self.family} | named.get(self.trait, {})
        return options | ({"prior": self.prior} if self.prior else {})

    @property
    def was_released(self):
        """Could the last release make this default fit? It dropped the rows that have gaps."""
        family = self.family in ("gaussian", "binomial", "poisson", "negative-binomial")
        new = "gaps", "clusters", "groups", "time", "treatment"
        return family and self.trait not in new and not self.prior

    def table(self, seed):
        rng, n = np.random.default_rng([seed, self.n, self.p]), self.n
        X = rng.standard_normal((n, self.p)) + 0.5 * rng.standard_normal((n, 1))
        eta, table = X[:, :4] @ [0.5, -0.4, 0.3, 0.1], pd.DataFrame(X).add_prefix("x")
        match self.trait:
            case "factors, all pairs":
                table[["x4", "x5"]] = rng.choice(["low", "mid", "top"], (n, 2))
            case "gaps":
                table = table.mask(rng.random(X.shape) < 0.05)
            case "clusters" | "groups":
                group = rng.integers(n // 10, size=n)
                table["g"], eta = [f"g{g}" for g in group], eta + rng.normal(0, 0.5, n)[group]
            case "time":
                table["t"] = np.arange(n)
                eta += np.convolve(rng.standard_normal(n), 0.7 ** np.arange(20))[:n]
            case "heavy tails":
                eta += rng.standard_t(2, n)
            case "many weak effects":
                eta += X[:, 4:] @ rng.normal(0, self.p**-0.5, self.p - 4)
        if self.family == "cox":
            time, end = rng.exponential(np.exp(-eta)), rng.exponential(2, n)
            return pd.concat(
                [table, pd.DataFrame({"y": np.minimum(time, end), "event": time < end})], axis=1
            )
        return pd.concat([table, pd.Series(self._outcome(rng, eta), name="y")], axis=1)

    def _outcome(self, rng, eta):
        slopes, shape = np.linspace(-1, 1, self.classes), (len(eta), self.classes)
        return {
            "gaussian": lambda: rng.normal(eta),
            "binomial": lambda: rng.binomial(1, expit(eta)),
            "poisson": lambda: rng.poisson(np.exp(eta)),
            "negative-binomial": lambda: rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
            "gamma": lambda: rng.gamma(3, np.exp(eta) / 3),
            "ordinal": lambda: np.digitize(rng.logistic(eta), [-1, 0, 1]),
            "multinomial": lambda: (np.outer(eta, slopes) + rng.gumbel(size=shape)).argmax(axis=1),
        }[self.family]()


FAMILIES = "binomial", "poisson", "negative-binomial", "gamma", "cox", "ordinal", "multinomial"
TRAITS = "heavy tails", "gaps", "clusters", "groups", "time", "treatment"
CASES = [
    Case(200, 10),
    *(Case(200, 10, prior=prior) for prior in ("normal", "bic", "eb-global")),
    *(Case(200, 10, family) for family in FAMILIES),
    Case(500, 10, "multinomial", classes=10),
    *(Case(200, 10, trait=trait) for trait in TRAITS),
    *(Case(200, 10, "binomial", trait) for trait in ("gaps", "clusters", "groups")),
    Case(500, 6, trait="factors, all pairs"),
    Case(200_000, 25),
    Case(20_000, 20, "binomial"),
    *(Case(5000, 20, family) for family in FAMILIES[1:]),
    *(Case(20_000, 20, trait=trait) for trait in TRAITS),
    Case(300, 80),
    Case(300, 80, prior="normal"),
    Case(200, 500),
    Case(200, 500, "binomial"),
    Case(100, 1000, trait="many weak effects"),
    Case(500, 5000),
]
