"""The pictures of docs/plots.md and the README. Usage: python examples/gallery.py [FOLDER]"""

from pictures import panels, save

import bayesift as bs

fit = bs.select("y ~ .", bs.dataset("uscrime"))
print(fit)
save(fit.plot.inclusion(), "inclusion")

left, right = panels(2, height=4.4)
fit.plot.models(ax=left)
save(fit.plot.jointness(ax=right), "models-and-jointness")

left, right = panels(2, height=4.2)
fit.plot.coefficients(ax=left)
save(fit.plot.posterior("Po2", ax=right), "coefficients-and-posterior")

lives = bs.select("Surv(time, status == 2) ~ ns(bili, 3) + age + albumin", bs.dataset("pbc"))
left, right = panels(2, height=3.8)
lives.plot.effect("bili", ax=left)
save(lives.plot.calibration(ax=right), "effect-and-calibration")
