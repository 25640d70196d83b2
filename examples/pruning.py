"""Prune features honestly: the numbers and the picture of docs/tutorial-pruning.md.

python examples/pruning.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LassoCV, LinearRegression
from sklearn.model_selection import cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline

from bayesift.sklearn import BayesianSelector, BMARegressor

EFFECTS = pd.Series({"a": 1.0, "b": -0.8, "c": 0.6, "d": 0.5, "e": -0.4})


def paradox():
    """Cross-validated R² on pure noise, where no method can truly do better than 0."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((100, 1000)), rng.standard_normal(100)
    screen = SelectKBest(f_regression, k=20)
    runs = {
        "screened first, then cross-validated": (LinearRegression(), screen.fit_transform(X, y)),
        "screened inside each fold": (make_pipeline(screen, LinearRegression()), X),
        "model averaging": (BMARegressor(), X),
    }
    return pd.Series({name: cross_val_score(*run, y).mean() for name, run in runs.items()})


def crowded_table(n=200):
    """Five signals, each recorded three times, among 285 useless columns."""
    rng = np.random.default_rng(0)
    signals = rng.standard_normal((n, 5))
    copies = signals.repeat(3, axis=1) + 0.05 * rng.standard_normal((n, 15))
    names = [f"{s}_{i}" for s in EFFECTS.index for i in (1, 2, 3)]
    names += [f"noise_{i}" for i in range(285)]
    X = pd.DataFrame(np.hstack([copies, rng.standard_normal((n, 285))]), columns=names)
    return X, signals @ EFFECTS.to_numpy() + rng.standard_normal(n)


def compare(X, y):
    """Cross-validated R², and how many columns each method uses on average."""
    models = {
        "all columns": (LinearRegression(), lambda m: len(m.coef_)),
        "lasso": (LassoCV(eps=0.02, tol=1e-3), lambda m: np.count_nonzero(m.coef_)),
        "pruned": (
            make_pipeline(BayesianSelector(min_features=1), LinearRegression()),
            lambda m: m[0].support_.sum(),
        ),
    }
    rows = {}
    for name, (model, size) in models.items():
        folds = cross_validate(model, X, y, return_estimator=True)
        rows[name] = folds["test_score"].mean(), np.mean([size(m) for m in folds["estimator"]])
    return pd.DataFrame(rows, index=["r2", "columns"]).T


def draw(selector, path):
    names, inclusion, kept = selector.feature_names_in_, selector.inclusion_, selector.support_
    shown = np.r_[:15, 15 + np.argsort(-inclusion[15:])[:3]]
    places = np.arange(18) + np.arange(18) // 3 * 0.7
    ax = Figure(figsize=(7.5, 3), layout="constrained").subplots()
    for label, own, colour in ("kept", kept, "#0072b2"), ("dropped", ~kept, "#bbbbbb"):
        ax.bar(places[own[shown]], inclusion[shown][own[shown]], color=colour, label=label)
    ax.axhline(0.5, color="black", linewidth=0.7, linestyle=":")
    ax.set_xticks(places, names[shown], rotation=45, ha="right", rotation_mode="anchor")
    ax.set(ylabel="Inclusion probability", ylim=(0, 1))
    ax.set_title("Copies share their signal's probability", loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    ax.figure.savefig(path, dpi=100)


def main(folder):
    noise = paradox()
    print("Cross-validated R² on pure noise", noise.round(2).to_string(), sep="\n")
    X, y = crowded_table()
    selector, scores = BayesianSelector().fit(X, y), compare(X, y)
    kept = list(selector.get_feature_names_out())
    print(f"\nKept {kept}", selector.selection_.credible_sets(), scores.round(2), sep="\n\n")
    folder.mkdir(parents=True, exist_ok=True)
    draw(selector, folder / "pruning.png")
    return noise, (kept, scores)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
