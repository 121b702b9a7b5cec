"""Says why a window was skipped, what is left of the budget, and from when there is room."""

import bisect
from collections.abc import Sequence

from msgspec.structs import replace

from panstream.clock import MIN_MS, to_text
from panstream.core.budget.spending import Charge, Cost, Spending
from panstream.core.budget.terms import Limit
from panstream.core.epsilon import NANOS
from panstream.core.names import query_of
from panstream.planning.budget.arcs import HeldArcs
from panstream.planning.budget.orders import released


class SkippedError(Exception):
    """The budget has no room for a window now. Reading goes on."""

    _verb = "skips"

    def __init__(self, query: str, start_ms: int, reason: str) -> None:
        start = "" if start_ms <= MIN_MS // 4 else f" from {to_text(start_ms)}"
        super().__init__(f"query {query_of(query)!r} {self._verb} its window{start}: {reason}")


class HeldError(SkippedError):
    """Other tables hold the arcs that a window needs. It may yet open when they close."""

    _verb = "has to wait with"


class NoSurveyError(SkippedError):
    """The budget has no room for a survey. Its window opens with the values that are known."""

    _verb = "has no survey for"


def loss(cost: Cost, limit: Limit) -> float:
    state = limit.breaches * (cost.state_nanos + cost.pure_nanos) / NANOS
    return state + released(limit, cost)


def held(query: str, start_ms: int, holds: Sequence[HeldArcs]) -> HeldError:
    times = sorted(hold.closes_ms for hold in holds)
    return HeldError(
        query,
        start_ms,
        "open windows hold the users that it needs. It gets them as those close, "
        f"between {to_text(times[0])} and {to_text(times[-1])}",
    )


def no_share(query: str, start_ms: int) -> Exception:
    since = f"query {query_of(query)!r} counts no growth from {to_text(start_ms)}"
    return Exception(f"{since}: windows from before the edit have taken its whole epsilon")


def no_survey(query: str, start_ms: int) -> NoSurveyError:
    reason = (
        "earlier windows and surveys have left no room for one in the budget. Surveys go on as "
        "those leave its period, and until then the list keeps the values that it knows"
    )
    return NoSurveyError(query, start_ms, reason)


def never_freed(query: str, start_ms: int) -> SkippedError:
    return SkippedError(query, start_ms, "open windows held the users that it needed until its end")


def spent(spending: Spending, charge: Charge) -> SkippedError:
    assert charge.terms is not None
    limit = spending.terms[charge.terms].limit
    lost = max(loss(cost, limit) for cost in spending.costs_with(replace(charge, nanos=0)))
    left = max(limit.epsilon_nanos / NANOS - lost, 0)
    reason = f"the budget has {left:.4g} of {limit.epsilon_nanos / NANOS:g} left in that period"
    last_ms = max((item.end_ms for item in spending.charges), default=charge.start_ms)
    starts = range(charge.start_ms, min(last_ms + limit.period_ms + 1000, 2**43), 1000)
    if charge.start_ms < 0:
        starts = range(0)
    place = bisect.bisect(
        starts, False, key=lambda at: spending.allows(replace(charge, start_ms=at))
    )
    if place < len(starts):
        reason += f", and has room for such a window from {to_text(starts[place])}"
    return SkippedError(charge.query, charge.start_ms, reason)
