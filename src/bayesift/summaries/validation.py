"""Score a fit, and its base model, on rows that they have not seen."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Bools, Floats
from bayesift.design.new_rows import encode_new
from bayesift.design.spec import SURVIVAL, as_names
from bayesift.design.terms import is_named
from bayesift.errors import BayesiftError, Unidentified, check_count, count, quietly, warn
from bayesift.fitting.options import FitOptions, SelectOptions
from bayesift.fitting.recipe import Recipe
from bayesift.fitting.records import FitRecord, SelectionRecord
from bayesift.priors import Tapered
from bayesift.summaries import prediction
from bayesift.summaries.folds import split
from bayesift.summaries.scores import HeldOut, score_table

_ROLES = "y", "offset", "trials", *SURVIVAL


def cross_validate(fit: FitRecord, folds: int, seed: int) -> pd.DataFrame:
    check_count("folds", folds, least=2)
    rng = np.random.default_rng(check_count("seed", seed, least=0))
    recipe = recipe_of(fit, "cross_validate")
    rows, is_counted = fit.data.observed.require_rows(), recipe.spec.weight_type == "frequency"
    recipes = {"fit": recipe, "base": _base(fit, recipe)}
    held: dict[str, list[HeldOut]] = {name: [] for name in recipes}
    unscored = 0.0
    for number, (train, test) in enumerate(split(rows, is_counted, folds, rng), start=1):
        if fit.predictive.has_classes:
            is_new = ~np.isin(rows.y, rows.y[train > 0])
            test, unscored = test * ~is_new, unscored + float(test[is_new].sum())
        new = recipe.source.take(test > 0)
        weights = (test if is_counted else rows.given_weights)[test > 0]
        for name, own in recipes.items() if test.any() else ():
            try:
                refit = _refit(own, train > 0, train if is_counted else None)
                with quietly():
                    scored = _held_out(refit, new, new.arrays, weights)
                held[name].append(_with_all_classes(scored, refit, fit))
            except BayesiftError as error:
                raise BayesiftError(f"In fold {number} of {folds}: {error}") from error
            if isinstance(refit, SelectionRecord) and not refit.result.converged:
                warn(f"In fold {number} of {folds}: {refit.result.notes[0]}")
    if not held["fit"]:
        raise BayesiftError("No held-out row has a class that the other folds have too.")
    if unscored:
        warn(f"The scores leave out {count(round(unscored), 'row')} whose class no other fold has.")
    return score_table(fit, held)


def _refit(recipe: Recipe, kept: Bools, counts: Floats | None) -> Any:
    """Rows that cannot tell a treatment's effect, as when none is treated, can still predict."""
    try:
        return recipe.refit(kept, counts)
    except Unidentified:
        assert recipe.adjusted is not None
        return replace(recipe.adjusted, options=recipe.options).refit(kept, counts)


def _with_all_classes(scored: HeldOut, refit: FitRecord, fit: FitRecord) -> HeldOut:
    """A class that a fold has not seen has no chance there."""
    own, every = refit.data.outcome.levels, fit.data.outcome.levels
    if not fit.predictive.has_classes or own is None or every is None:
        return scored
    places = np.array([every.index(level) for level in own])
    means = np.zeros((len(scored.means), len(every)))
    means[:, places] = scored.means
    y = places[scored.rows.y.astype(int)].astype(float)
    return scored._replace(rows=replace(scored.rows, y=y), means=means)


def score_on(fit: FitRecord, test: Any) -> pd.DataFrame:
    """A fit that does not hold its table cannot fit its base model, and goes without."""
    arrays, needed = {}, [role for role in fit.data.outcome.arrays if role in _ROLES]
    if others := [role for role in needed if role != "y"]:
        raise BayesiftError(
            f"The fit was given {others[0]} as an array, which test rows cannot have. Fit a table, "
            "and name that column."
        )
    if isinstance(test, tuple) and len(test) == 2:
        test, arrays["y"] = test
    elif needed:
        raise BayesiftError("The fit was given y as an array, so give the rows as test=(X, y).")
    held = {"fit": [_held_out(fit, test, arrays)]}
    if fit.recipe is not None and fit.recipe.fitter is not None:
        every = np.ones(len(fit.data.observed.require_rows()), dtype=bool)
        with quietly():
            held["base"] = [_held_out(_base(fit, fit.recipe).refit(every), test, arrays)]
    return score_table(fit, held)


def recipe_of(fit: FitRecord, job: str) -> Recipe:
    if fit.recipe is None:
        raise BayesiftError(
            f"{job} repeats the fit, and so needs the table, which a stored fit or one of Moments "
            "does not hold. Fit the table itself."
        )
    if fit.recipe.fitter is None:
        raise BayesiftError(
            f"This model was taken from a selection on all the rows. Call {job} on that selection."
        )
    return fit.recipe


def _base(fit: FitRecord, recipe: Recipe) -> Recipe:
    """The terms that were asked to be always in, without confounders that the rows chose."""
    options, names = recipe.options, list(fit.data.layout.always)
    assert isinstance(options, FitOptions)
    if (treatment := fit.treatment) is not None:
        chosen = {t for t, kept in zip(treatment.terms, treatment.is_kept, strict=True) if kept}
        names = [name for name in names if name not in chosen]
    groups = getattr(options, "groups", None) or {}
    names = [term for name in names for term in as_names(groups.get(name, name))]
    terms = recipe.formula.products
    terms = {name: term for name, term in terms.items() if names and is_named(name, names)}
    formula = replace(recipe.formula, terms=list(terms.values()))
    options = replace(options, always=list(terms))
    if isinstance(options, SelectOptions):
        options = replace(options, groups=None, model_prior=Tapered(), method="auto")
    spec = replace(recipe.spec, parsed=formula)
    return replace(recipe.adjusted or recipe, spec=spec, options=options)


def _held_out(
    fit: FitRecord, new: Any, arrays: Mapping[str, Any], weights: Floats | None = None
) -> HeldOut:
    """Precisions are part of the model of a row. Other weights say how much its score counts."""
    outcome = fit.data.outcome
    given = {role: arrays.get(role) for role in _ROLES} | {"weights": weights}
    # Only precisions are read from a new table, and only an array replaces the fit's own.
    own = tuple(role for role in outcome.arrays if role != "weights")
    data = replace(fit.data, outcome=replace(outcome, weight_type="precision", arrays=own))
    rows = encode_new(data, new, fit.unused_terms, given).rows
    if not len(rows):
        raise BayesiftError(f"No row to be scored has the outcome {outcome.name!r}.")
    fit.family.check_response(outcome, rows)
    is_precision = outcome.weight_type == "precision"
    shares, ones = rows.weights, np.ones(len(rows))
    rows = rows if is_precision else replace(rows, weights=ones)
    log_scores = prediction.log_scores(fit, rows)
    means = prediction.held_means(fit, fit.predictive, prediction.held(fit, fit.predictive, rows))
    scored = replace(rows, X=np.empty((len(rows), 0)), weights=shares, source=None)
    return HeldOut(scored, means, log_scores, ones if is_precision else shares)
