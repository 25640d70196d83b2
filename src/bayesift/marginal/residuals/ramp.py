"""Each remedy sets in gradually, so that no small change in the rows makes a jump."""

import numpy as np


def ramp(value: float, ends: tuple[float, float]) -> float:
    """0 up to the first end, and 1 from the second."""
    return float(np.clip((value - ends[0]) / (ends[1] - ends[0]), 0, 1))
