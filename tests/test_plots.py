from io import BytesIO
from itertools import pairwise
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse, stats

import bayesift as bs

matplotlib.use("Agg")

AWKWARD = ["<b>x</b>", "$a_{", "$x$", "_y", "[/b]"]
OF_SELECTION = (
    "inclusion models coefficients posterior size jointness sensitivity convergence residuals "
    "importance effect calibration"
)
OF_REGRESSION = (
    "line coefficients posterior residuals shrinkage bayes_factor_by_g bayes_factor_by_r2"
)


def blank():
    return Figure(layout="constrained").add_subplot()


def curve(ax, label):
    [line] = [line for line in ax.lines if line.get_label() == label]
    return line.get_xydata().T


def shape(ax, label):
    x, y = curve(ax, label)
    return x, y - (1.3 if label == "prior" else 0)


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def drawn_text(ax):
    file = BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    return list(ElementTree.fromstring(file.getvalue()).itertext())


def crickets(prior):
    return bs.regress("chirps ~ temp", bs.dataset("crickets"), prior=prior)


@pytest.fixture(scope="module")
def awkward():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((60, 5)), columns=AWKWARD)
    return table.assign(**{"$y_{$": 0.4 * table.sum(axis=1) + rng.standard_normal(60)})


@pytest.fixture(scope="module")
def sampled(awkward):
    return bs.select(awkward, "$y_{$", method="mcmc", tolerance=0.02, threads=1)


@pytest.mark.parametrize("name", OF_SELECTION.split())
def test_a_selection_draws_on_the_given_axes_with_names_as_typed(sampled, name):
    ax, before = blank(), dict(matplotlib.rcParams.copy())
    given = (
        [sampled.sensitivity({"_mine": "unit", "$a_{$": "robust"})] if name == "sensitivity" else []
    )
    assert getattr(sampled.plot, name)(*given, ax=ax) is ax
    assert dict(matplotlib.rcParams.copy()) == before
    expected = {
        "sensitivity": [*AWKWARD, "_mine", "$a_{$"],
        "residuals": ["Fitted $y_{$"],
        "posterior": [sampled.inclusion.idxmax()],
        "coefficients": [f"{name}: +1" for name in AWKWARD],
        "effect": ["Change in $y_{$"],
        "calibration": ["Observed $y_{$"],
        "size": ["Number of terms"],
        "convergence": ["chain 1"],
    }
    assert set(expected.get(name, AWKWARD)) <= set(drawn_text(ax))


@pytest.mark.parametrize("name", OF_REGRESSION.split())
def test_a_regression_draws_on_the_given_axes(awkward, name):
    fit, ax = bs.regress(awkward[["$x$", "$y_{$"]], "$y_{$"), blank()
    assert getattr(fit.plot, name)(ax=ax) is ax
    expected = {"residuals": "Fitted $y_{$", "bayes_factor_by_g": "g", "bayes_factor_by_r2": "R²"}
    expected["coefficients"] = "$x$: +1"
    assert expected.get(name, "$x$") in drawn_text(ax)


def test_calling_plot_opens_a_figure_of_inclusion(sampled):
    from matplotlib import pyplot

    ax = sampled.plot(most=3)
    pyplot.close(ax.figure)
    table = sampled.term_summary().nlargest(3, "inclusion")
    assert row_names(ax) == list(table.index)
    assert_allclose([bar.get_width() for bar in ax.patches], table["inclusion"])
    assert_allclose(curve(ax, "before")[0], 0.5)
    lower = [segment[0, 0] for segment in ax.collections[0].get_segments()]
    assert_allclose(lower, table["inclusion"] - 2 * table["inclusion_error"])
    assert ax.get_title("left") == "The 3 likeliest of 5"


def test_the_map_has_each_models_own_signs(uscrime):
    fit = bs.select("y ~ Ed + Po1 + Po2 + Ineq + Prob + U1", uscrime, threads=1)
    ax = fit.plot.models(12, ax=blank())
    cells = pd.DataFrame(ax.collections[0].get_array().filled(np.nan), row_names(ax))
    for place, terms in enumerate(fit.top_models(12)["terms"]):
        slopes = np.linalg.lstsq(uscrime[list(terms)].assign(one=1), uscrime["y"])[0][:-1]
        assert cells[place].dropna().to_dict() == dict(zip(terms, np.sign(slopes), strict=True))


