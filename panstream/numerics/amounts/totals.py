"""What is known of users' capped totals, whichever kind of cell measured them. All is in caps."""

import math
from typing import NamedTuple

from panstream.numerics.intervals import (
    ERRORS,
    Normal,
    around,
    bounded,
    by_longer_side,
    quotient,
)
from panstream.numerics.readings import Floats
from panstream.release import Estimate

# A claim behind a flag must stand this many standard errors clear.
_FLAG_ERRORS = 3
# The shares of the total that users at the cap must bring by the estimate, and beyond doubt. At the
# first, log-normal spending loses an eighth to a quarter of its sum, the more the longer its tail.
_MUCH, _SOME = 0.2, 0.125
# With a fitting cap the mean user has at least this much, so a total far below it is no bad luck.
_LEAST_MEAN = 0.125
# The users limit a figure with a longer reach than their own interval's, lest its misses add up.
_BEYOND_USERS = 1.3


class Bracket(NamedTuple):
    """A count that the cells only bound from both sides, each with noise, and a guess between."""

    least: Normal
    value: float
    most: Normal


class Shares(NamedTuple):
    """The share of users whose total is above the middle of each of some equal bins."""

    values: Floats
    margins: Floats
    # Each share is a mean over totals this far to either side of the middle.
    blur: float


class Totals(NamedTuple):
    total: Normal
    # Of the total and the count of users.
    covariance: float = 0
    at_cap: Bracket | None = None
    # The fewest users who are at the cap, or nearer to it than the noise lets them be told apart.
    near_cap: Normal | None = None
    above: Shares | None = None
    # What best tells some amounts from none. A keeper counts the users who have any at all.
    with_any: Normal | None = None
    # The caps that one counter stands for. A counter shows a whole cap or nothing.
    grain: float = 0
    # The part of the total's standard error that is a possible bias, which no averaging removes.
    doubt: float = 0

    @property
    def widened(self) -> Normal:
        """The total, with the variance for an interval."""
        return self._widened(self.total)

    def _widened(self, figure: Normal) -> Normal:
        """With the variance for an interval: counters that all agree may do so by chance."""
        return Normal(figure.value, figure.variance + (ERRORS * self.grain) ** 2)

    def estimate(self, users: Estimate, cap: float, digits: int) -> Estimate:
        """The total in the amounts' own unit. It is at most a cap for each user."""
        total = self.widened
        most = _most(users)
        inside = min(max(total.value, 0), most)
        value = min(inside, users.value)
        low, high = inside - total.margin, inside + total.margin
        return bounded(cap * value, cap * low, cap * high, cap * most, digits)

    def mean(self, users: Estimate, cap: float, digits: int) -> Estimate:
        """The total for each user. A count of few users is skewed, so its longer side is taken."""
        value, low, high = quotient(self.widened, by_longer_side(users), self.covariance)
        return bounded(cap * value, cap * low, cap * high, cap, digits)

    def users_at_cap(self, users: Estimate) -> Estimate | None:
        if not self.at_cap:
            return None
        least, most = self._widened(self.at_cap.least), self._widened(self.at_cap.most)
        low = min(least.value, users.value) - least.margin
        high = min(around(most).high, _most(users))
        return bounded(min(self.at_cap.value, users.value), low, high, digits=0)

    @property
    def is_capped(self) -> bool:
        """Whether much of the total clearly comes from users at or near the cap."""
        if not self.near_cap:
            return False
        least, total = self.near_cap, self.total
        excess = least.value - _SOME * total.value, least.variance + _SOME**2 * total.variance
        return _is_clear(*total) and least.value > _MUCH * total.value and _is_clear(*excess)

    def is_empty(self, users: Normal) -> bool:
        """Whether no amount shows, though these users' would have under a fitting cap."""
        # Counters come whole, so one more or less proves nothing.
        slack = (self.grain / 2) ** 2
        signs = [self.total, self.with_any or self.total]
        if any(_is_clear(value, variance + slack) for value, variance in signs):
            return False
        missing = _LEAST_MEAN * users.value - self.total.value
        variance = _LEAST_MEAN**2 * users.variance + self.total.variance + slack
        return _is_clear(*users) and _is_clear(missing, variance)


def at_least(estimate: Estimate, floor: Estimate, most: float, digits: int) -> Estimate:
    """A figure that cannot be below another. If noise took it there, its whole margin moves up."""
    shift = max(floor.value - estimate.value, 0)
    least = floor.value - _BEYOND_USERS * (floor.value - floor.low)
    low, high = max(estimate.low, least), estimate.high + shift
    return bounded(estimate.value + shift, low, high, most, digits)


def _most(users: Estimate) -> float:
    return users.value + _BEYOND_USERS * (users.high - users.value)


def _is_clear(value: float, variance: float) -> bool:
    return value > _FLAG_ERRORS * math.sqrt(max(variance, 0))
