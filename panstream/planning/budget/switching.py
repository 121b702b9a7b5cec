"""What the next windows would get if a keeper were added or removed, going by a ledger.

A period pays for the state of any noisy table in it, and for the readings of both kinds of table.
So the past holds a new kind back until it has left the period.
"""

import bisect
import copy
import functools
from collections.abc import Callable

import msgspec

from panstream.clock import MIN_MS, to_text
from panstream.config.calendar import slide_at, slide_number, stretch_from
from panstream.config.query import QueryConfig
from panstream.config.values import Period, Span
from panstream.core.budget.spending import MERGED, Spending
from panstream.core.plan import Plan
from panstream.planning.budget.outlook import Outlook
from panstream.planning.budget.spent import is_masked
from panstream.planning.predicted import Errors

# A fixed window can end later than any date that can be written.
_LATEST_MS = 2**47


class NextWindow(msgspec.Struct, frozen=True, kw_only=True):
    """The first window of a query that the budget has room for."""

    query: str
    # How many windows are skipped before it.
    skipped: int
    # These two are None if every window is.
    start: str | None
    error: Errors | None


class Switch(msgspec.Struct, frozen=True, kw_only=True):
    # When the last window of the other kind has left the budget's period.
    until: str
    next_windows: list[NextWindow]


def switch_to(outlook: Outlook, spending: Spending) -> Switch | None:
    """How the outlook's queries would start. None if no table of the other kind is in their way."""
    ends_ms = [
        item.end_ms
        for item in spending.charges
        if item.arcs and is_masked(item, spending) != outlook.masked
    ]
    until_ms = min(max(ends_ms, default=MIN_MS) + outlook.terms.limit.period_ms, _LATEST_MS)
    if until_ms <= outlook.now_ms:
        return None
    spending = copy.deepcopy(spending)  # planning notes its terms there
    found = (_next_window(outlook, query, spending, until_ms) for query in outlook.drawing)
    return Switch(until=to_text(until_ms), next_windows=list(filter(None, found)))


def _next_window(
    outlook: Outlook, query: QueryConfig, spending: Spending, until_ms: int
) -> NextWindow | None:
    """None for a query that has no window left to open."""
    count, stretch_at = _unopened(query, spending, outlook.now_ms, until_ms)
    if not count:
        return None

    @functools.cache
    def plan_at(turn: int) -> Plan | None:
        return outlook.affordable(query, stretch_at(turn), spending)

    # Room only grows as the past leaves the period. Asking the ledger is quicker than planning.
    turns, least = range(count), 0
    if not outlook.has_room(stretch_at(0), spending):
        least = bisect.bisect(turns, False, key=lambda n: outlook.has_room(stretch_at(n), spending))
    if least < count and not plan_at(least):
        least = bisect.bisect(turns, False, least + 1, key=lambda n: plan_at(n) is not None)
    if least == count or not (plan := plan_at(least)):
        return NextWindow(query=query.name, skipped=count, start=None, error=None)
    return NextWindow(
        query=query.name,
        skipped=least,
        start=to_text(stretch_at(least).start_ms),
        error=outlook.describe(query, plan).typical_error,
    )


def _unopened(
    query: QueryConfig, spending: Spending, now_ms: int, until_ms: int
) -> tuple[int, Callable[[int], Span]]:
    """The query's uncharged windows up to the first after `until_ms`: how many, and each."""
    own = (item for item in spending.charges if item.query.removesuffix(MERGED) == query.name)
    last_ms = max((item.last_ms for item in own), default=MIN_MS)
    if not isinstance(query.window, Period):
        span = stretch_from(query, now_ms) if query.fixed_span else None
        return int(bool(span and span.start_ms > last_ms)), lambda _: span or Span(0, 0)
    first_ms = now_ms if last_ms == MIN_MS else max(now_ms, slide_at(query, last_ms).end_ms)
    later = max(slide_number(query, until_ms) - slide_number(query, first_ms), 0)
    return later + 2, functools.partial(slide_at, query, first_ms)
