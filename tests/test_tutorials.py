"""Each figure that a tutorial quotes is what its own code computes, to the digits that it shows."""

import re
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.optimize import brentq

import bayesift as bs

DOCS = Path(__file__).parents[1] / "docs"
FIGURE = r"([−-]?\d+(?:,\d{3})*(?:\.\d+)?%?)"
SAMPLE = r"^```python\n(.*?)^```"


class Tutorial:
    """Runs a page. `names` has its variables, and `printed` what it printed under each heading."""

    def __init__(self, page):
        self.names, self.printed, self.mistakes = {}, defaultdict(list), []
        for section in page.split("\n## "):
            values = self.printed[section.splitlines()[0]]
            self.names["print"] = lambda *shown, values=values: values.extend(shown)
            for sample in re.findall(SAMPLE, section, re.M | re.S):
                exec(sample, self.names)
        # What a reader takes on trust: the prose, the tables and the samples' comments.
        text = re.sub(SAMPLE, lambda m: " ".join(re.findall("#.*", m[1])), page, flags=re.M | re.S)
        self.unchecked = " ".join(re.sub(r"^    .*", "", text, flags=re.M).split())

    def says(self, phrase, *computed):
        """The page has this phrase, and each {} in it is a computed value, rounded."""
        found = re.search(FIGURE.join(map(re.escape, phrase.split("{}"))), self.unchecked)
        if not found:
            self.mistakes.append(f"The page does not say {phrase!r} of {computed}.")
            return
        self.unchecked = self.unchecked.replace(found[0], "…", 1)
        for figure, value in zip(found.groups(), computed, strict=True):
            quoted = Decimal(figure.replace("−", "-").replace(",", "").replace("%", "e-2"))
            if not abs(float(quoted) - value) <= 10.0 ** quoted.as_tuple().exponent / 2:
                self.mistakes.append(f"{found[0]!r} has {figure}, but the code gives {value:.10g}.")

    def states(self, *phrases):
        """Phrases whose digits are no results: definitions, settings and citations."""
        for phrase in phrases:
            self.says(phrase)

    def all_mistakes(self):
        left = re.findall(r".{0,30}(?<![\w.])[0-9].{0,30}", self.unchecked)
        return self.mistakes + [f"No test checks the figure in {words!r}." for words in left]


def birth_weight(page):
    births, fit, by_prior = (page.names[name] for name in ("births", "fit", "by_prior"))
    low = births["low"] == 1
    assert low.equals(births["bwt"] < 2500)
    page.says("Of {} babies, {} weighed under 2.5 kg", fit.n_rows, low.sum())
    page.says("With {} events", low.sum())
    page.states("| 0 or 1: smoking", "a mother aged 0")

    terms = fit.term_summary()[["prior_inclusion", "inclusion"]]
    for term in "smoke", "ht", "age:ftv", "ui", "ptl", "smoke:ui", "ftv", "lwt":
        page.says(f"| `{term}` | {{}} | {{}} |", *terms.loc[term])
    page.says("the likeliest model has only {}", fit.top_models()["probability"].max())

    averaged, conditional = (table.loc["ht"] for table in page.printed["Odds ratios"])
    interval = ["mean", "lower", "upper"]
    page.says("multiplies the odds by {} (95% interval {} to {})", *conditional[interval])
    page.says("the ratio is {}, and the interval starts at exactly 1", averaged["mean"])
    assert averaged["lower"] == 1

    ratio, difference = page.printed["Compare two mothers"]
    page.says("{} times the odds ({} to {})", *ratio[interval])
    page.says("{} percentage points higher ({} to {})", *100 * difference[interval])
    risks = page.printed["Risks"][0][interval]
    page.says("Her risk is {} ({} to {}) if she does not smoke", *risks.iloc[0])
    page.says("{} ({} to {}) if she does.", *risks.iloc[1])

    smoke, ui = by_prior.loc["smoke"], by_prior.loc["ui"]
    page.says("one half under all three priors, from {} to {}", smoke.min(), smoke.max())
    page.says("`ui`, for one, runs from {} to {}", ui.min(), ui.max())
    assert set(by_prior.index[by_prior["unit"] < 0.5]) == {"ptl", "ui", "smoke:ui"}


