"""Small public tables for examples and tests; README.md in this folder credits each."""

from pathlib import Path

import pandas as pd

from bayesift.errors import choose


def dataset(name: str) -> pd.DataFrame:
    """Return a bundled table.

    The names are birthwt, cement, crickets, growth, one_predictor, pbc, pima, quine and uscrime.
    """
    paths = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.csv"))}
    return pd.read_csv(choose(name, paths, "data set"))
