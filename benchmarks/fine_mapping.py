"""Planted effects on real genotypes: from summary statistics, and credible sets beside susieR's.

    python benchmarks/fine_mapping.py [panels] [sets]

The genotypes are the markers of the wheat lines in R's BGLR.
"""

import numpy as np
from outside import Missing, in_r, numbered, public_table
from timing import print_table, run_parts

import bayesift as bs

STUDY, PANEL, MARKERS, EFFECTS = 200_000, 500, 200, 3


def wheat():
    markers = public_table("wheat").drop(columns="y").to_numpy(float)
    return (markers - markers.mean(axis=0)) / markers.std(axis=0)


def planted(genotypes, rng, markers, r2):
    """Standardised columns: one marker and those most correlated with it. Also the effects."""
    closeness = np.abs(genotypes.T @ genotypes[:, rng.integers(genotypes.shape[1])])
    X = genotypes[:, np.argsort(-closeness)[:markers]]
    beta = np.zeros(markers)
    beta[rng.choice(markers, EFFECTS, replace=False)] = rng.choice([-1, 1], EFFECTS)
    return X, beta * np.sqrt(r2) / (X @ beta).std()


def statistics(X, beta, rng, rows):
    """The lines are the population, from which the study and the panel draw their own rows."""
    counts = rng.multinomial(STUDY, np.full(len(X), 1 / len(X)))
    noise = np.sqrt(counts * (1 - (X @ beta).var())) * rng.standard_normal(len(X))
    centred = X - counts @ X / STUDY
    with_y = (counts * (X @ beta) + noise) @ centred / np.sqrt(STUDY * counts @ centred**2)
    panel = X[rng.integers(len(X), size=rows)] + 1e-6 * rng.standard_normal((rows, X.shape[1]))
    return np.block([[np.corrcoef(panel.T), with_y[:, None]], [with_y, np.ones(1)]])


def panels():
    genotypes = wheat()

    def row(r2, rows, flip, allowed):
        results = []
        for seed in range(40):
            rng = np.random.default_rng(seed)
            X, beta = planted(genotypes, rng, MARKERS, r2)
            R, names = statistics(X, beta, rng, rows), [*map(str, range(MARKERS)), "y"]
            flipped = np.argmax(np.abs(R[-1, :-1]) * (beta == 0))
            R[flipped, -1] = R[-1, flipped] = R[-1, flipped] * (-1 if flip else 1)
            given = {"names": names, "n_reference": rows if allowed else None}
            try:
                moments = bs.Moments.from_correlation(R, STUDY, "y", **given)
                fit = bs.select(moments, tolerance=0.05, max_time=2)
            except bs.BayesiftError:
                results.append([1, 0, 0, 0, 0, 0])
                continue
            inclusion = fit.inclusion.reindex(names[:-1]).to_numpy()
            false, lost = np.nanmax(inclusion[beta == 0]), np.isnan(inclusion)
            named = flip and lost[flipped]
            found = (inclusion[beta != 0] > 0.5).mean()
            results.append([0, false > 0.5, false > 0.95, found, named, lost.sum() > named])
        shares = (f"{share:.0%}" for share in np.mean(results, axis=0))
        return r2, rows, "yes" if flip else "no", "given" if allowed else "not given", *shares

    header = ["R²", "Panel", "A flipped sign", "`n_reference`", "Refused", "Noise over 0.5"]
    header += ["Over 0.95", "Effects found", "Flip named", "Another column named"]
    cases = [
        (r2, PANEL, flip, allowed)
        for r2 in (0.002, 0.05)
        for flip in (False, True)
        for allowed in (False, True)
    ]
    print_table(header, (row(*case) for case in [*cases, (0.05, 150, False, True)]))


def sets():
    genotypes, problems = wheat(), []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X, beta = planted(genotypes, rng, genotypes.shape[1], 0.2)
        problems.append((X, X @ beta + np.sqrt(0.8) * rng.standard_normal(len(X)), beta))

    def ours():
        for X, y, _ in problems:
            table = bs.select(X, y, tolerance=0.02, max_time=20).credible_sets()
            yield [[int(name[1:]) for name in terms] for terms in table["terms"]]

    def susie():
        for X, y, _ in problems:
            numbers = in_r("susieR sets", numbered(X, y))[1][0]
            yield [np.flatnonzero(numbers == own) for own in np.unique(numbers[numbers > 0])]

    def row(name, answers):
        try:
            pairs = list(zip(answers, problems, strict=True))
        except Missing as missing:
            return name, f"skipped: needs {missing}", "", "", ""
        effects = [beta[members] for answer, (*_, beta) in pairs for members in answer]
        true = sum(own.any() for own in effects)
        return (
            name,
            len(effects),
            true,
            f"{true / len(effects):.1%}",
            f"{np.mean([*map(len, effects)]):.1f}",
        )

    header = [
        f"{EFFECTS * len(problems)} effects",
        "Sets",
        "That hold an effect",
        "Coverage",
        "Mean size",
    ]
    print_table(header, [row("bayesift", ours()), row("susieR", susie())])


if __name__ == "__main__":
    run_parts(__doc__, panels, sets)
