"""The pictures behind `.plot`. Each method draws on `ax`, or on a new figure, and returns it."""

from bayesift.errors import require

require("matplotlib", "plot", "Plotting")

from bayesift.views.plots.inference import InferencePlots  # noqa: E402
from bayesift.views.plots.regression import RegressionPlots  # noqa: E402
from bayesift.views.plots.selection import SelectionPlots  # noqa: E402

__all__ = ["InferencePlots", "RegressionPlots", "SelectionPlots"]
