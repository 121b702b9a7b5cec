"""The counts of users by their events, as they are published, with their intervals.

Values come from one non-negative histogram, so they agree with each other. Intervals come from the
unconstrained estimate, whose errors are known, and are widened where needed to hold the value.
"""

import math
from collections.abc import Callable, Collection
from statistics import NormalDist

import numpy as np

from panstream.core.plan import Plan
from panstream.numerics.lp import Projection, at_least_rows, monotone_histogram
from panstream.numerics.readings import COUNTING, Floats, Gaussian, Interval
from panstream.numerics.users import UserEstimate
from panstream.release import CONFIDENCE, CountEstimate, CroppedMean, Estimate, Statistics

_ERRORS = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
# A claim that sets or clears a flag, or that a count has any users, must stand this many standard
# errors clear.
_FLAG_ERRORS = 3.5


class Population:
    """The users of one window, as far as the noise lets them be known."""

    def __init__(self, users: UserEstimate, plan: Plan, project: Projection) -> None:
        self._users = users
        self._plan = plan
        surely_above, _ = users.total_interval(_FLAG_ERRORS)
        self.flags: list[str] = []
        if surely_above <= 0:
            self.flags.append("below_noise")
        if users.aliased:
            self.flags.append("aliased")
        most = plan.universe_size
        if most is not None and surely_above > most:
            self.flags.append("universe_exceeded")
            most = None
        self._most = math.inf if most is None else most
        self.histogram = (monotone_histogram if users.vague else project)(users.histogram, most)
        # Each user in the smallest sketch stands for this many others. Counts of few are skewed.
        sketches = plan.layout.of(*COUNTING) or plan.layout.sketches[:1]
        self._others = max(plan.layout.spread() / min(item.size for item in sketches) - 1, 0)
        # Where several sketches have few users, their variances are only roughly known.
        self._errors = _ERRORS
        if len(sketches) > 1 and not plan.layout.dense:
            seen = self.histogram.sum() * sum(item.size for item in sketches) / plan.layout.spread()
            self._errors *= 1 + 1.5 / math.sqrt(max(seen, 25))
        self._at_least = at_least_rows(self.histogram.size)

    @property
    def unconstrained(self) -> Gaussian | None:
        """The unbiased histogram, with the intervals' errors. None if only a total is known."""
        if self._users.vague:
            return None
        mean, covariance = self._users.histogram
        return Gaussian(mean, (self._errors / _ERRORS) ** 2 * covariance)

    def counts(self, wanted: Collection[str]) -> Statistics:
        mean = self._mean_over_seen() if "cropped_mean" in wanted else None
        return self._statistics(wanted, mean, scale=1, ceiling=self._most, digits=0)

    def fractions(self, wanted: Collection[str], universe_size: int) -> Statistics:
        mean = self._mean_over_all(universe_size) if "cropped_mean" in wanted else None
        digits = len(str(universe_size)) + 1
        return self._statistics(wanted, mean, scale=universe_size, ceiling=1, digits=digits)

    def _statistics(
        self,
        wanted: Collection[str],
        mean: CroppedMean | None,
        *,
        scale: int,
        ceiling: float,
        digits: int,
    ) -> Statistics:
        # Whole users, rounded as running totals so that the bins still add up to them.
        high_counts, histogram = self._users.high_counts, self.histogram
        if high_counts:
            histogram = np.concatenate([histogram[:-1], high_counts.share_out(histogram[-1])])
        histogram = np.pad(histogram, (0, max(self._plan.max_count + 1 - histogram.size, 0)))
        at_least = np.round(np.cumsum(histogram[::-1])[::-1])
        exactly = -np.diff(at_least, append=0)
        total_low, total_high = self._users.total_interval(self._errors)
        total_high = max(total_high, at_least[0])

        def estimate(value: float, low: float, high: float) -> dict[str, float]:
            low = np.floor(min(max(low, 0), value))
            high = np.ceil(max(min(high, total_high), value))
            numbers = {"value": value, "low": low, "high": high}
            return {name: _tidy(min(x / scale, ceiling), digits) for name, x in numbers.items()}

        def by_count(values: Floats, interval: Callable[[int], Interval]) -> list[CountEstimate]:
            return [
                CountEstimate(k=k, **estimate(values[k - 1], *interval(k)))
                for k in range(1, self._plan.max_count + 1)
            ]

        distinct = estimate(at_least[0], total_low, total_high)
        heavy_hitters = None
        if "heavy_hitters" in wanted:
            heavy_hitters = [
                CountEstimate(k=1, **distinct),
                *by_count(at_least, self._at_least_interval)[1:],
            ]
        return Statistics(
            distinct_users=Estimate(**distinct) if "distinct_users" in wanted else None,
            incidence=by_count(exactly, self._exactly_interval) if "incidence" in wanted else None,
            heavy_hitters=heavy_hitters,
            cropped_mean=mean,
        )

    def _exactly_interval(self, count: int) -> Interval:
        size, high_counts = self.histogram.size, self._users.high_counts
        if count < size:
            return self._interval(np.eye(1, size, count - 1)[0])
        return high_counts.exactly(count, self._errors) if high_counts else (0, math.inf)

    def _at_least_interval(self, count: int) -> Interval:
        size, high_counts = self.histogram.size, self._users.high_counts
        if count <= size:
            return self._interval(self._at_least[count - 1])
        return high_counts.at_least(count, self._errors) if high_counts else (0, math.inf)

    def _interval(self, row: Floats) -> Interval:
        if self._users.vague:
            return 0, math.inf
        sum_ = self._users.histogram.through(row[None, :])
        centre, error = float(sum_.mean[0]), float(sum_.errors[0])
        margin = self._errors * error
        # A release has many counts, and most of a tail is often empty. At 95% each, one release in
        # twelve would be sure of users who do not exist.
        low = centre - margin if centre > _FLAG_ERRORS * error else 0
        return low, max(centre, 0) + margin + self._others * float(row.max())

    @property
    def _cropped_row(self) -> Floats:
        return np.array([min(k + 1, self._plan.crop) for k in range(self.histogram.size)], float)

    def _mean_over_seen(self) -> CroppedMean:
        """Fieller's interval: the means m for which sum - m * users could be zero."""
        users = float(self.histogram.sum())
        value = float(self._cropped_row @ self.histogram) / users if users >= 0.5 else 1.0
        pair = self._users.histogram.through(
            np.vstack([self._cropped_row, np.ones(self.histogram.size)])
        )
        form = np.outer(pair.mean, pair.mean) - self._errors**2 * pair.covariance
        low, high = 1.0, float(self._plan.crop)
        if form[1, 1] > 0 and pair.mean[1] > 0 and not self._users.vague:
            centre = form[0, 1] / form[1, 1]
            margin = math.sqrt(max(centre**2 - form[0, 0] / form[1, 1], 0))
            low, high = min(centre, high) - margin, max(centre, low) + margin
        return self._cropped_mean(value, low, high, least=1, digits=4)

    def _mean_over_all(self, universe_size: int) -> CroppedMean:
        value = float(self._cropped_row @ self.histogram)
        numbers = [x / universe_size for x in (value, *self._interval(self._cropped_row))]
        return self._cropped_mean(*numbers, least=0, digits=len(str(universe_size)) + 1)

    def _cropped_mean(
        self, value: float, low: float, high: float, *, least: int, digits: int
    ) -> CroppedMean:
        crop = self._plan.crop
        value, low, high = (
            round(float(min(max(number, least), crop)), digits)
            for number in (value, min(low, value), max(high, value))
        )
        return CroppedMean(crop=crop, value=value, low=low, high=high)


def _tidy(number: float, digits: int) -> float:
    if math.isinf(number):
        return math.inf
    return round(float(number), digits) + 0.0 if digits else int(number)
