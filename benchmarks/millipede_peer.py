"""python millipede_peer.py TABLE.csv SEEDS: prints what peers.R does, for 10 expected terms."""

import sys
import time

import pandas as pd
from millipede import NormalLikelihoodVariableSelector

table = pd.read_csv(sys.argv[1])
for seed in range(int(sys.argv[2])):
    start = time.perf_counter()
    selector = NormalLikelihoodVariableSelector(table, "y", S=10, prior="gprior", c=len(table))
    selector.run(T=400, T_burnin=100, seed=seed, verbosity=None)
    print("\nrun", time.perf_counter() - start, *selector.pip)
