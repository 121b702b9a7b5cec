"""The `budget` section, and what a query costs: epsilons over a period, and memory."""

import bisect
import math
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field, PlainValidator

from panstream.clock import UNIT_MS
from panstream.config import values
from panstream.config.query import QueryConfig
from panstream.config.section import Section
from panstream.config.sketches import FEWEST_MASKED_CELLS, MOST_WINDOW_CELLS
from panstream.config.values import Period, Span, months_ms
from panstream.core.budget.terms import Limit
from panstream.core.epsilon import to_nanos
from panstream.core.names import Unit
from panstream.core.promise import Promise

# Local calendar days run short by up to this much when clocks change.
_CLOCK_CHANGE_MS = 2 * UNIT_MS["h"]
LEAST_TO_DRAW = Decimal("0.01")


class BudgetConfig(Section):
    epsilon: Annotated[float, Field(gt=0, le=1e9)]
    period: Annotated[str, PlainValidator(values.period)]
    delta: Annotated[float, Field(ge=1e-30, le=0.01)] = 1e-6
    breaches: Annotated[int, Field(ge=1, le=100)] = 1

    @property
    def period_ms(self) -> int:
        return values.period_ms(self.period)

    def has_room_for(self, queries: Collection[QueryConfig]) -> bool:
        left = Decimal(repr(self.epsilon)) - self.breaches * own_loss(queries, self.period_ms)
        return left >= (LEAST_TO_DRAW if any(query.draws for query in queries) else 0)

    @property
    def limit(self) -> Limit:
        return Limit(
            epsilon_nanos=to_nanos(self.epsilon),
            period_ms=self.period_ms,
            delta=self.delta,
            breaches=self.breaches,
            period=self.period,
        )


def promise_of(query: QueryConfig, budget: BudgetConfig | None = None) -> Promise:
    """What the core is to hold the query's plans to."""
    limit = budget.limit if budget else None
    return Promise(
        query.name,
        query.roles,
        query.epsilon,
        query.unit,
        not query.splits_users,
        limit,
        query.masked,
    )


def own_loss(queries: Iterable[QueryConfig], period_ms: int) -> Decimal:
    """What one id can lose in a period to the queries that have an epsilon of their own."""
    losses = (Decimal(repr(q.epsilon)) * most_epsilons(q, period_ms) for q in queries if q.epsilon)
    return sum(losses, Decimal())


def windows_in_period(query: QueryConfig, period_ms: int) -> int:
    """The most of the query's windows that can touch a stretch of time this long."""
    return most_windows(query.slide or query.window, query.timezone, period_ms) + query.overlap - 1


def most_epsilons(query: QueryConfig, period_ms: int) -> int:
    """How many times one id can lose the query's epsilon in a stretch of time this long."""
    return windows_in_period(query, period_ms) * query.epsilons_per_window


def windows_open(query: QueryConfig) -> int:
    """How many windows are open at once: those that hold now, and those still in their grace."""
    period = query.slide or query.window
    if not isinstance(period, Period):
        return 1
    return query.overlap + math.ceil(query.grace_ms / period.longest_ms)


def arc_sets(query: QueryConfig) -> int:
    """How many sets of arcs its windows take turns on, so that none finds its own still held.

    Stragglers keep the watermark behind the newest records. So there is room for those to come as
    long again as the grace, up to one slide, before the window that they must wait for closes.
    """
    period = query.slide or query.window
    if not isinstance(period, Period):
        return 1
    if not query.grace_ms:
        return query.overlap
    slack_ms = _CLOCK_CHANGE_MS * (period.unit != "ms" and query.timezone != "UTC")
    shortest_ms = min(months_ms(period.count)) if period.unit == "mo" else period.longest_ms
    spare_ms = max(min(query.grace_ms, shortest_ms), slack_ms)
    return query.overlap + math.ceil((query.grace_ms + spare_ms) / shortest_ms)


def least_bytes(query: QueryConfig) -> int:
    """The memory that one window needs under any plan. `panstream plan` gives the exact figure."""
    if query.unit is Unit.EVENT:
        return 8 * query.steps * len(query.groups)
    if query.masked:
        counting_bytes = 4 if "event_total" in query.statistics else 2
        settings, bytes_per_cell = query.sketches, counting_bytes + 4 * bool(query.amount)
        sizes = ((settings.cells_per_user or FEWEST_MASKED_CELLS) * n for n in query.users_by_group)
        return int(bytes_per_cell * sum(min(size, settings.max_cells) for size in sizes))
    per_user, groups = query.sketches.cells_per_user or 1, len(query.groups)
    cells = [query.dense_size or per_user * users for users in query.users_by_group]
    if query.draws:
        return 0  # it depends on the query's share of the budget
    if query.splits_users:
        cells = [min(cells) / groups] * groups
    return int(min(MOST_WINDOW_CELLS, sum(min(size, query.sketches.max_cells) for size in cells)))


def most_windows(window: Period | Span | Literal["all"], timezone: str, period_ms: int) -> int:
    """How many windows a period can touch: those inside it, and a part of one at each end."""
    if not isinstance(window, Period):
        return 1
    if window.unit != "ms" and timezone != "UTC":
        period_ms += _CLOCK_CHANGE_MS
    if window.unit != "mo":
        return (period_ms - 1) // window.longest_ms + 2
    counts = range(1, period_ms // (28 * UNIT_MS["d"] * window.count) + 1)
    inside = bisect.bisect_left(counts, period_ms, key=lambda n: min(months_ms(n * window.count)))
    return inside + 2