def test_stand_ins_are_negative_in_jointness(uscrime):
    fit = bs.select("y ~ Ed + Po1 + Po2 + Ineq", uscrime, threads=1)
    ax, models = fit.plot.jointness(most=2, ax=blank()), fit.top_models(16)
    both = models["probability"][[{"Po1", "Po2"} <= {*terms} for terms in models["terms"]]].sum()
    assert row_names(ax) == ["Po1", "Po2"]
    expected = both - fit.inclusion[["Po1", "Po2"]].prod()
    assert ax.images[0].get_array()[0, 1] == pytest.approx(expected, abs=1e-3)


def test_coefficients_move_by_a_round_step_but_a_switch_only_from_0_to_1(birthwt):
    fit = bs.regress("bwt ~ lwt + smoke", birthwt)
    lwt, smoke = fit.summary()["mean"][["lwt", "smoke"]]
    for per_sd, step, size in (
        (None, "+10", 10),
        (False, "+1", 1),
        (True, "+1 sd", birthwt["lwt"].std()),
    ):
        ax = fit.plot.coefficients(per_sd=per_sd, ax=blank())
        drawn = dict(zip(row_names(ax), curve(ax, "mean")[0], strict=True))
        assert drawn == pytest.approx({f"lwt: {step}": size * lwt, "smoke: 1 vs 0": smoke})


def test_an_effect_curve_is_the_change_in_the_average_prediction(birthwt):
    fit = bs.regress("log(bwt) ~ ns(lwt, 3)*smoke + race", birthwt)

    def average(**values):
        return np.exp(fit.predict(birthwt.assign(**values)).mean())

    x, y = curve(fit.plot.effect("lwt", ax=blank()), "mean")
    assert_allclose(y[::5], [average(lwt=v) / average(lwt=birthwt["lwt"].median()) for v in x[::5]])
    levels = [average(race=level) / average(race="black") for level in ("black", "other", "white")]
    assert_allclose(curve(fit.plot.effect("race", ax=blank()), "mean")[1], levels)


def test_calibration_gives_each_groups_own_share(birthwt):
    ax = bs.regress("low ~ smoke", birthwt).plot.calibration(ax=blank())
    assert_allclose(curve(ax, "observed")[1], birthwt.groupby("smoke")["low"].mean())


def test_calibration_of_survival_is_kaplan_and_meiers():
    pbc = bs.dataset("pbc").assign(high=lambda table: 1.0 * (table["bili"] > 1.4))
    ax = bs.regress("Surv(time, status == 2) ~ high", pbc).plot.calibration(ax=blank())
    lives = (
        stats.CensoredData.right_censored(g["time"], g["status"] != 2)
        for _, g in pbc.groupby("high")
    )
    risks = [stats.ecdf(own).cdf.evaluate(pbc["time"].median()) for own in lives]
    assert_allclose(curve(ax, "observed")[1], risks)
    assert_allclose(curve(ax, "observed")[0], risks, atol=0.05)


def test_only_a_wild_row_is_named():
    x = np.arange(60.0)
    tame = pd.DataFrame({"x": x, "y": x + np.cos(x)})
    wild = tame.rename(index={7: "$odd_{"})
    wild.loc["$odd_{", "y"] += 12
    for table, named in (tame, []), (wild, ["row $odd_{"]):
        plot = bs.regress(table, "y", errors="normal").plot
        for draw in plot.residuals, plot.calibration:
            assert [text.get_text() for text in draw(ax=blank()).texts] == named


