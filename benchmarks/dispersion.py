"""Small and wide tables of over-dispersed counts: how often noise is selected, and coverage.

python benchmarks/dispersion.py --tables 300
"""

import argparse
import warnings

import numpy as np

import bayesift as bs

DESIGNS = {  # rows, columns, the first column's effect, the log mean and the dispersion
    "small": (15, 6, 0.0, 2.0, 0.5),
    "small-effect": (15, 7, 0.8, 2.0, 0.5),
    "small-high": (15, 6, 0.0, 6.0, 0.2),
    "wide": (12, 10, 0.0, 5.0, 0.5),
}
NEW_ROWS = 20


def one_table(design: str, seed: int, known: bool) -> list[float]:
    n, p, effect, log_mean, dispersion = DESIGNS[design]
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n + NEW_ROWS, p))
    rates = np.exp(log_mean + effect * X[:, 0]) * rng.gamma(1 / dispersion, dispersion, len(X))
    y, family = rng.poisson(rates), bs.NegativeBinomial(dispersion if known else None)
    fit = bs.select(X[:n], y[:n], family=family, tolerance=0.03, threads=1)
    noise, ends = fit.inclusion.iloc[1 if effect else 0 :].max(), fit.predict_interval(X[n:])
    covered = (ends["lower"] <= y[n:]) & (y[n:] <= ends["upper"])
    return [noise > 0.5, noise > 0.95, covered.mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=300)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    options = parser.parse_args()
    warnings.simplefilter("ignore", bs.BayesiftWarning)
    print("| Design | Dispersion | Noise over 0.5 | Over 0.95 | 95% intervals cover |")
    print("|---|---|---|---|---|")
    for design in options.designs:
        for known in False, True:
            rates = np.mean([one_table(design, s, known) for s in range(options.tables)], axis=0)
            cells = [design, "known" if known else "open", *(f"{rate:.1%}" for rate in rates)]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
