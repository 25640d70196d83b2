"""Modes that no single flip leads to, in tables with more columns than rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hard_posteriors import rival_sets, suppressors
from scipy import sparse
from scipy.special import expit

import bayesift as bs
from bayesift.design.cross_products import cross_products
from bayesift.design.partialling import CentredDesign, PartialledDesign
from bayesift.search.sampling import mcmc
from bayesift.search.sampling.neighbours import Neighbourhoods

ROUGH = {"tolerance": 0.05}


def with_hidden_pair(rng, n, p):
    """Also returns the small difference of the columns 3 and p - 7, standardised."""
    X, change = rng.normal(size=(n, p)), rng.normal(size=n)
    X[:, 3] = X[:, -7] + 0.05 * change
    return X, change


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_a_pair_that_matters_only_jointly(family):
    rng = np.random.default_rng(0)
    X, change = with_hidden_pair(rng, 200, 600)
    y = {
        "gaussian": change + rng.normal(size=200),
        "binomial": rng.random(200) < expit(2.5 * change),
        "poisson": rng.poisson(np.exp(1 + 0.5 * change)),
    }[family]
    fit = bs.select(X, y, family=family, **ROUGH)
    assert fit.converged
    assert set(fit.selected()) == {"x3", "x593"}


def test_a_pair_stands_out_of_a_background_and_beside_a_far_stronger_term():
    rng = np.random.default_rng(1)
    X, change = with_hidden_pair(rng, 200, 600)
    y = 10 * X[:, 0] + 2 * change + X @ rng.normal(0, 0.08, 600) + 0.3 * rng.normal(size=200)
    assert bs.select(X, y, **ROUGH).inclusion[["x0", "x3", "x593"]].min() > 0.95


def test_a_sparse_total_and_its_parts():
    rng = np.random.default_rng(2)
    X = rng.exponential(size=(200, 900)) * (rng.random((200, 900)) < 0.2)
    rest = X[:, 5].copy()
    X[:, 5] = X[:, 300] + X[:, 700] + 0.05 * rest
    fit = bs.select(sparse.csr_array(X), 3 * rest + rng.normal(size=200), **ROUGH)
    assert set(fit.selected()) == {"x5", "x300", "x700"}


def test_a_number_that_a_factor_hides():
    rng = np.random.default_rng(3)
    table = pd.DataFrame(rng.normal(size=(200, 400))).add_prefix("x").copy()
    level, within = rng.integers(3, size=200), rng.normal(size=200)
    table = table.assign(
        site=np.array([*"abc"])[level], dose=level + 0.03 * within, y=within + rng.normal(size=200)
    )
    assert set(bs.select(table, "y", **ROUGH).selected()) == {"site", "dose"}


def test_six_suppressors_under_a_named_prior():
    X, y = suppressors(0, n=500)
    priors = {"prior": "unit", "model_prior": bs.Bernoulli(8 / 1020)}
    wide = np.column_stack([np.random.default_rng(4).normal(size=(500, 1000)), X])
    found = bs.select(wide, y, **priors).inclusion.to_numpy()[1000:]
    assert found == pytest.approx(bs.select(X, y, **priors).inclusion.to_numpy(), abs=0.01)


def test_many_strong_effects_in_few_rows():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(100, 1000))
    fit = bs.select(X, 2 * X[:, :15].sum(axis=1) + rng.normal(size=100), **ROUGH)
    assert fit.inclusion.iloc[:15].min() > 0.95


def test_neighbours_are_found_without_comparing_all_pairs():
    rng = np.random.default_rng(6)
    X, change = with_hidden_pair(rng, 200, 20_000)
    X[:, 5000:5200] = -0.95 * X[:, 9000:9200] + 0.31 * X[:, 5000:5200]
    products = cross_products(X, change + rng.normal(size=200), None)
    partialled = PartialledDesign(CentredDesign(products, True), np.array([0]))
    neighbourhoods = Neighbourhoods(partialled, np.arange(1, 20_001))
    assert (neighbourhoods.members[5000:5200, 1] == np.arange(9000, 9200)).mean() > 0.9
    assert {3, 19_993} <= set(neighbourhoods.best(partialled.y, 1)[0])


def test_chains_that_keep_away_from_a_known_mode_have_not_converged(monkeypatch):
    chains, tuning = mcmc.Chains, mcmc.Tuning

    def from_one_mode(sampler, run, starts, *rest):
        return chains(sampler, run, starts[:1] * len(starts), *rest)

    monkeypatch.setattr(mcmc, "Chains", from_one_mode)
    monkeypatch.setattr(mcmc, "Tuning", lambda *fields: replace(tuning(*fields), pairs=[]))
    with pytest.warns(bs.BayesiftWarning, match="kept away from a model"):
        fit = bs.select(*rival_sets(0), method="mcmc", prior="unit")
    assert not fit.converged
