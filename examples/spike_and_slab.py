"""Selection from the prior, by two routes. Usage: python examples/spike_and_slab.py [FOLDER]"""

from pictures import panels, save
from scipy.stats import norm

import bayesift as bs

table = bs.dataset("one_predictor")
prior = bs.Normal(sd=1, intercept_sd=1, noise_sd=1)


def weigh(outcome, slope_prior):
    x, y = table["x"].to_numpy(), table[outcome].to_numpy()

    def log_likelihood(draws):
        return norm.logpdf(y, draws["b0"][:, None] + draws["b1"][:, None] * x).sum(axis=1)

    return bs.infer(log_likelihood, {"b0": norm(0, 1), "b1": slope_prior}, method="weighting")


for outcome in "y_signal", "y_noise":
    name = outcome.removeprefix("y_")

    plain = weigh(outcome, norm(0, 1))
    print(bs.regress(f"{outcome} ~ x", table, prior=prior), plain, sep="\n\n", end="\n\n")
    left, right = panels(2)
    plain.plot.posterior("b0", ax=left)
    save(plain.plot.posterior("b1", ax=right), f"slab-{name}")

    switched = weigh(outcome, bs.ZeroInflated(norm(0, 1), inclusion=0.5))
    exact = bs.select(f"{outcome} ~ x", table, prior=prior, model_prior=bs.Bernoulli(0.5))
    print(
        f"{outcome}: inclusion {exact.inclusion['x']:.4f} exactly, and by weighting "
        f"{switched.inclusion['b1']:.4f} ± {switched.inclusion_error['b1']:.4f}\n"
    )
    left, right = panels(2)
    switched.plot.indicator("b1", ax=left)
    save(switched.plot.posterior("b1", ax=right), f"spike-{name}")