def crickets(page):
    fit, unit, n = page.names["fit"], page.names["unit"], len(page.names["crickets"])
    page.says("that line to {} observations", n)
    page.states("University, 2017", "1/σ² on", "| 95% interval |")

    [default] = page.printed["The reference prior"]
    for name, row in default[["mean", "sd", "lower", "upper"]].iterrows():
        page.says(f"| {name} | {{}} | {{}} | {{}} to {{}} |", *row)
    df = n - 2
    to_scale = np.sqrt((df - 2) / df)
    residual_sd = np.sqrt(page.names["default"].sigma2.mean()) * to_scale
    page.says("standard error is {}, on {} degrees", residual_sd, df)
    page.says("standard errors, {} and {}", *default["sd"] * to_scale)
    page.says("√({}/{}) times", df, df - 2)

    page.says("# means {} and {}", *page.printed["The conjugate prior"][0]["mean"])

    subjective, sigma2 = page.printed["A subjective prior"]
    prior = page.names["subjective"].prior
    page.says("N(0, {}²) for the intercept and N(0, {}) for", prior.intercept_sd, prior.sd**2)
    page.says("means are {} and {}, with sds {} and {}", *subjective["mean"], *subjective["sd"])
    page.says("the mean of σ² is {}", sigma2)

    page.states("the slope towards 0")
    page.says(
        "The slope is {} at a prior variance of 100, {} at 0.01, and {} at 0.001",
        *(
            fit(bs.Normal(sd=variance**0.5, intercept_sd=10)).summary().loc["temp", "mean"]
            for variance in (100, 0.01, 0.001)
        ),
    )

    *means, bayes_factor, shrinkage, slope, chirps, mean, sd = page.printed["The g-prior"]
    page.states("b₀/(1 + g) + β̂ g/(1 + g)", "as g → 0 to")
    page.says("# {}, {}, {}", *means)
    page.says("| At g = {} |", unit.shrinkage / (1 - unit.shrinkage))
    page.says("no slope | {}, or {} in log₁₀", bayes_factor, np.log10(bayes_factor))
    page.says("Shrinkage, g/(1 + g) | {}", shrinkage)
    page.says("`temp` | {}, with sd {}", *slope)
    page.says("temperature | {}, with sd {}", *chirps.iloc[0][["mean", "sd"]])
    page.says("InverseGamma((n − 1)/2, ·) | mean {}, sd {}", mean, sd)

    log_evidences = page.printed["The marginal likelihood"]
    page.says("# {}, {}, {}", *log_evidences)
    page.says("three factors print {}", log_evidences[0])

    g = brentq(lambda g: fit(bs.GPrior(g)).log_bayes_factor, 1e6, 1e9, rtol=1e-4)
    page.says("once g passes about {} million", g / 1e6)
    [ceiling] = page.printed["Two faults of a fixed g"]
    page.states("goes to 0, whatever", "(1 + g)^((n − k − 1)/2) as R² → 1")
    page.says("here {}^{} or 10^{}", 1 + n, df / 2, ceiling)

    *simulations, zellner_siow = page.printed["Consistency"]
    _, n_rows, _, log10_median = simulations[8:12]  # no slope, many rows, Zellner–Siow
    page.says("with a slope of {}", page.names["slope"])
    page.says("towards 0: its median is 1/{} at {} rows", 10**-log10_median, n_rows)
    page.states("choose g = 0", "never drops below 1")
    page.says("a Bayes factor of {}.", zellner_siow)


def prognosis(page):
    patients, fit = page.names["patients"], page.names["fit"]
    deaths = (patients["status"] == 2).sum()
    page.says(
        "followed {} patients with primary biliary cholangitis, of whom {}", fit.n_rows, deaths
    )
    page.states("0 is alive, 1 a transplant and 2 death")
    lacking = patients.drop(columns=["chol", "trig", "alk.phos"]).isna().any(axis=1)
    page.says("Of the patients, {} lack", lacking.sum())
    inclusion = fit.inclusion
    assert inclusion[["log(bili)", "age"]].min() > 0.99
    page.says("a probability of {}, and edema {}", *inclusion[["stage", "edema"]])
    page.says("Copper ({}) and `ast` ({})", *inclusion[["log(copper)", "log(ast)"]])
    page.says("an even chance to {}", inclusion["trt"])
    interval = ["mean", "lower", "upper"]
    bilirubin, age = page.printed["Hazard ratios"]
    page.says("{} times the hazard (95% interval {} to {})", *bilirubin[interval])
    page.says("with {} times ({} to {})", *age[interval])
    assert any("'log(protime)' changes over time" in note for note in fit.notes)
    [curves] = page.printed["Curves for two patients"]
    page.says("five years is {} ({} to {})", *curves.loc["early", 5][interval])
    page.says("the second's is {} ({} to {})", *curves.loc["advanced", 5][interval])


