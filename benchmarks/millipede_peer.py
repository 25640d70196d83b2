"""python millipede_peer.py DATA.npz SEEDS: prints seconds × summed variance of inclusion."""

import sys
import time

import numpy as np
import pandas as pd
from millipede import NormalLikelihoodVariableSelector

data, runs, start = np.load(sys.argv[1]), [], time.perf_counter()
table = pd.DataFrame(data["X"]).add_prefix("x").assign(y=data["y"])
for seed in range(int(sys.argv[2])):
    selector = NormalLikelihoodVariableSelector(table, "y", S=10, prior="gprior", c=len(table))
    selector.run(T=400, T_burnin=100, seed=seed, verbosity=None)
    runs.append(selector.pip.to_numpy())
print((time.perf_counter() - start) / len(runs), np.var(runs, axis=0, ddof=1).sum())
