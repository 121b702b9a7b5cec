"""Finds a window its arcs, and the rho that they can afford from now on.

A query's windows take turns on a few sets of arcs. Each set stays where it was, gives up its end
when it must shrink, and grows into whatever no other set claims, so a change moves few users.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from panstream.config.budget import arc_sets
from panstream.config.calendar import slide_at, slide_number
from panstream.config.query import QueryConfig
from panstream.config.values import Period, Span
from panstream.core.budget.circle import POINTS, Arc, Arcs, Loads, folded, length, loads, union
from panstream.core.budget.spending import UNKNOWN, Charge, Spending, spent_in
from panstream.core.budget.terms import Terms
from panstream.core.plan import Plan
from panstream.planning.budget.shares import windows_per_set

# The paces tried where arcs have spent ahead, as shares of the usual one.
_PACES = tuple(2 ** (-step / 4) for step in range(9))
# A run of more windows than this is looked at in this many places.
_MOST_LOOKS = 400


class Hold(msgspec.Struct, frozen=True, kw_only=True):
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
    def of(cls, plan: Plan) -> "Hold":
        return cls(
            query=plan.query,
            start_ms=plan.start_ms,
            closes_ms=plan.end_ms + plan.grace_ms,
            arcs=plan.arcs,
            state_nanos=plan.budget.state_nanos,
            exposure_nanos=plan.exposure_nanos,
            laps=plan.terms.laps if plan.terms else 1,
            shards=plan.sharding.shards if plan.sharding else 1,
        )


class Offer(NamedTuple):
    arcs: Arcs
    rho_nanos: int


class Circle:
    """`lengths` says how many points each set of each query should have."""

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

    def offer(self, query: QueryConfig, window: Span, holds: Iterable[Hold]) -> Offer:
        wanted, usual = self._lengths[query.name], self.usual_rho_nanos(query)
        held = union(arc for hold in holds for arc in self._blocked(hold))
        own = self._set_of(query, window.start_ms)
        last = next((arcs for key, arcs in self._last_arcs() if key == own), ())
        unchanged = last and length(last) == wanted and without(last, held) == last
        if unchanged and min(self._affordable(query, window, last)[1]) >= usual:
            return Offer(last, usual)

        claims: dict[tuple[str, int], Arcs] = {}
        free: Arcs = ((0, self._terms.laps * POINTS),)
        for key, arcs in self._last_arcs():
            if key not in claims:
                claims[key] = first_of(without(arcs, without(arcs, free)), self._lengths[key[0]])
                free = without(free, claims[key])
        priced = [
            item
            for arcs in (claims.get(own, ()), free)
            for item in zip(*self._affordable(query, window, without(arcs, held)), strict=True)
        ]
        offers = [
            Offer(first_of([arc for arc, most in priced if most >= nanos], wanted), nanos)
            for nanos in (int(usual * pace) for pace in _PACES)
        ]
        return max(offers, key=lambda offer: length(offer.arcs) ** 2 * offer.rho_nanos)

    def _set_of(self, query: QueryConfig, start_ms: int) -> tuple[str, int]:
        return query.name, slide_number(query, start_ms) % arc_sets(query)

    def _last_arcs(self) -> Iterable[tuple[tuple[str, int], Arcs]]:
        """The latest first."""
        return (
            (self._set_of(self._queries[item.query], item.last_ms), item.arcs)
            for item in reversed(self._spending.charges)
            if item.query in self._lengths and item.arcs and self._on_these_laps(item)
        )

    def _on_these_laps(self, charge: Charge) -> bool:
        laps = self._spending.terms[charge.terms or 0].laps
        return laps == self._terms.laps and charge.query != UNKNOWN

    def _on_every_lap(self, arcs: Arcs) -> Arcs:
        laps = range(0, self._terms.laps * POINTS, POINTS)
        return tuple((lap + first, lap + end) for lap in laps for first, end in folded(arcs))

    def _blocked(self, hold: Hold) -> Arcs:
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
        past = [item for item in self._past(query, window) if without(arcs, item.arcs) != arcs]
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

    def _past(self, query: QueryConfig, window: Span) -> Iterable[Charge]:
        """Earlier windows, as they weigh on these laps at the pace of these terms.

        Those of other queries count too if they start later and have been charged already.
        """
        terms = self._terms
        for item in self._spending.charges:
            own = item.query == query.name
            until_ms = window.start_ms if own else window.end_ms + terms.limit.period_ms
            count = len(item.starts_ms(item.start_ms, until_ms)) if item.arcs else 0
            if not count or item.end_ms <= window.start_ms - terms.limit.period_ms:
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
            if self._on_these_laps(item):
                yield replace(item, nanos=nanos, count=count)
            else:
                arcs = self._on_every_lap(item.arcs)
                yield replace(item, arcs=arcs, nanos=nanos // terms.laps, count=count)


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


def without(arcs: Arcs, others: Arcs) -> Arcs:
    kept, others = [], union(others)
    for first, end in arcs:
        for low, high in others:
            if low < end and high > first:
                kept.append((first, low))
                first = high
        kept.append((first, end))
    return union(kept)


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
