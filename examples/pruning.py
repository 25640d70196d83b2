"""Prune a table with near-duplicates. Usage: python examples/pruning.py [FOLDER]"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from pictures import save

from bayesift.sklearn import BayesianSelector

# Five signals, each recorded three times, among 285 useless columns.
rng = np.random.default_rng(0)
signals = rng.standard_normal((200, 5))
copies = signals.repeat(3, axis=1) + 0.05 * rng.standard_normal((200, 15))
names = [f"{s}_{i}" for s in "abcde" for i in (1, 2, 3)] + [f"noise_{i}" for i in range(285)]
X = pd.DataFrame(np.hstack([copies, rng.standard_normal((200, 285))]), columns=names)
y = signals @ [1, -0.8, 0.6, 0.5, -0.4] + rng.standard_normal(200)

selector = BayesianSelector().fit(X, y)
print("Kept", *selector.get_feature_names_out())
print(selector.selection_.credible_sets())

shown = np.r_[:15, 15 + np.argsort(-selector.inclusion_[15:])[:3]]
inclusion, kept = selector.inclusion_[shown], selector.support_[shown]
places = np.arange(18) + np.arange(18) // 3 * 0.7
ax = plt.figure(figsize=(7.5, 3), layout="constrained").add_subplot()
for label, bars, colour in ("kept", kept, "#0072b2"), ("dropped", ~kept, "#bbbbbb"):
    ax.bar(places[bars], inclusion[bars], color=colour, label=label)
ax.axhline(0.5, color="black", linewidth=0.7, linestyle=":")
ax.set_xticks(places, X.columns[shown], rotation=45, ha="right", rotation_mode="anchor")
ax.set(ylabel="Inclusion probability", ylim=(0, 1))
ax.set_title("Copies share their signal's probability", loc="left")
ax.spines[["top", "right"]].set_visible(False)
ax.legend(frameon=False)
save(ax, "pruning")