def pruning(page):
    X, signals = page.names["X"], page.names["signals"]
    n_noise = X.columns.str.startswith("noise").sum()
    page.says("a table of {} mostly useless", X.shape[1])
    page.states("an R² above 0", "a cut at 0.5")

    for value in page.printed["Finding a pattern in pure noise"]:
        page.says("# {}", value)
    page.says("Among {} columns", page.names["screen"].n_features_in_)

    kept, credible_sets = page.printed["Three hundred columns, with near-duplicates"]
    page.says("The other {} columns", n_noise)
    page.says("{} rows did not lift it clear of {} noise", len(signals), n_noise)
    assert [name.split("_")[0] for name in kept] == ["a", "b", "c", "d"]
    assert {"a_1", "a_2", "a_3"} in map(set, credible_sets["terms"])

    scores = np.reshape(page.printed["Scoring the pruned model"], (3, 2))
    for method, row in zip(["all columns", "`LassoCV`", "then least squares"], scores, strict=True):
        page.says(method + " | {} | {} |", *row)


def spike_and_slab(page):
    weigh, noise, signal = (page.names[name] for name in ("weigh", "noise", "signal"))
    page.says("The table has {} simulated rows", len(page.names["table"]))
    page.says("Draw {} pairs", len(noise.weights))
    page.states("(2020)", "= 0.3 + 0.7 x + e", "= 0.3 + e", "N(0, 1) priors", "known sd 1")

    weighted_signal, share_of_zeros, *exact = page.printed["Draw, weight, resample"]
    page.says("# {}", share_of_zeros)
    weighted = weighted_signal, weigh("y_noise", page.names["norm"](0, 1)).summary()
    for outcome, truth, estimate in zip(["y_signal", "y_noise"], exact, weighted, strict=True):
        row = f"| `{outcome}` | {{}} ({{}}) | {{}} ({{}}) | {{}} and {{}} |"
        page.says(row, *truth[["mean", "sd"]].to_numpy().ravel(), *estimate["mean"])

    printed = page.printed['Let the prior say "perhaps not at all"']
    inclusion, error, share_of_zeros, signal_inclusion, *exact = printed
    page.states("a switch that is 0 or 1")
    page.says("# about {}", share_of_zeros)
    page.says("Nine draws in ten")
    assert round(10 * share_of_zeros) == 9
    page.says("| `y_noise` | {} | {} | {} | {} ± {} |", *exact[:3], inclusion, error)
    page.says("| `y_signal` | {} | {} | {} | {} |", *exact[3:], signal_inclusion)
    page.says("the {} are worth {} with no signal", len(noise.weights), noise.ess)
    page.says("and {} with one", signal.ess)

    without, with_signal = (table.iloc[0] for table in page.printed["The link with the F test"])
    page.says("| `y_noise` | {} | {} | {} |", *without[["f", "p_value", "inclusion"]])
    f, p_value, inclusion = with_signal[["f", "p_value", "inclusion"]]
    page.says("| `y_signal` | {} | {} × 10⁻¹⁰ | {} |", f, p_value * 1e10, inclusion)


CHECKS = {
    "tutorial-birth-weight.md": birth_weight,
    "tutorial-crickets.md": crickets,
    "tutorial-prognosis.md": prognosis,
    "tutorial-pruning.md": pruning,
    "tutorial-spike-and-slab.md": spike_and_slab,
}


@pytest.mark.parametrize("name", sorted(path.name for path in DOCS.glob("tutorial-*.md")))
def test_quoted_figures_are_the_computed_ones(name, tmp_path, monkeypatch):
    if name == "tutorial-pruning.md":  # It quotes LassoCV, which kept other columns in 1.6.
        pytest.importorskip("sklearn", minversion="1.9")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    page = Tutorial((DOCS / name).read_text("utf-8"))
    plt.close("all")
    CHECKS[name](page)
    if mistakes := page.all_mistakes():
        pytest.fail("\n".join(mistakes), pytrace=False)


@pytest.mark.parametrize(
    ("prose", "mistake"),
    [
        ("A third is 0.33.", None),
        ("A third is 33%.", None),
        ("A third is 0.34.", "has 0.34, but the code gives 0.3333333333"),
        ("A third is −0.33.", "has −0.33, but"),
        ("A third was 0.33.", "does not say"),
        ("A third is 0.33. A half is 0.5.", "No test checks"),
    ],
)
def test_a_wrong_or_unchecked_figure_is_seen(prose, mistake):
    page = Tutorial(f"Title\n## Thirds\n```python\nprint(1 / 3)\n```\n{prose}")
    page.says("A third is {}", *page.printed["Thirds"])
    if mistake:
        assert mistake in page.all_mistakes()[0]
    else:
        assert page.all_mistakes() == []
