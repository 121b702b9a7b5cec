"""What the periods that touch a stretch of time have spent, and which windows they have to come."""

import itertools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from msgspec.structs import replace

from panstream.config.budget import windows_in_period
from panstream.config.calendar import slide_at, slide_number, span_from
from panstream.config.query import QueryConfig
from panstream.config.values import Period, Span
from panstream.core.budget.circle import WHOLE, Loads, folded, loads
from panstream.core.budget.spending import Charge, Cost, Spending, spent_in
from panstream.core.budget.terms import Terms
from panstream.numerics.readings import Floats

# A run of more windows than this is looked at in this many places.
_MOST_LOOKS = 400
# The window `all` is taken to last from 1970 to this time, in which calendars still work.
_LAST_MS = 2**45


def is_survey(charge: Charge, spending: Spending) -> bool:
    """Whether it paid for surveys. Its terms say so even after it has lost its name."""
    return bool(
        charge.arcs and charge.terms is not None and spending.terms[charge.terms].survey_nanos
    )


class Periods:
    """The dearest periods that a new charge would touch. Each array has a value for each period.

    The charge is for `span`, on behalf of the query's window that starts at `now_ms`. `pure_nanos`
    is what the queries with their own epsilon cost in a period.
    """

    def __init__(
        self,
        query: QueryConfig,
        span: Span,
        now_ms: int,
        spending: Spending,
        terms: Terms,
        pure_nanos: int,
    ) -> None:
        if query.window == "all":
            span, now_ms = Span(0, _LAST_MS), 0
        self._spending, self._terms, self._pure_nanos = spending, terms, pure_nanos
        self._now_ms, self._period_ms = now_ms, terms.limit.period_ms
        earliest_ms = span.start_ms - self._period_ms + 1
        self._charges = [
            item
            for item in spending.charges
            if item.terms is not None
            and item.end_ms > earliest_ms
            and item.start_ms < span.end_ms + self._period_ms
        ]
        self._firsts_ms = _dearest_periods(self._charges, Span(earliest_ms, span.end_ms))
        self._spent = spent_in(self._charges, self._firsts_ms, self._period_ms)
        self._under = [spending.terms[item.terms or 0] for item in self._charges]
        self._of_surveys = np.array([is_survey(item, spending) for item in self._charges], bool)
        self.survey_nanos: Loads = self._spent[self._of_surveys].sum(axis=0)

    @property
    def surveyed(self) -> Floats:
        """How much of the surveys' half of delta is used."""
        wholes = np.array([item.survey_nanos for item in self._under])[self._of_surveys]
        parts: Floats = self._spent[self._of_surveys] / wholes[:, None]
        return parts.sum(axis=0)  # type: ignore[no-any-return]

    @property
    def rho_nanos(self) -> Loads:
        """What windows and surveys have cost the worst point."""
        return self._worst(self._spent)

    @property
    def ahead_nanos(self) -> Loads:
        """What windows have cost the worst point beyond the pace of today's terms."""
        paces = np.array([max(item.rho_nanos, 1) for item in self._under])
        parts = np.maximum(1 - self._terms.rho_nanos / paces, 0) * ~self._of_surveys
        return self._worst(np.ceil(self._spent * parts[:, None]).astype(np.int64))

    def most_rho_nanos(self, *, with_survey: bool = False) -> Loads:
        """The rho that may be spent. A period that touches noisy tables pays for their state."""
        charges, spent = self._charges, self._spent
        pure = np.maximum(spent[[not item.arcs for item in charges]].sum(axis=0), self._pure_nanos)
        places = sorted({item.terms or 0 for item in charges})
        touched = [spent[[item.terms == at for item in charges]].any(axis=0) for at in places]
        kinds, of_kind = np.unique([pure, *touched], axis=1, return_inverse=True)
        most = []
        for nanos, *flags in kinds.T.tolist():
            past = [self._spending.terms[at] for at in itertools.compress(places, flags)]
            own, surveyed = [self._terms, *past], with_survey or any(t.survey_nanos for t in past)
            state, exposure = max(t.state_nanos for t in own), max(t.exposure_nanos for t in own)
            cost = Cost(state, exposure, nanos, 0, (), Fraction(surveyed))
            lenders = (item for item in own if item.limit.period_ms == self._period_ms)
            most.append(max(map(cost.most_rho_nanos, lenders)))
        return np.array(most, np.int64)[of_kind.ravel()]

    def uncharged(self, query: QueryConfig, name: str, reach_ms: int = 0) -> Loads:
        """How many of its windows that end after now have no charge of this name yet.

        Such a charge may begin up to `reach_ms` before its window.
        """
        if not (first := span_from(query, self._now_ms)):
            return np.zeros_like(self._firsts_ms)
        counts = _windows_from(query, first, self._firsts_ms, self._period_ms + reach_ms)
        charged = []
        for item in (item for item in self._charges if item.query == name):
            from_ms = first.end_ms - item.length_ms if reach_ms else first.start_ms
            if starts_ms := item.starts_ms(from_ms, item.end_ms):
                charged.append(
                    replace(item, nanos=1, start_ms=starts_ms.start, count=len(starts_ms))
                )
        uncharged: Loads = counts - spent_in(charged, self._firsts_ms, self._period_ms).sum(axis=0)
        return np.maximum(uncharged, 0)

    def _worst(self, spent: Loads) -> Loads:
        arcs_of = [folded(item.arcs) for item in self._charges]
        worst: Loads = loads(arcs_of, spent, WHOLE)[1].max(axis=0)
        return worst


def _dearest_periods(charges: Sequence[Charge], within: Span) -> Loads:
    """The starts of the periods to check: the last that each earlier window touches."""
    firsts = [np.array([within.start_ms, within.end_ms - 1])]
    for item in charges:
        starts = item.starts_ms(
            within.start_ms - item.length_ms + 1, within.end_ms - item.length_ms
        )
        starts = starts[:: len(starts) // _MOST_LOOKS + 1]
        firsts.append(np.arange(starts.start, starts.stop, starts.step) + item.length_ms - 1)
    return np.unique(np.concatenate(firsts))


def _windows_from(query: QueryConfig, first: Span, firsts_ms: Loads, length_ms: int) -> Loads:
    """How many of its windows, from this one on, touch each stretch of this length."""
    period, ends_ms = query.slide or query.window, firsts_ms + length_ms
    start_ms, end_ms = first
    if not isinstance(period, Period):
        counts = ((start_ms < ends_ms) & (firsts_ms < end_ms)).astype(np.int64)
    elif period.unit == "mo":
        last_ms = min(int(ends_ms[-1]), start_ms + 3 * length_ms)
        turns = range(
            slide_number(query, last_ms) - slide_number(query, start_ms) + query.overlap + 1
        )
        starts = np.array([slide_at(query, start_ms, turn).start_ms for turn in turns])
        counts = starts.searchsorted(ends_ms) - starts[query.overlap :].searchsorted(
            firsts_ms, "right"
        )
    else:
        ended = np.maximum((firsts_ms - end_ms) // period.longest_ms + 1, 0)
        counts = -((start_ms - ends_ms) // period.longest_ms) - ended
    return np.minimum(counts, windows_in_period(query, length_ms))
