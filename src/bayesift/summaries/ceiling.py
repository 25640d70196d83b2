"""Hold predicted means to what the fitted rows make credible.

Under a log link, a row that is far out in a long-tailed column gets an astronomical mean. Real
outcomes do not follow: few effects stay exponential so far.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.errors import count, warn
from bayesift.fitting.records import FitRecord

_BEND = 0.1  # in the log of a mean. Beyond the ceiling that still creeps up, and keeps the order.
_WIDEST = 1.5  # the sd that being held adds to it
_NOTICEABLE = np.log(1.3)


class Held(NamedTuple):
    rows: Rows  # with offsets that bring their means down, and more doubt for that
    most: Floats | float = np.inf  # their means, which a far tail of η could still draw up
    moved: int = 0  # how many were brought down much

    @classmethod
    def of(cls, fit: FitRecord, rows: Rows, log_means: Floats) -> "Held":
        assert fit.ceiling is not None
        top = fit.ceiling + fit.ratio_scale * rows.offset
        excess = np.maximum(log_means - top, 0)
        cut = excess - (kept := _BEND * np.log1p(excess / _BEND))
        if cut.any():
            doubt = (np.minimum(cut, _WIDEST) / fit.ratio_scale) ** 2 / fit.posterior.noise
            offset = rows.offset - cut / fit.ratio_scale
            rows = replace(rows, offset=offset, doubt=rows.doubt + doubt)
        return cls(rows, np.exp((top + kept).clip(max=700)), int((cut > _NOTICEABLE).sum()))

    def warn(self) -> None:
        if self.moved:
            warn(
                f"For {count(self.moved, 'row')} the fit implies a mean far above every fitted "
                "outcome, so it is held down, with a wide interval. A column with a long tail may "
                "belong in the formula as its log. Under a named prior, nothing is held down."
            )
