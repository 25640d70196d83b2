"""Find the terms that may predict a treatment, which every model must then hold.

Selection on the outcome alone loses a confounder whose effect the treatment can take over.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.formula import Formula
from bayesift.design.rows import Rows
from bayesift.design.scenarios import Change
from bayesift.design.source import dense
from bayesift.design.spec import ModelSpec, as_names
from bayesift.design.terms import is_named
from bayesift.errors import Noiseless, Unidentified, listing, quietly
from bayesift.families import Gaussian
from bayesift.fitting.options import SelectOptions
from bayesift.fitting.recipe import REFIT_TOLERANCE
from bayesift.fitting.records import FitRecord, SelectionRecord
from bayesift.priors import Bernoulli, BetaBinomial, ModelPrior, ZellnerSiow

_BARS = 0.03, 0.1  # They are low: a needless term costs a little precision, and a lost one biases.
_ROOM = 1 / 3  # of the rows' worth, for the columns that are kept
_MOST_MODELS = 6  # of a treatment that has many columns

Search = Callable[[ModelSpec, SelectOptions], SelectionRecord]


def treatment_inclusion(fit: FitRecord, name: str, search: Search) -> "pd.Series[float]":
    """By candidate, the probability that it predicts one of the treatment's columns.

    The models are linear whatever the treatment, since the bias of a lost term is a projection.
    They take the rows as independent, which errs towards keeping a term.
    """
    assert fit.recipe is not None
    recipe, names = fit.recipe, pd.Index(fit.data.layout.names)
    change, rows = Change(fit.data.encoding, name), fit.data.observed.require_rows()
    formula = Formula(
        None, recipe.formula.without(change.changed.columns).terms, named=recipe.formula.named
    )
    given = getattr(recipe.options, "groups", None) or {}
    groups = {str(group): as_names(terms) for group, terms in given.items()}
    options = _options(fit, formula, groups)
    weights, weight_type = _weights(fit, rows)
    spec = replace(
        recipe.spec,
        data=replace(recipe.source, arrays={}),
        companions={"weights": weights},
        weight_type=weight_type,
        parsed=formula,
    )
    inclusion = np.zeros(len(names))
    for target in _targets(fit, change).T if len(names) else ():
        try:
            with quietly():
                found = _inclusion(replace(spec, outcome=target), options, search)
        except Noiseless as error:
            raise _exact_function(name, error.columns) from error
        for group, terms in groups.items():
            found[group] = max((p for t, p in found.items() if is_named(str(t), terms)), default=0)
        inclusion = np.maximum(inclusion, found.reindex(names, fill_value=0))
    return pd.Series(inclusion, names)


def check_identified(fit: FitRecord, name: str) -> None:
    """A confounder that the treatment and the other terms already hold has been left out."""
    data, change = fit.data, Change(fit.data.encoding, name)
    found, terms = data.dependences, data.encoding.terms
    owners = data.encoding.owners(found.columns)
    is_own, is_other = np.isin(owners, _own(change)), ~np.isin(owners, change.terms)
    if isinstance(fit, SelectionRecord):  # The model of the treatment has judged the candidates.
        is_other &= ~np.isin(found.columns, data.layout.columns)
    both, own, others = (found.among(is_in) for is_in in (is_own | is_other, is_own, is_other))
    if both.shape[1] > own.shape[1] + others.shape[1]:
        involved = owners[is_other & both[:, both[is_own].any(axis=0)].any(axis=1)]
        absorbed = [
            n for n, factor in data.encoding.by_level.items() if factor.coding == "absorbed"
        ]
        raise _exact_function(name, [*(terms[t].name for t in np.unique(involved)), *absorbed])


def _exact_function(name: str, others: Sequence[str]) -> Unidentified:
    return Unidentified(
        f"The treatment {name!r} is an exact function of {listing(others)}, so its effect cannot "
        "be told from theirs. Drop them, or if the treatment was given to whole groups, name the "
        "groups with cluster=."
    )


def _own(change: Change) -> list[int]:
    """The terms that are made from the treatment's column alone."""
    terms, columns = change.encoding.terms, {*change.changed.columns}
    return [
        t
        for t in change.terms
        if all({*v.expression.columns} == columns for v in terms[t].variables)
    ]