def test_the_ratios_of_a_separated_fit_have_labels_that_do_not_touch():
    trial = pd.DataFrame({"arm": list("abc"), "cases": [30, 0, 15000], "n": 15000})
    ax = Figure((5, 3), layout="constrained").add_subplot()
    bs.regress("cases ~ arm", trial, trials="n").plot.coefficients(ax=ax)
    ax.figure.draw_without_rendering()
    low, high = ax.get_xlim()
    shown = [label for label in ax.get_xticklabels() if low <= label.get_position()[0] <= high]
    assert "1" in [label.get_text() for label in shown]
    assert len(shown) > 2
    boxes = [label.get_window_extent() for label in shown]
    assert all(left.x1 + 3 < right.x0 for left, right in pairwise(boxes))


def test_spike_and_slab_of_the_worked_example():
    prior = bs.Normal(sd=1, intercept_sd=1, noise_sd=1)
    fit = bs.select("y_noise ~ x", bs.dataset("one_predictor"), prior=prior, threads=1)
    ax = fit.plot.posterior("x", ax=blank())
    assert np.ptp(curve(ax, "posterior at zero")[1]) == pytest.approx(1 - 0.0956105)
    assert np.ptp(curve(ax, "prior at zero")[1]) == pytest.approx(0.5)
    x, y = shape(ax, "posterior")
    assert_allclose(y, 0.0956105 * np.exp(-(((x + 0.040787) / 0.096725) ** 2) / 2), atol=1e-4)
    x, y = shape(ax, "prior")
    assert_allclose(y, 0.5 * np.exp(-(x**2) / 2), atol=1e-4)


def test_only_a_proper_prior_is_drawn():
    ax = crickets(bs.Reference()).plot.posterior("Intercept", ax=blank())
    assert row_names(ax) == ["posterior"]
    x, y = shape(ax, "posterior")
    density = stats.t(13, -0.6152146, 3.14434).pdf(x)
    assert_allclose(y, density / density.max(), atol=1e-4)
    fit = crickets(bs.NormalInverseGamma([0, 0.1], [100, 0.25], a=2, b=8))
    x, y = shape(fit.plot.posterior("temp", ax=blank()), "prior")
    density = stats.t(4, 0.1, 1).pdf(x)
    assert_allclose(y, density / density.max(), atol=1e-9)


def test_the_line_and_its_band_are_those_of_least_squares():
    ax = crickets(bs.Reference()).plot.line(label="_one", ax=blank())
    crickets(bs.GPrior()).plot.line(level=None, label="$two$", ax=ax)
    x, y = curve(ax, "_one")
    assert_allclose(y, -0.6152146 + 0.2156787 * x, atol=1e-4)
    temp, (_, band) = bs.dataset("crickets")["temp"], ax.collections
    leverage = 1 / 15 + (x[-1] - temp.mean()) ** 2 / (14 * temp.var())
    top = y[-1] + stats.t(13).ppf(0.975) * 0.9849 * np.sqrt(leverage)
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(top, abs=1e-3)
    assert {"_one", "$two$"} <= set(drawn_text(ax))


def test_a_square_moves_with_its_variable(birthwt):
    fit = bs.regress("low ~ age + I(age^2) + lwt", birthwt)
    x, y = curve(fit.plot.line("age", ax=blank()), "reference")
    assert_allclose(y, fit.predict({"age": x, "lwt": birthwt["lwt"].mean()}), atol=0.01)


def test_shrinkage_and_bayes_factors_follow_their_formulas():
    fit = crickets(bs.Normal(sd=3, intercept_sd=10))
    means = curve(fit.plot.shrinkage("temp", [1, 1e-12], ax=blank()), "mean")[1]
    assert_allclose(means, [0, 0.214562], atol=1e-6)

    def log10_bayes_factor(g, r2):
        return 6.5 * np.log10(1 + g) - 7 * np.log10(1 + g * (1 - r2))

    g, logs = curve(fit.plot.bayes_factor_by_g(ax=blank()), "fixed g")
    assert_allclose(logs, log10_bayes_factor(g, fit.r2), atol=1e-8)
    nines, logs = curve(fit.plot.bayes_factor_by_r2(ax=blank()), "unit")
    assert_allclose(logs, log10_bayes_factor(15, 1 - 10**-nines), atol=1e-8)


