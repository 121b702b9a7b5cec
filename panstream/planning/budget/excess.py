"""Why a period has cost more than the config's budget, and when that passes."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from panstream.clock import MIN_MS, to_text
from panstream.core.budget.spending import UNKNOWN, Charge
from panstream.core.budget.terms import Limit
from panstream.core.epsilon import NANOS
from panstream.core.ledger import Ledger

Cause = Literal["larger_budget", "other_terms", "no_budget", "intrusions", "unrecorded"]
_YEARS_1_TO_9999 = range(-62_135_596_800_000, 253_402_300_800_000)


class Excess(msgspec.Struct, frozen=True, kw_only=True):
    causes: list[Cause]
    # The largest budget that a window of the period opened under.
    largest_epsilon: float | None
    # The period is past all these causes once a window begins at this time.
    until: str | None


def is_dated(time_ms: int) -> bool:
    """Whether a calendar has it, which the ends of a window of all events do not."""
    return time_ms in _YEARS_1_TO_9999


def excess_of(ledger: Ledger, limit: Limit, charges: Sequence[Charge], first_ms: int) -> Excess:
    """`charges` are those of the period that begins at `first_ms`."""
    limits = [terms.limit for terms in ledger.spending.terms]
    ends: list[tuple[Cause, int]] = []
    for item in charges:
        if item.terms is None:
            ends.append(("no_budget", item.end_ms))
        elif (old := limits[item.terms]).epsilon_nanos > limit.epsilon_nanos:
            ends.append(("larger_budget", item.end_ms))
            # A larger budget lends no room to windows of another period.
            if old.period_ms != limit.period_ms:
                ends.append(("other_terms", item.end_ms))
        elif replace(old, epsilon_nanos=limit.epsilon_nanos, period=limit.period) != limit:
            ends.append(("other_terms", item.end_ms))
        elif item.query == UNKNOWN and (not item.arcs or ledger.unknown_until_ms > first_ms):
            ends.append(("unrecorded", item.end_ms))
    seen = [end_ms for end_ms, _ in ledger.intrusions if end_ms > first_ms]
    if len(seen) >= limit.breaches:
        ends.append(("intrusions", max(seen)))
    epsilons = [limits[c.terms].epsilon_nanos / NANOS for c in charges if c.terms is not None]
    until_ms = max((end_ms for _, end_ms in ends), default=MIN_MS) + limit.period_ms
    return Excess(
        causes=sorted({cause for cause, _ in ends}),
        largest_epsilon=max(epsilons, default=None),
        until=to_text(until_ms) if is_dated(until_ms) else None,
    )