def _inclusion(spec: ModelSpec, options: SelectOptions, search: Search) -> "pd.Series[float]":
    """A background names no term, so a prior without one is asked for terms to stand in for it."""
    model = search(spec, options)
    found = pd.Series(model.result.inclusion, model.data.layout.names)
    if model.posterior.background is None:
        return found
    sparse = _inclusion(spec, replace(options, prior=ZellnerSiow()), search)
    return found.clip(lower=sparse.reindex(found.index, fill_value=0))


def kept_terms(fit: FitRecord, inclusion: "pd.Series[float]", effective_n: float) -> list[str]:
    """The likeliest, as far as the rows can bear them."""
    layout, room, kept = fit.data.layout, _ROOM * effective_n, set[int]()
    widths = layout.widths.copy()
    for t in np.flatnonzero(widths == 0):
        widths[t] = len(fit.data.encoding.by_level[layout.names[t]].levels or ()) - 1
    values = inclusion.to_numpy()
    # Where many terms predict the treatment, the prior lifts all the others too.
    bar = np.clip(values.sum() / max(len(values), 1) / 2, *_BARS)
    for t in np.argsort(-values, kind="stable")[: (values >= bar).sum()]:
        if widths[list(more := kept | layout.with_parents([t]))].sum() <= room:
            kept = more
    return [layout.names[t] for t in sorted(kept)]


def among_the_rest(prior: ModelPrior, fit: SelectionRecord, kept: list[str]) -> ModelPrior:
    """The same beliefs about each term that is still a candidate."""
    if isinstance(prior, Bernoulli) and isinstance(prior.probability, Mapping):
        return Bernoulli({k: v for k, v in prior.probability.items() if not is_named(k, kept)})
    if isinstance(prior, Bernoulli | BetaBinomial) and prior.expected_size is not None:
        layout = fit.data.layout
        left = [layout.names[t] not in kept for t in np.flatnonzero(layout.stage == 0)]
        if any(left):
            return replace(prior, expected_size=prior.expected_size * float(np.mean(left)))
    return prior


def _weights(fit: FitRecord, rows: Rows) -> tuple[Floats, str]:
    """In a table of totals, confounding lies in the cells' trials or exposure."""
    outcome = fit.data.outcome
    weights = rows.given_weights * (rows.trials if outcome.has("trials") else 1)
    if outcome.weight_type == "frequency" or not (outcome.has("weights") or outcome.has("offset")):
        return weights, "frequency" if (weights > 1).any() else "precision"
    exposure = 1 if fit.family.adds_noise else np.exp(rows.offset - rows.offset.max())
    return weights * exposure, "precision"


def _targets(fit: FitRecord, change: Change) -> Floats:
    """The columns of the treatment's own terms. Of many, a few combinations."""
    encoding, rows = fit.data.encoding, fit.data.observed.require_rows()
    if change.place is not None and rows.levels is not None:
        codes = rows.levels[:, change.place]
        return np.random.default_rng(0).standard_normal((codes.max() + 1, _MOST_MODELS))[codes]
    own = [t for t in change.terms if encoding.terms[t].name in fit.data.layout.always]
    X = np.hstack([dense(rows.X[:, encoding.span(t)]) for t in own])
    if X.shape[1] <= _MOST_MODELS:
        return X[:, np.ptp(X, axis=0) > 0]
    return np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0][:, :_MOST_MODELS]


def _options(fit: FitRecord, formula: Formula, groups: dict[str, list[str]]) -> SelectOptions:
    """The default priors, with those of the terms that are always in the outcome's models."""
    always = [term for name in fit.data.layout.always for term in groups.get(name, [name])]
    return SelectOptions(
        always=[term for term in formula.products if always and is_named(term, always)],
        family=Gaussian(),
        errors="normal",
        tolerance=fit.options.tolerance if isinstance(fit, SelectionRecord) else REFIT_TOLERANCE,
        threads=fit.threads,
        progress=False,
    )
