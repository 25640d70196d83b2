"""Read a stored fit."""

from bayesift.files import FilePath
from bayesift.fitting.records import SelectionRecord
from bayesift.results.regression import Regression
from bayesift.results.selection import Selection
from bayesift.storage import read_fit


def load(path: FilePath) -> Selection | Regression:
    """Read a fit that `save` wrote. Nothing in the file is run as code."""
    record = read_fit(path)
    return Selection(record) if isinstance(record, SelectionRecord) else Regression(record)
