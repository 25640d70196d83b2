"""From default regression to the Zellner–Siow prior. Usage: python examples/crickets.py [FOLDER]"""

import numpy as np
from pictures import panels, save

import bayesift as bs

crickets = bs.dataset("crickets")


def fit(prior):
    return bs.regress("chirps ~ temp", crickets, prior=prior)


default = fit(bs.Reference())
conjugate = fit(bs.NormalInverseGamma(mean=0, scale=[100, 1], a=1, b=1))
subjective = fit(bs.Normal(sd=1, intercept_sd=10))
unit = fit(bs.GPrior("unit"))
for model in default, conjugate, subjective, unit:
    print(model, end="\n\n")

ax = default.plot.line(label="reference prior")
save(subjective.plot.line(label="normal priors", ax=ax), "crickets-lines")

variances = np.geomspace(1e-5, 100, 36)
left, right = panels(2)
subjective.plot.shrinkage("Intercept", variances, ax=left)
save(subjective.plot.shrinkage("temp", variances, ax=right), "crickets-shrinkage")

ax = None
for variance in 100, 0.01, 0.002, 0.001, 0.0001:
    model = fit(bs.Normal(sd=variance**0.5, intercept_sd=10))
    ax = model.plot.line(level=None, label=f"prior variance {variance:g}", ax=ax)
save(ax, "crickets-shrunk-lines")

save(unit.plot.bayes_factor_by_g(), "crickets-lindley")
save(unit.plot.bayes_factor_by_r2(), "crickets-information")

# Consistency: the median Bayes factor of 200 simulated tables of each size.
rng, sizes = np.random.default_rng(0), [10, 30, 100, 300, 1000, 3000, 10_000]
priors = {"Zellner–Siow": bs.ZellnerSiow(), "local empirical Bayes": bs.EmpiricalBayes("local")}
for slope, ax in zip([0, 0.2], panels(2), strict=True):
    r2 = []
    for n in sizes:
        x = rng.standard_normal((200, n))
        y = slope * x + rng.standard_normal((200, n))
        r2.append([np.corrcoef(*pair)[0, 1] ** 2 for pair in zip(x, y, strict=True)])
    for (name, prior), style in zip(priors.items(), ["o-", "s--"], strict=True):
        logs = prior.log_bayes_factor(n=np.c_[sizes], k=1, r2=r2) / np.log(10)
        ax.plot(sizes, np.median(logs, axis=1), style, label=name, fillstyle="none")
        print(f"slope {slope}, {name}: median log10 Bayes factor {np.median(logs[-1]):.1f}")
    ax.set(xscale="log", xlabel="Rows", ylabel="Median log₁₀ Bayes factor")
    ax.set_title(f"The true slope is {slope}", loc="left", fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
ax.legend(frameon=False)
save(ax, "crickets-consistency")
