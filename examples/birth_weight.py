"""Risk factors for a low birth weight. Usage: python examples/birth_weight.py [FOLDER]"""

import matplotlib.pyplot as plt
import numpy as np
from pictures import panels, save

import bayesift as bs

births = bs.dataset("birthwt")
formula = "low ~ . - bwt + age:ftv + smoke:ui"
fit = bs.select(formula, births, always=["age", "race"], family="binomial")
print(fit, end="\n\n")

left, right = panels(2, height=3.8)
fit.plot.inclusion(ax=left)
save(fit.plot.coefficients(conditional=True, ax=right), "birth-weight-terms")

mother = {"age": 25, "race": "white", "lwt": 120, "smoke": 0, "ptl": 0, "ht": 0, "ui": 0, "ftv": 1}
smoker = mother | {"smoke": 1}
print(fit.contrast(smoker, mother, ratio=True), fit.contrast(smoker, mother), sep="\n\n")

pounds = np.linspace(90, 220, 50)
ax = plt.figure(figsize=(6.4, 3.6), layout="constrained").add_subplot()
for row, label, colour, dashes in [
    (smoker, "smoker", "#D55E00", "--"),
    (mother, "non-smoker", "#0072B2", "-"),
]:
    risk = fit.predict_interval(row | {"lwt": pounds})
    ax.fill_between(pounds, risk["lower"], risk["upper"], color=colour, alpha=0.15, linewidth=0)
    ax.plot(pounds, risk["mean"], dashes, color=colour, label=label)
ax.set(xlabel="Mother's weight in pounds", ylabel="Risk of a low birth weight", ylim=(0, None))
ax.spines[["top", "right"]].set_visible(False)
ax.legend(frameon=False)
save(ax, "birth-weight-risk")
