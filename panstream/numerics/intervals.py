"""Intervals of sums, differences and ratios of figures whose errors are about normal."""

import math
from statistics import NormalDist
from typing import NamedTuple

from panstream.release import CONFIDENCE, Change, Difference, Estimate

ERRORS = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
# Stands for the variance of a figure that nothing bounds. JSON has no infinity.
BOUNDLESS = 1e60
# No query expects more users than this, and only an interval's high end can be null.
_FAR = 1e12


class Normal(NamedTuple):
    value: float
    variance: float

    @classmethod
    def of(cls, estimate: Estimate) -> "Normal":
        """Recover the variance from an interval, by its high side if it was cut off at zero."""
        reach = (estimate.high - estimate.low) / 2
        if estimate.low <= 0:
            reach = max(reach, estimate.high - estimate.value)
        return cls(estimate.value, min((reach / ERRORS) ** 2, BOUNDLESS))

    @property
    def margin(self) -> float:
        return ERRORS * math.sqrt(max(self.variance, 0)) if self.variance < 1e50 else math.inf


def bounded(
    value: float, low: float, high: float, most: float = math.inf, digits: int = 4
) -> Estimate:
    """An estimate from 0 to `most`, whose interval holds the value and is rounded outward."""
    value, step = min(max(value, 0), most), 10.0**-digits
    low, high = min(max(low, 0), value), max(min(high, most), value)
    high = min(math.ceil(high / step - 1e-9) * step, most) if math.isfinite(high) else high
    numbers = [round(x, digits) for x in (value, math.floor(low / step + 1e-9) * step, high)]
    if not digits:
        numbers = [int(x) if math.isfinite(x) else x for x in numbers]
    return Estimate(value=numbers[0], low=numbers[1], high=numbers[2])


def around(figure: Normal, most: float = math.inf, digits: int = 0) -> Estimate:
    """A figure as an estimate. If noise took it out of range, its whole margin lies inside."""
    inside = min(max(figure.value, 0), most)
    return bounded(inside, inside - figure.margin, inside + figure.margin, most, digits)


def quotient(top: Normal, bottom: Normal, covariance: float = 0) -> tuple[float, float, float]:
    """Fieller's interval: the r for which top - r * bottom could be zero.

    It has no upper end where the bottom itself could be zero.
    """
    value = top.value / bottom.value if bottom.value > 0 else 0
    if math.isinf(top.margin) or math.isinf(bottom.margin):
        return value, 0, math.inf
    most = 0.98 * math.sqrt(max(top.variance * bottom.variance, 0))
    a = bottom.value**2 - ERRORS**2 * bottom.variance
    b = top.value * bottom.value - ERRORS**2 * min(max(covariance, -most), most)
    c = top.value**2 - ERRORS**2 * top.variance
    root = math.sqrt(max(b * b - a * c, 0))
    if a > 0 and bottom.value > 0:
        return value, (b - root) / a, (b + root) / a
    return value, c / (b + root) if c > 0 and b + root > 0 else 0, math.inf


def ratio(
    top: Normal, bottom: Normal, covariance: float = 0, most: float = math.inf, digits: int = 4
) -> Estimate:
    return bounded(*quotient(top, bottom, covariance), most, digits)


def change(now: Normal, before: Normal, covariance: float = 0, digits: int = 0) -> Change:
    gap = Normal(now.value - before.value, now.variance + before.variance - 2 * covariance)
    low = gap.value - gap.margin if math.isfinite(before.margin) else -_FAR
    if math.isinf(low):
        low = -before.value - before.margin
    relative = None
    if before.value > 0:
        times = ratio(now, before, covariance)
        relative = _difference(times.value - 1, times.low - 1, times.high - 1, 4)
    return Change(
        difference=_difference(gap.value, low, gap.value + gap.margin, digits), relative=relative
    )


def _difference(value: float, low: float, high: float, digits: int) -> Difference:
    value, low, high = (
        x if math.isinf(x) else round(x, digits) + 0.0 if digits else round(x)
        for x in (value, low, high)
    )
    return Difference(value=value, low=low, high=high)


def certainty(epsilon: float) -> float:
    """How sure this much loss can make someone who thought it an even chance."""
    return 1 / (1 + math.exp(-epsilon))


def by_longer_side(estimate: Estimate, unit: float = 1) -> Normal:
    """An estimate in this unit, where its interval is skewed or may be cut off on either side."""
    reach = max(estimate.high - estimate.value, estimate.value - estimate.low) / unit
    return Normal(estimate.value / unit, min((reach / ERRORS) ** 2, BOUNDLESS))
