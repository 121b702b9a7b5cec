"""How much of their usual price masked windows can afford, after what the ledger has been charged.

Sizes are learnt, configs are edited and state is lost, so the past may have cost more than today's
prices would. Every query then slows down alike, by just enough for each period to come out even.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from panstream.config.calendar import slide_at, slide_number, span_from
from panstream.config.query import QueryConfig
from panstream.config.values import Period, Span
from panstream.core.budget.circle import WHOLE, Loads, folded, loads
from panstream.core.budget.spending import Charge, Cost, Spending, spent_in
from panstream.core.budget.terms import Terms
from panstream.numerics.readings import Floats
from panstream.planning.masked.shares import windows_in_period

# A run of more windows than this is looked at in this many places.
_MOST_LOOKS = 400
# The window `all` is taken to last from 1970 to this time, in which calendars still work.
_LAST_MS = 2**45


def affordable_part(
    query: QueryConfig,
    window: Span,
    queries: Collection[QueryConfig],
    prices: Mapping[str, float],
    spending: Spending,
    terms: Terms,
    pure_nanos: int,
) -> float:
    """The part of `prices`, up to 1, that this window and all those to come can be charged."""
    period_ms = terms.limit.period_ms
    window = Span(0, _LAST_MS) if query.window == "all" else window
    earliest_ms = window.start_ms - period_ms + 1
    near = [
        item
        for item in spending.charges
        if item.terms is not None
        and item.end_ms > earliest_ms
        and item.start_ms < window.end_ms + period_ms
    ]
    if not near:
        return 1
    firsts_ms = _dearest_periods(near, Span(earliest_ms, window.end_ms))
    to_come = np.zeros(firsts_ms.size)
    for other in queries:
        counts = _uncharged(other, window.start_ms, near, firsts_ms, period_ms)
        to_come += prices[other.name] * np.maximum(counts, other.name == query.name)
    left = _left(spending, near, firsts_ms, terms, pure_nanos)
    return float(np.clip((left / to_come).min(), 0, 1))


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


def _left(
    spending: Spending, charges: Sequence[Charge], firsts_ms: Loads, terms: Terms, pure_nanos: int
) -> Floats:
    """The rho that each period has left. One that touches noisy tables has paid for their state."""
    period_ms = terms.limit.period_ms
    spent = spent_in(charges, firsts_ms, period_ms)
    pure = np.maximum(spent[[not item.arcs for item in charges]].sum(axis=0), pure_nanos)
    rho = loads([folded(item.arcs) for item in charges], spent, WHOLE)[1].max(axis=0)
    places = sorted({item.terms for item in charges if item.terms is not None})
    touched = [spent[[item.terms == at for item in charges]].any(axis=0) for at in places]
    kinds, of_kind = np.unique([pure, *touched], axis=1, return_inverse=True)
    most = []
    for nanos, *flags in kinds.T.tolist():
        own = [terms, *(spending.terms[at] for at in itertools.compress(places, flags))]
        state, exposure = max(t.state_nanos for t in own), max(t.exposure_nanos for t in own)
        lenders = (item for item in own if item.limit.period_ms == period_ms)
        most.append(max(map(Cost(state, exposure, nanos, 0, ()).most_rho_nanos, lenders)))
    left: Floats = np.array(most, float)[of_kind.ravel()] - rho
    return left


def _uncharged(
    query: QueryConfig, now_ms: int, charges: Sequence[Charge], firsts_ms: Loads, period_ms: int
) -> Loads:
    """How many of its windows that end after now, and are not yet charged, touch each period."""
    if not (first := span_from(query, now_ms)):
        return np.zeros_like(firsts_ms)
    period, ends_ms = query.slide or query.window, firsts_ms + period_ms
    start_ms, end_ms = first
    if not isinstance(period, Period):
        counts = ((start_ms < ends_ms) & (firsts_ms < end_ms)).astype(np.int64)
    elif period.unit == "mo":
        last_ms = min(int(ends_ms[-1]), start_ms + 3 * period_ms)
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
    charged = [
        replace(item, nanos=1, start_ms=starts_ms.start, count=len(starts_ms))
        for item in charges
        if item.query == query.name and (starts_ms := item.starts_ms(start_ms, item.end_ms))
    ]
    counts = np.minimum(counts, windows_in_period(query, period_ms))
    uncharged: Loads = counts - spent_in(charged, firsts_ms, period_ms).sum(axis=0)
    return np.maximum(uncharged, 0)
