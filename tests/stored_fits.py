"""Fits that cover everything a file can hold, and the questions that each must go on answering.

`python tests/stored_fits.py FOLDER` stores them with the installed bayesift, each beside its
answers. Do that once for each new format, and never for an old one.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesift as bs

TABLE = pd.read_csv(Path(__file__).parent / "data/stored/table.csv", parse_dates=["day"])
PLAIN = ["a", "b", "c", "y"]
GROUPINGS = {"random": "g:h", "random-counts": "weeks", "absorbed": "cut(age, 30)"}
WIDE = "I(y + 3 * a + 3 * b) ~ " + " + ".join(
    f"I({'ab'[k % 2]} + sin({k} * age))" for k in range(40)
)
EXPRESSIONS = {
    "arithmetic": "I(10 * age %/% 10) + I(a * age %% 2) + I(b * m %in% c(1, 2)) + I(m %in% -1:1)"
    " + I(-c^2) + I(2^a) + I(!a > 0 & b < 0 | c >= 1) + I(w / 2L - 1) + I(m != 0) + I(b**3)",
    "functions": "log(body mass, 2) + log2(Pop.Density) + np.log1p(age) + sqrt(abs(a))"
    " + round(b, 1)"
    " + ceiling(c) + pmin(a, b) + np.maximum(b, c) + ifelse(g == 'p', a, -a) + as.integer(w * 3)"
    " + sin(pi * a) + np.where(flag, tanh(b), 0) + I(day >= '2024-03-01')"
    " + I(day - as.Date('2024-01-31')) + as.numeric(factor(m))",
    "bases": "poly(a, 2) + poly(age, 2, raw=TRUE) + bs(b, df=4) + ns(c, knots=-1:1)"
    " + ns(w, 2, Boundary.knots=c(0, 3)) + scale(Pop.Density) + I(center(m) * scale(m, F))"
    " + I((`body mass` - min(`body mass`)) / sd(`body mass`) > mean(w) + median(a) / max(b))",
    "factors": "relevel(g, 'q') + C(h, contr.sum) + C(weeks, contr.treatment(base = 2))"
    " + cut(a, 3) + cut(age, c(19, 40, 60, 80), right=FALSE) + C(sick, Treatment('well'))"
    " + factor(flag, levels=c(1, 0), labels=c('on', 'off')) + ifelse(b > 0, 'up', 'down')"
    " + I(g %in% c('p', 'r') & c > 0) + C(m, Sum)",
    "constants": "I(a > limit) + I(m %in% codes) + I(b * np.pi) + I(c > cutoff) + I(g == level)",
}


def make_fits():
    limit, codes, level, cutoff = 0.25, [0, 2], "q", -0.5  # noqa: F841
    table, plain = TABLE, TABLE[PLAIN]
    fits = {}
    for name, terms in EXPRESSIONS.items():
        fits[name] = bs.regress(f"y ~ {terms}", table)
    streamed = bs.Moments.from_table(table, formula="log(y) ~ a + g * b", weights="w")
    published = bs.Moments.from_correlation(plain.corr().round(3), 90, "y")
    sized, sampled = bs.SizePrior([1, 2, 2, 1]), {"method": "mcmc", "tolerance": 0.1, "seed": 3}
    slab = bs.Normal({"a": 0.5}, [1, 2, 3], intercept_mean=9, intercept_sd=2, noise_sd=1)
    conjugate = bs.NormalInverseGamma({"a": 1}, [[9, 1], [1, 2]], 2, 1)
    return fits | {
        "background": bs.select(WIDE, table[:24], max_size=1, errors="normal"),
        "hyper-g": bs.select(plain, "y", prior=bs.HyperG(4), model_prior=sized),
        "hyper-g-n": bs.select(plain, "y", prior="hyper-g-n", model_prior="uniform", max_size=2),
        "robust": bs.select(plain, "y", prior="robust", model_prior=bs.BetaBinomial(2, 3)),
        "eb-local": bs.select(plain, "y", prior="eb-local", model_prior=bs.Bernoulli({"a": 0.9})),
        "eb-global": bs.select(plain, "y", prior="eb-global", groups={"both": ["b", "c"]}),
        "bic": bs.select("y ~ a * g - 1", table, prior="bic", heredity=False, weights="w"),
        "aic": bs.select("y ~ a * g + b", table, prior="aic", always="b", max_time=None),
        "slab": bs.select(plain, "y", prior=slab, model_prior=bs.Bernoulli(expected_size=1)),
        "slab-sampled": bs.select("y ~ a * h", table, prior="normal", **sampled),
        "arrays": bs.select(plain.to_numpy()[:, :3], plain["y"], weights=table["w"].to_numpy()),
        "streamed": bs.select(streamed, prior=bs.ZellnerSiow(0.5), max_time=np.inf),
        "correlations": bs.select(published, prior="bric"),
        "left-out": bs.select("y ~ a + k + e + b", table.assign(k=1, e=np.nan)),
        "g-mean": bs.regress("y ~ a + b", table, prior=bs.GPrior(20, mean={"a": 0.5})),
        "g-unit": bs.regress("y ~ a", table, prior="unit"),
        "conjugate": bs.regress("y ~ a", table, prior=conjugate),
        "one-model": bs.select(plain, "y").model(["a", "c"]),
        "labels": bs.select("relevel(sick, 'well') ~ a + g", table, prior="robust"),
        "trials": bs.select("cbind(wins, tries - wins) ~ a + b", table, prior="normal"),
        "poisson": bs.select("visits ~ a + b + offset(log(weeks) / 9)", table, family="poisson"),
        "dispersion": bs.regress("days ~ a", table, family=bs.NegativeBinomial(0.5), prior="unit"),
        "open-dispersion": bs.select("days ~ a + b", table, family="negative-binomial"),
        "over-dispersed": bs.select("days ~ a + b", table, family="poisson"),
        "student-t": bs.select("days ~ a + b", table, errors="student-t"),
        "separated": bs.regress("I(a > 0) ~ a", table),
        "random": bs.select("y ~ a + b + (1 | g/h)", table),
        "random-counts": bs.regress("visits ~ a + (1 | weeks)", table, family="poisson"),
        "shrunk": bs.select("y ~ a + b + cut(age, 12)", table),
        "absorbed": bs.regress("y ~ a + cut(age, 30)", table, always="cut(age, 30)"),
        "gaps": bs.select("y ~ a + b + g", table.assign(a=table["a"].where(table["c"] < 1))),
        "cox": bs.select("Surv(w, age, flag) ~ a + b + strata(h)", table),
        "ordinal": bs.select("m ~ a + b", table, family="ordinal"),
        "multinomial": bs.regress("g ~ a", table),
        "gamma": bs.select("y ~ a + b", table, family="gamma"),
        "logs": bs.select("log10(y) ~ a + b", table),
        "survey": bs.select(plain, "y", weights=table["w"], weight_type="sampling"),
        "frequencies": bs.regress("y ~ a", table, weights="tries", weight_type="frequency"),
    }


def answers(fit, name):
    """Numbers as nested lists, and words as they are."""
    rows = TABLE[:5].assign(k=1)
    numbers = {"summary": fit.summary(level=0.9), "draws": fit.draws(3, seed=1)}
    if name == "arrays":
        numbers["intervals"] = fit.predict_interval(rows[PLAIN].to_numpy()[:, :3], weights=2)
    elif name != "correlations":
        numbers["intervals"] = fit.predict_interval(rows)
        numbers["log_score"] = fit.log_score(rows)
        numbers["contrast"] = fit.contrast(rows[:1], rows[1:2])
    if name == "cox":
        numbers["curves"] = fit.predict_survival(rows, [30, 50], level=0.9)
    if name == "logs":
        numbers["original"] = fit.predict_interval(rows, original_units=True)
    if name in GROUPINGS:
        numbers["levels"] = fit.group_effects(GROUPINGS[name])
    words = {"coefficients": list(fit.summary().index), "notes": fit.notes, "event": fit.event}
    words |= {"prior": repr(fit.prior), "family": repr(fit.family), "rows": fit.n_rows}
    if isinstance(fit, bs.Selection):
        top = fit.top_models()
        numbers |= {"terms": fit.term_summary(), "top": top.drop(columns="terms")}
        numbers |= {"size": fit.size_posterior, "jointness": fit.jointness()}
        numbers["conditional"] = fit.summary(conditional=True)
        words |= {"top": top["terms"].map(list).tolist(), "selected": fit.selected()}
        words |= {"model_prior": repr(fit.model_prior), "method": fit.method}
        if fit.method == "mcmc":
            numbers["diagnostics"] = fit.diagnostics()
        elif fit.family == bs.Gaussian() and name not in ("random", "shrunk", "background"):
            numbers["refit"] = fit.model(fit.selected()).summary()
            numbers["sensitivity"] = fit.sensitivity(["unit"]).loc[fit.inclusion.index]
    else:
        numbers["r2"], words["terms"], words["g"] = fit.r2, fit.terms, fit.g
        if fit.prior != bs.Reference():
            numbers["evidence"] = [fit.log_marginal_likelihood, fit.log_bayes_factor]
        if fit.family == bs.Gaussian():
            numbers["noise"] = [fit.sigma2.mean(), *fit.sigma2.interval()]
    numbers = {key: np.asarray(values, dtype=float).tolist() for key, values in numbers.items()}
    return {"numbers": numbers, "words": words}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    recorded = {}
    for name, fit in make_fits().items():
        fit.save(folder / f"{name}.fit")
        recorded[name] = answers(bs.load(folder / f"{name}.fit"), name)
    (folder / "answers.json").write_text(json.dumps(recorded) + "\n")
