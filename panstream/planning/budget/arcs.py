"""Finds a window its arcs, and the rho that they can afford from now on.

A query's windows take turns on a few sets of arcs. Each set stays where it was, gives up its scraps
when it must shrink, and grows into whatever no other set claims, so a change moves few users.
"""

import bisect
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from panstream.config.budget import arc_sets
from panstream.config.calendar import slide_at, slide_number
from panstream.config.query import QueryConfig
from panstream.config.values import Period, Span
from panstream.core.budget.circle import (
    POINTS,
    Arc,
    Arcs,
    Loads,
    folded,
    length,
    loads,
    union,
    without,
)
from panstream.core.budget.compaction import POOLED
from panstream.core.budget.spending import MERGED, UNKNOWN, Charge, Spending, spent_in
from panstream.core.budget.terms import Terms
from panstream.core.plan import Plan
from panstream.planning.budget.periods import is_survey
from panstream.planning.budget.shares import windows_per_set

# The paces tried where arcs have spent ahead, as shares of the usual one.
_PACES = tuple(2 ** (-step / 4) for step in range(9))
# A run of more windows than this is looked at in this many places.
_MOST_LOOKS = 400
# A set that has this part of its length does not move for the rest.
_ENOUGH = 0.99
# Calendar windows of one kind differ in length by less than this part.
_ALIKE = 0.12


class HeldArcs(msgspec.Struct, frozen=True, kw_only=True):
    """The arcs that one window's tables take up while they exist."""

    query: str
    start_ms: int
    closes_ms: int
    arcs: Arcs
    state_nanos: int
    exposure_nanos: int
    laps: int
    shards: int

    @classmethod
    def of(cls, plan: Plan) -> "HeldArcs":
        return cls(
            query=plan.query,
            start_ms=plan.start_ms,
            closes_ms=plan.end_ms + plan.grace_ms,
            arcs=plan.arcs,
            state_nanos=plan.allowance.state_nanos,
            exposure_nanos=plan.exposure_nanos,
            laps=plan.terms.laps if plan.terms else 1,
            shards=plan.sharding.shards if plan.sharding else 1,
        )


class Offer(NamedTuple):
    arcs: Arcs
    rho_nanos: int


