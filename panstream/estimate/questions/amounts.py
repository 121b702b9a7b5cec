"""The total, the mean and the quantiles of users' capped amounts.

A bin's sum averages over its counter values, which is as if every total were rounded at random to
the edge of a bin. So the sums are read like counts of events, in bins.
"""

import math

import numpy as np
from scipy.optimize import isotonic_regression

from panstream.core.plan import Measurement
from panstream.core.sketches import Amounts
from panstream.estimate.lp import at_least_rows, monotone_histogram
from panstream.estimate.questions.intervals import BOUNDLESS, ERRORS, Normal, around, bounded, ratio
from panstream.estimate.readings import Floats, Gaussian, at_most
from panstream.estimate.users import undo_collisions
from panstream.release import Amount, Estimate, Quantile

QUANTILES = (0.25, 0.5, 0.75, 0.9)
# Amounts that share a cell add up before they are rounded, and not after as the correction for
# collisions assumes. This much of the correction, over the number of bins, is taken as error.
_DOUBT = 0.3
# A falling fit pools neighbouring bins, and so errs about this much of what one bin does.
_POOLING = 0.7


def estimate_amount(measurement: Measurement, users: Normal) -> Amount | None:
    plan, wanted = measurement.plan, measurement.statistics
    read = [
        (sketch, sums)
        for sketch, sums in zip(plan.layout.sketches, measurement.sums, strict=True)
        if isinstance(sketch, Amounts) and sums
    ]
    if not (read and plan.questions.cap):
        return None
    ((sketch, sums),) = read
    cap, bins, spread = plan.questions.cap, sketch.bins, plan.layout.spread(sketch)
    below = at_most(sketch, sums)
    # Cells with 1, 2, ... bins' worth, and with the cap last.
    steps = np.eye(bins, k=1) - np.eye(bins)
    cells = below.through(steps)
    cells.mean[-1] += 1
    per_slot, sizes = cells, np.arange(1, bins + 1) / bins
    full = not plan.layout.dense and below.mean[0] < 3 * below.errors[0] and users.value > spread
    if not plan.layout.dense:
        per_slot = undo_collisions(cells, monotone_histogram(cells, 0.95))
    histogram = per_slot.through(spread * np.eye(bins))

    value = float(sizes @ histogram.mean)
    likely = monotone_histogram(histogram, max(users.value, 1))
    squares = max(
        float(sizes**2 @ likely) - users.value / 4 / bins**2, value**2 / max(users.value, 1)
    )
    own = squares - plan.layout.dense * value**2 / spread
    variance = float(sizes @ histogram.covariance @ sizes)
    doubt = _DOUBT / bins * (value - spread * float(sizes @ cells.mean))
    variance = max(variance - own, 0.02 * variance) + doubt**2
    total = Normal(cap * min(value, users.value), BOUNDLESS if full else cap**2 * variance)

    digits = max(4 - math.floor(math.log10(cap)), 0)
    together = -total.value * (1 - plan.layout.dense * users.value / spread)
    sums_wanted, spread_wanted = "amount" in wanted, "amount_quantiles" in wanted
    above = histogram.through(at_least_rows(bins))
    return Amount(
        cap=cap,
        total=around(total, cap * (users.value + users.margin), max(digits - 2, 0))
        if sums_wanted
        else None,
        mean=ratio(total, users, together, cap, digits) if sums_wanted else None,
        quantiles=_quantiles(above, users, cap, digits) if spread_wanted else None,
        at_cap=_at_cap(above, users) if spread_wanted else None,
    )


def _quantiles(above: Gaussian, users: Normal, cap: float, digits: int) -> list[Quantile]:
    """`above` has the users whose total is above the middle of each bin."""
    bins, count = above.mean.size, max(users.value, 1)
    middles = np.concatenate([[0], (np.arange(bins) + 0.5) / bins, [1]])
    shares = np.clip(above.mean / count, 0, 1)
    variances = np.diag(above.covariance) - count * shares * (1 - 2 * shares)
    margins = (
        _POOLING * ERRORS * np.sqrt(np.maximum(variances + shares**2 * users.variance, 0)) / count
    )

    def crossing(curve: Floats, share: float) -> float:
        """Where a falling fit of the curve comes down to this share."""
        fitted = np.clip(isotonic_regression(curve, increasing=False).x, 0, 1)
        falling = np.concatenate([[1], fitted, fitted[-1:]]) - 1e-9 * middles
        return float(np.interp(-share, -falling, middles))

    result = []
    for q in QUANTILES:
        value, low, high = (
            crossing(above.mean / count + side * margins, 1 - q) for side in (0, -1, 1)
        )
        # Nothing is known of where in its bin a total lies.
        low, high = (math.hypot(end - value, 0.5 / bins) for end in (low, high))
        found = bounded(cap * value, cap * (value - low), cap * (value + high), cap, digits)
        result.append(Quantile(q=q, value=found.value, low=found.low, high=found.high))
    return result


def _at_cap(above: Gaussian, users: Normal) -> Estimate:
    """A line through the last two quarters of the cap, since one bin alone is too noisy."""
    quarter = above.mean.size // 4
    third, fourth = np.repeat(np.eye(4)[2:], quarter, axis=1) / quarter
    fall = (third - fourth) / 2
    at_cap = above.through((fourth - fall)[None, :])
    value, variance = float(at_cap.mean[0]), float(at_cap.covariance[0, 0])
    # Prices come in steps, so the line is only roughly right.
    sure_fall = float(fall @ above.mean) ** 2 - float(fall @ above.covariance @ fall)
    variance = max(variance - max(value, 0), 0.02 * variance) + max(sure_fall, 0) / 4
    found = around(Normal(value, variance))
    return bounded(min(found.value, users.value), found.low, found.high, digits=0)
