"""Quantiles of users' capped totals, from how many users lie above each of some equal steps."""

import math

import numpy as np
import scipy

from panstream.numerics.intervals import bounded
from panstream.numerics.readings import Floats
from panstream.release import Quantile

QUANTILES = (0.25, 0.5, 0.75, 0.9)


def quantiles(shares: Floats, margins: Floats, cap: float, digits: int) -> list[Quantile]:
    """Read the quantiles off the shares of users whose total is above the middle of each bin."""
    bins = shares.size
    middles = np.concatenate([[0], (np.arange(bins) + 0.5) / bins, [1]])

    def crossing(curve: Floats, share: float) -> float:
        """Where a falling fit of the curve comes down to this share."""
        fitted = np.clip(scipy.optimize.isotonic_regression(curve, increasing=False).x, 0, 1)
        falling = np.concatenate([[1], fitted, fitted[-1:]]) - 1e-9 * middles
        return float(np.interp(-share, -falling, middles))

    result = []
    for q in QUANTILES:
        value, low, high = (crossing(shares + side * margins, 1 - q) for side in (0, -1, 1))
        # Nothing is known of where in its bin a total lies.
        low, high = (math.hypot(end - value, 0.5 / bins) for end in (low, high))
        found = bounded(cap * value, cap * (value - low), cap * (value + high), cap, digits)
        result.append(Quantile(q=q, value=found.value, low=found.low, high=found.high))
    return result