def test_residuals_of_counts_are_pearsons():
    quine = bs.dataset("quine").assign(years=np.resize([1, 2, 3], 146))
    fit = bs.regress("Days ~ Eth + offset(log(years))", quine, family=bs.NegativeBinomial())
    x, y = fit.plot.residuals(ax=blank()).collections[0].get_offsets().T
    mean = fit.predict(quine)
    assert_allclose(x, mean)
    assert_allclose(y, (quine["Days"] - mean) / np.sqrt(fit.family.variance(mean, 1)))


def test_a_wide_sparse_table_shows_its_likeliest_terms():
    rng = np.random.default_rng(0)
    X = sparse.csc_array(rng.standard_normal((80, 1000)) * (rng.random((80, 1000)) < 0.5))
    fit = bs.select(
        X, 3 * X[:, [7]].toarray()[:, 0] + rng.standard_normal(80), tolerance=0.05, threads=1
    )
    for draw in fit.plot.inclusion, fit.plot.models, fit.plot.coefficients:
        names = row_names(draw(ax=blank()))
        assert names[0].partition(":")[0] == "x7"
        assert len(names) <= 25
    assert len(fit.plot.residuals(ax=blank()).collections[0].get_offsets()) == 80


def test_infer_shows_prior_above_posterior():
    priors = {"k": stats.poisson(3), "$b_{$": bs.ZeroInflated(stats.norm(), inclusion=0.3)}
    fit = bs.infer(lambda draws: stats.norm.logpdf(2, draws["$b_{$"]), priors, threads=1)
    odds = 0.3 / 0.7 * stats.norm.pdf(2, 0, 2**0.5) / stats.norm.pdf(2)
    inclusion, ax = odds / (1 + odds), fit.plot(ax=blank())
    x, y = shape(ax, "posterior")
    assert_allclose(y, inclusion * np.exp(-((x - 1) ** 2)), atol=0.04)
    assert np.ptp(curve(ax, "prior at zero")[1]) == pytest.approx(0.7)
    assert "$b_{$" in drawn_text(ax)
    heights = [bar.get_height() for bar in fit.plot.indicator(ax=blank()).patches]
    assert_allclose(heights, [0.7, 0.3, 1 - inclusion, inclusion], atol=0.01)
    assert row_names(fit.plot.inclusion(ax=blank())) == ["$b_{$"]
    stems = np.array(fit.plot("k", ax=blank()).collections[0].get_segments())[:5, 1]
    assert_allclose(stems[:, 1], priors["k"].pmf(stems[:, 0]) / priors["k"].pmf(3), atol=0.1)
    with pytest.raises(bs.BayesiftError, match="no ZeroInflated parameter 'k'"):
        fit.plot.indicator("k")


def test_what_cannot_be_drawn_is_refused_with_the_cause(birthwt, tmp_path):
    fit = bs.select("bwt ~ race + age*smoke", birthwt, threads=1)
    fit.save(tmp_path / "fit")
    full = fit.model(["race", "age", "smoke", "age:smoke"]).plot
    for draw, cause in [
        (bs.load(tmp_path / "fit").plot.residuals, "needs the rows"),
        (fit.plot.convergence, "exact"),
        (lambda: fit.plot.posterior("agee"), "Did you mean 'age'"),
        (lambda: fit.plot.posterior("race"), r"race\[other\]"),
        (lambda: fit.plot(most=0), "most must be"),
        (lambda: fit.plot(ax=[blank()]), "one matplotlib Axes"),
        (lambda: full.line("age"), "age:smoke"),
        (lambda: full.line("race[white]"), "one number"),
        (lambda: full.shrinkage("age", [-1]), "variances must be"),
        (lambda: full.bayes_factor_by_r2(["normal"]), "does not give a Bayes factor"),
        (lambda: fit.model(["age"]).plot.posterior("smoke"), "not in this model"),
        (fit.model([]).plot.bayes_factor_by_g, "base model"),
    ]:
        with pytest.raises(bs.BayesiftError, match=cause):
            draw()
