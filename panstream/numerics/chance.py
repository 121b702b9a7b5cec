"""Comparisons of two groups that allow for noise, and for the chance in who is in which.

Each group's figure gets a score interval, which takes the variance at each of its ends and so holds
at small counts and at shares of 0 and 1. Two of them are joined as in Newcombe's method.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from msgspec.structs import replace

from panstream.numerics.intervals import ERRORS, Normal, change
from panstream.release import Change, Quantile

# A gap of this many standard errors raises a flag. Chance gives one in 16,000 comparisons.
FLAG_ERRORS = 4


class Skewed(NamedTuple):
    """A figure whose interval reaches further on one side. Each side has its own variance."""

    value: float
    below: float
    above: float

    @classmethod
    def reaching(cls, value: float, down: float, up: float) -> Self:
        return cls(value, (down / ERRORS) ** 2, (up / ERRORS) ** 2)

    def times(self, factor: float) -> "Skewed":
        return Skewed(factor * self.value, factor**2 * self.below, factor**2 * self.above)


def drawn_count(count: Normal) -> Skewed:
    """A noisy count of users who each fell into the group by chance."""
    shift = ERRORS**2 / 2
    reach = math.sqrt(ERRORS**2 * (count.variance + max(count.value, 0)) + shift**2)
    return Skewed.reaching(count.value, reach - shift, reach + shift)


def drawn_share(share: Normal, users: float) -> Skewed:
    """A noisy share of so many users, who fell into the group by chance."""
    value, pull = min(max(share.value, 0), 1), ERRORS**2 / max(users, 1)
    middle = (value + pull / 2) / (1 + pull)
    square = pull * value * (1 - value) + pull**2 / 4 + (1 + pull) * ERRORS**2 * share.variance
    reach = math.sqrt(square) / (1 + pull)
    return Skewed.reaching(value, value - max(middle - reach, 0), min(middle + reach, 1) - value)


def contrast(own: Skewed, base: Skewed, covariance: float = 0, digits: int = 0) -> Change:
    """One figure against another. Each end rests on the sides that face that way."""
    lower, upper = (
        change(Normal(own.value, mine), Normal(base.value, theirs), covariance, digits)
        for mine, theirs in ((own.below, base.above), (own.above, base.below))
    )
    relative = None
    if lower.relative and upper.relative:
        # A base whose interval was cut off at 0 can stay above that by a rounding error.
        could_be_zero = math.isclose(base.value**2, ERRORS**2 * base.below)
        relative = replace(lower.relative, high=math.inf if could_be_zero else upper.relative.high)
    return Change(
        difference=replace(lower.difference, high=upper.difference.high), relative=relative
    )


def is_off_ratio(own: Normal, base: Normal, intended: float) -> bool:
    """Whether a count is clearly not so many times another, by more than chance and noise."""
    # Where the smaller count is tiny, chance is skewed, and the larger of these variances is safe.
    chance = max(intended * (own.value + base.value), own.value + intended**2 * base.value)
    variance = chance + own.variance + intended**2 * base.variance
    return abs(own.value - intended * base.value) > FLAG_ERRORS * math.sqrt(variance)


def most_squares(mean: float, cap: float, quantiles: Sequence[Quantile]) -> float:
    """The largest mean square of amounts that have this mean, this cap and these quantiles.

    Everyone gets the least that the quantiles allow, and the rest goes to the highest first.
    """
    edges = [0, *(item.q for item in quantiles), 1]
    floors = [0, *(item.low for item in quantiles)]
    ceilings = [*(min(item.high, cap) for item in quantiles), cap]
    shares = [upper - lower for lower, upper in itertools.pairwise(edges)]
    rest = max(mean - sum(x * floor for x, floor in zip(shares, floors, strict=True)), 0)
    squares = 0.0
    for share, floor, ceiling in reversed([*zip(shares, floors, ceilings, strict=True)]):
        given = min(rest, share * max(ceiling - floor, 0))
        squares += share * floor**2 + given * (floor + ceiling)
        rest -= given
    return squares + 2 * cap * rest