class Circle:
    """The circle as the ledger has left it. `lengths` says how many points each set should have."""

    def __init__(
        self,
        terms: Terms,
        spending: Spending,
        queries: Mapping[str, QueryConfig],
        lengths: Mapping[str, int],
    ) -> None:
        self._terms, self._spending = terms, spending
        self._queries, self._lengths = queries, lengths

    def usual_rho_nanos(self, query: QueryConfig) -> int:
        terms = self._terms
        return terms.rho_nanos // terms.laps // windows_per_set(query, terms.limit.period_ms)

    def last_length(self, query: QueryConfig) -> int:
        """The length of the arcs of the query's latest window, or 0 if it has had none."""
        return length(next((arcs for _, arcs in self._last_arcs([query.name])), ()))

    def offer(self, query: QueryConfig, window: Span, holds: Iterable[HeldArcs]) -> Offer:
        wanted, usual = self._lengths[query.name], self.usual_rho_nanos(query)
        held = union(arc for hold in holds for arc in self._blocked(hold))
        if (paid := self._paid(query, window)) and not overlap(paid.arcs, held):
            return paid
        own = self._set_of(query, window.start_ms)
        last = next((arcs for key, arcs in self._last_arcs([query.name]) if key == own), ())
        unchanged = last and _ENOUGH * wanted <= length(last) <= wanted and not overlap(last, held)
        if unchanged and min(self._affordable(query, window, last)[1]) >= usual:
            return Offer(last, usual)

        claims, free = self._claims()
        priced = [
            list(zip(*self._affordable(query, window, without(arcs, held)), strict=True))
            for arcs in (claims.get(own, ()), free)
        ]
        offers = []
        for nanos in (int(usual * pace) for pace in _PACES):
            kept, more = (union(arc for arc, most in each if most >= nanos) for each in priced)
            offers.append(Offer(first_of([*kept, *_best_first(more, kept)], wanted), nanos))
        return max(offers, key=lambda offer: length(offer.arcs) ** 2 * offer.rho_nanos)

    def _paid(self, query: QueryConfig, window: Span) -> Offer | None:
        """What the window has been charged for already, as one has whose tables were lost."""
        offers = [
            Offer(item.arcs, item.nanos)
            for item in self._spending.charges
            if (item.query, item.length_ms) == (query.name, window.end_ms - window.start_ms)
            and item.starts_ms(window.start_ms, window.start_ms + 1)
            and item.arcs
            and self._spending.terms[item.terms or 0] == self._terms
        ]
        return max(offers, key=lambda offer: length(offer.arcs) * offer.rho_nanos, default=None)

    def _claims(self) -> tuple[dict[tuple[str, int], Arcs], Arcs]:
        """What each set keeps of its last arcs, and what that leaves free."""
        claims: dict[tuple[str, int], Arcs] = {}
        taken: Arcs = ()
        for key, arcs in self._last_arcs(self._lengths):
            if key not in claims:
                claims[key] = first_of(_best_first(without(arcs, taken)), self._lengths[key[0]])
                taken = union(taken + claims[key])
        return claims, without([(0, self._terms.laps * POINTS)], taken)

    def _set_of(self, query: QueryConfig, start_ms: int) -> tuple[str, int]:
        return query.name, slide_number(query, start_ms) % arc_sets(query)

    def _last_arcs(self, names: Container[str]) -> Iterable[tuple[tuple[str, int], Arcs]]:
        """The arcs that these queries' sets were charged for, the latest first."""
        for item in reversed(self._spending.charges):
            name = item.query.removesuffix(MERGED)
            if name in names and item.arcs and self._on_these_laps(item):
                yield self._set_of(self._queries[name], item.last_ms), item.arcs

    def _on_these_laps(self, charge: Charge) -> bool:
        laps = self._spending.terms[charge.terms or 0].laps
        return laps == self._terms.laps and charge.query != UNKNOWN

    def _on_every_lap(self, arcs: Arcs) -> Arcs:
        laps = range(0, self._terms.laps * POINTS, POINTS)
        return tuple((lap + first, lap + end) for lap in laps for first, end in folded(arcs))

    def _blocked(self, hold: HeldArcs) -> Arcs:
        terms = self._terms
        fits_a_lap = (
            hold.laps == terms.laps
            and hold.state_nanos * terms.laps <= terms.state_nanos
            and not 0 < terms.exposure_nanos < hold.exposure_nanos * terms.laps
        )
        return hold.arcs if fits_a_lap else self._on_every_lap(hold.arcs)

    def _affordable(
        self, query: QueryConfig, window: Span, arcs: Arcs
    ) -> tuple[list[Arc], list[int]]:
        """For each piece, the most that this window and all later ones of its set could cost."""
        if not arcs:
            return [], []
        period_ms = self._terms.limit.period_ms
        past = list(self._past(query, window, arcs))
        earliest_ms = max(window.start_ms, -(2**60)) - period_ms + 1
        firsts = [np.array([earliest_ms])]
        for item in past:
            starts = item.starts_ms(earliest_ms - item.length_ms + 1, item.end_ms)
            starts = starts[:: -(len(starts) // _MOST_LOOKS + 1)]
            firsts.append(np.arange(starts.start, starts.stop, starts.step) + item.length_ms - 1)
        firsts_ms = np.unique(np.concatenate(firsts))
        pieces, spent = loads([c.arcs for c in past], spent_in(past, firsts_ms, period_ms), arcs)
        left = self._terms.rho_nanos // self._terms.laps - spent
        return pieces, (left // _windows_to_come(query, window, firsts_ms, period_ms)).min(
            1
        ).tolist()

    def _past(self, query: QueryConfig, window: Span, within: Arcs) -> Iterable[Charge]:
        """Earlier windows on these arcs, as they weigh on these laps at the pace of these terms.

        Those of other queries count too if they start later and have been charged already.
        """
        terms = self._terms
        for item in self._spending.charges:
            if not item.arcs or item.end_ms <= window.start_ms - terms.limit.period_ms:
                continue
            if is_survey(item, self._spending):
                yield from self._in_the_way(item)
                continue
            on_these_laps = self._on_these_laps(item)
            arcs = item.arcs if on_these_laps else self._on_every_lap(item.arcs)
            if not overlap(arcs, within):
                continue
            own = item.query == query.name or self._may_be_of_the_set(item, query, window)
            until_ms = window.start_ms if own else window.end_ms + terms.limit.period_ms
            if not (count := len(item.starts_ms(item.start_ms, until_ms))):
                continue
            old, nanos = self._spending.terms[item.terms or 0], item.nanos
            # A period that these windows touch may cost what their own terms allowed.
            if (
                old.rho_nanos > terms.rho_nanos
                and old.limit.period_ms == terms.limit.period_ms
                and old.state_nanos >= terms.state_nanos
                and old.exposure_nanos >= terms.exposure_nanos
            ):
                nanos = nanos * terms.rho_nanos // old.rho_nanos
            nanos //= 1 if on_these_laps else terms.laps
            yield replace(item, arcs=arcs, nanos=nanos, count=count)

    def _in_the_way(self, surveys: Charge) -> Iterable[Charge]:
        """Surveys weigh on the laps only as far as windows now have what was set aside for them."""
        old, laps = self._spending.terms[surveys.terms or 0], self._terms.laps
        taken_nanos = min(self._terms.rho_nanos - old.rho_nanos, old.survey_nanos)
        if taken_nanos > 0:
            nanos = -(-surveys.nanos * taken_nanos // (old.survey_nanos * laps))
            yield replace(surveys, arcs=((0, laps * POINTS),), nanos=nanos)

    def _may_be_of_the_set(self, charge: Charge, query: QueryConfig, window: Span) -> bool:
        """Whether a charge that has lost its name has the calendar of this window's set."""
        return (
            charge.query == POOLED
            and abs(charge.length_ms / (window.end_ms - window.start_ms) - 1) < _ALIKE
            and self._set_of(query, charge.start_ms) == self._set_of(query, window.start_ms)
        )


def _windows_to_come(query: QueryConfig, window: Span, firsts_ms: Loads, period_ms: int) -> Loads:
    """How many of the set's windows, from this one on, touch each of these periods."""
    period, sets = query.slide or query.window, arc_sets(query)
    if not isinstance(period, Period):
        return np.ones_like(firsts_ms)
    most = windows_per_set(query, period_ms)
    if most > _MOST_LOOKS or (period.unit != "mo" and query.timezone == "UTC"):
        start_ms = slide_at(query, window.start_ms).start_ms
        counts = -((start_ms - firsts_ms - period_ms) // (sets * period.longest_ms))
    else:
        starts = [slide_at(query, window.start_ms, sets * turn).start_ms for turn in range(most)]
        counts = np.searchsorted(starts, firsts_ms + period_ms)
    return np.clip(counts, 1, most)


def _best_first(arcs: Arcs, beside: Arcs = ()) -> list[Arc]:
    """Order arcs so that sets stay in few pieces: those that continue others, then the longest."""
    ends = {end for _, end in beside}
    return sorted(arcs, key=lambda arc: (arc[0] not in ends, arc[0] - arc[1]))


def overlap(arcs: Iterable[Arc], others: Arcs) -> bool:
    """Whether they have a point in common on the same lap. `others` must be a `union`."""
    for first, end in arcs:
        before = bisect.bisect_left(others, (end, end))
        if before and others[before - 1][1] > first:
            return True
    return False


def first_of(arcs: Sequence[Arc], points: int) -> Arcs:
    return cut(arcs, [points])[0]


def cut(arcs: Sequence[Arc], lengths: Iterable[int]) -> list[Arcs]:
    """Takes so many points for each, in turn, while they last."""
    left, parts = list(reversed(arcs)), []
    for points in lengths:
        part = []
        while points and left:
            first, end = left.pop()
            if end - first > points:
                left.append((first + points, end))
                end = first + points
            part.append((first, end))
            points -= end - first
        parts.append(union(part))
    return parts
