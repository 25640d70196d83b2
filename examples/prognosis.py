"""Prognosis in primary biliary cholangitis. Usage: python examples/prognosis.py [FOLDER]"""

import pandas as pd
from pictures import panels, save

import bayesift as bs

patients = bs.dataset("pbc").assign(years=lambda table: table["time"] / 365.25)
formula = (
    "Surv(years, status == 2) ~ trt + age + sex + ascites + hepato + spiders + edema + stage"
    " + log(bili) + log(albumin) + log(copper) + log(ast) + log(protime) + platelet"
)
fit = bs.select(formula, patients)
print(fit, end="\n\n")

new = pd.DataFrame(
    {"age": [45, 60], "bili": [0.8, 4.0], "albumin": [3.9, 3.1], "edema": [0, 0.5]},
    index=["early", "advanced"],
).reindex(columns=patients.columns)
print(fit.predict_survival(new, [2, 5, 10], level=0.95))

left, right = panels(2, height=4.2)
fit.plot.inclusion(ax=left)
save(fit.plot.survival(new, ax=right), "prognosis")
