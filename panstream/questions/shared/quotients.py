"""Divides one figure by another, with the errors that the two have in common.

Counts of users and capped totals are sums over users, so their covariance follows from whom each
table sampled. Of any other figure only the interval is known, and so the worst is assumed.
"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from panstream.numerics.intervals import Normal, bounded, quotient
from panstream.questions.shared.counts import Count, Measured
from panstream.release import Estimate

_DIGITS = 4


class Term(NamedTuple):
    """One figure of one group and window, and the count of that group's users."""

    users: Count
    figure: Measured

    def covariance(self, other: "Term") -> float:
        """With a figure of another table. The fewer users are taken to be among the more."""
        ours, theirs = self.figure, other.figure
        factor = self.users.covariance(other.users, 1)
        if factor < 0:
            return factor * min(ours.units, theirs.units) * ours.unit * theirs.unit
        if not (ours.is_sum and theirs.is_sum):
            return 0
        users = max(self.users.value, other.users.value, ours.units, theirs.units, 1)
        return factor * ours.units * theirs.units / users * ours.unit * theirs.unit


class Division(NamedTuple):
    """The shorter windows of one side of a ratio, and the window of the other that holds them."""

    parts: Sequence[Term]
    whole: Term
    # Whether the parts are added up, and not averaged.
    adds_up: bool
    same_query: bool
    same_table: bool

    def estimate(self, *, upright: bool, fixed_digits: bool) -> Estimate:
        """The parts over the whole if it is `upright`, and otherwise the whole over the parts."""
        parts, whole, weight = self.parts, self.whole.figure, self._weight
        # Values that were held in range would bias a sum, so only the sum is.
        total = max(sum(item.figure.value for item in parts), 0)
        ours = Normal(
            weight * (total if parts[1:] else parts[0].figure.shown), weight**2 * self._variance
        )
        theirs = Normal(whole.shown, whole.variance)
        top, bottom = (ours, theirs) if upright else (theirs, ours)
        value, low, high = quotient(top, bottom, self._covariance(ours))
        zeros = -math.ceil(math.log10(value)) if 0 < value < 1 and not fixed_digits else 0
        return bounded(value, low, high, digits=_DIGITS + zeros)

    @property
    def _weight(self) -> float:
        """What each part is multiplied by. Parts that overlap or leave gaps are scaled to fit."""
        if not self.adds_up:
            return 1 / len(self.parts)
        whole, *parts = (t.users.end_ms - t.users.start_ms for t in (self.whole, *self.parts))
        return whole / sum(parts)

    @property
    def _variance(self) -> float:
        """That of the parts' sum."""
        figures = [item.figure for item in self.parts]
        if not figures[0].is_sum:
            return sum(math.sqrt(item.variance) for item in figures) ** 2
        # Two of the shorter windows share between mean^2 / whole users and all of them.
        users = fmean(item.users.value for item in self.parts)
        overlap = min(users / max(self.whole.users.value, 1), 1) ** 0.5
        common = fmean(item.units for item in figures) * overlap * figures[0].unit ** 2
        kinds: dict[object, list[Count]] = {}
        for item in self.parts:
            kinds.setdefault(item.users.arcs, []).append(item.users)
        shared = sum(
            len(a) * (len(b) - (a is b)) * a[0].covariance(b[0], common)
            for a in kinds.values()
            for b in kinds.values()
            if a[0].arcs
        )
        own = sum(item.variance for item in figures)
        doubts = [item.doubt for item in figures]
        return max(own + shared, own / 2) + sum(doubts) ** 2 - sum(x**2 for x in doubts)

    def _covariance(self, parts: Normal) -> float:
        ours, theirs = self.parts[0].figure, self.whole.figure
        if self.same_query and not (ours.is_sum and theirs.is_sum):
            return -math.sqrt(parts.variance * theirs.variance)
        if self.same_table and (totals := [item for item in (ours, theirs) if item.cap]):
            return max(item.with_users for item in totals) * ours.unit * theirs.unit
        return self._weight * sum(item.covariance(self.whole) for item in self.parts)
