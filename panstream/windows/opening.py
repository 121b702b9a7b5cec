"""Gets a window its plan and its cells, and keeps count of the tables that exist."""

import contextlib
from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from panstream.clock import DAWN_MS, NEVER_MS
from panstream.config.budget import BudgetConfig
from panstream.config.calendar import window_end_ms
from panstream.config.query import QueryConfig
from panstream.config.sketches import MOST_OPEN_BYTES, MOST_OPEN_WINDOWS
from panstream.config.values import Span
from panstream.core.budget.spending import UNKNOWN
from panstream.core.ledger import Ledger, RefusedError
from panstream.core.plan import Budget, Plan
from panstream.core.samplers import Entropy
from panstream.core.verification import Tables, UnsoundPlanError
from panstream.errors import PanstreamError
from panstream.planning.budget import refusals
from panstream.planning.budget.allocator import Allocator, Situation, afforded
from panstream.planning.budget.arcs import Hold
from panstream.planning.budget.splitting import limit_of
from panstream.planning.planner import table_epsilon
from panstream.windows.counting import window_class
from panstream.windows.sizing import Sizes, users_by_query
from panstream.windows.window import OpenWindow

_STEPS_OF_A_LOST_PAST = 24


class Opener:
    def __init__(
        self,
        queries: Mapping[str, QueryConfig],
        budget: BudgetConfig | None,
        ledger: Ledger,
        entropy: Entropy,
        *,
        in_order: bool,
    ) -> None:
        self.in_order = in_order
        self._queries, self._budget = queries, budget
        self._ledger, self._entropy = ledger, entropy
        self._allocator = Allocator(queries.values(), budget, entropy)
        self._open: dict[tuple[str, int], Plan] = {}
        self._holds: dict[tuple[str, int], Hold] = {}
        self._bytes = 0
        # Tables that have closed, and that the last complete checkpoint still holds.
        self.unerased: list[Plan] = []
        # Whether the tables that open now are held to the limit on those that exist at once.
        self._limited = in_order

    @contextlib.contextmanager
    def without_events(self) -> Iterator[None]:
        """For a window that is closed before any event can reach it. A copy would show nobody."""
        self._limited = False
        try:
            yield
        finally:
            self._limited = self.in_order

    @property
    def limits_tables(self) -> bool:
        """Whether a window may have to wait for an earlier one to be erased."""
        return self.in_order and any(query.draws for query in self._queries.values())

    def note_open(self, plan: Plan) -> None:
        self._open[plan.query, plan.start_ms] = plan
        self._bytes += plan.size_bytes
        if plan.budget.gaussian and self._limited:
            self._holds[plan.query, plan.start_ms] = Hold.of(plan)

    def note_closed(self, plan: Plan) -> None:
        self._bytes -= self._open.pop((plan.query, plan.start_ms)).size_bytes
        if self._holds.pop((plan.query, plan.start_ms), None):
            self.unerased.append(plan)

    def plan(
        self,
        query: QueryConfig,
        stretch: Span,
        sizes: Mapping[str, Sizes],
        left: Budget | None = None,
        shared: tuple[Ledger, Collection[Hold], int] | None = None,
    ) -> Plan:
        """Sizes learnt from releases give way to the configured ones where they leave no room.

        `shared` has the ledger, the holds and the number of all the shards, if this is one.
        """
        ledger, holds, shards = shared or (self._ledger, self._holds.values(), 1)
        self.assume_past(ledger)
        for learnt in (sizes, {}):
            users, sized = users_by_query(self._queries, learnt)
            situation = Situation(ledger.spending, users, sized, holds, shards)
            plan = self._allocator.plan(query, stretch, situation, left)
            if (self._bytes + plan.size_bytes) * shards <= MOST_OPEN_BYTES:
                break
        return self._bound(afforded(plan, ledger.spending), query, stretch)

    def start(self, plan: Plan, elsewhere: Collection[Hold] | None = None) -> OpenWindow:
        """Raises ArcsHeldError or SkippedError.

        A shard passes the tables in which other shards may have its users. Its plan is paid for.
        """
        if self._bytes + plan.size_bytes > MOST_OPEN_BYTES or len(self._open) >= MOST_OPEN_WINDOWS:
            raise PanstreamError(
                f"query {plan.query!r}: no room beside the {len(self._open):,} open windows (the "
                f"limits are {MOST_OPEN_WINDOWS:,} windows and {MOST_OPEN_BYTES >> 30} GiB); use a "
                "longer window, a shorter grace, fewer expected_users, or a shorter stretch of "
                "events"
            )
        beside: list[Tables] = []
        if self._limited:
            counted = {(hold.query, hold.start_ms) for hold in elsewhere or ()}
            own = [*self._open.values(), *self.unerased]
            beside += [item for item in own if (item.query, item.start_ms) not in counted]
            beside += elsewhere or ()
        ledger = self._ledger if elsewhere is None else Ledger()
        try:
            window = window_class(plan).start(plan, self._entropy, ledger, beside)
        except RefusedError as error:
            raise refusals.spent(error.spending, error.charge) from None
        window.deferred = None if self.in_order else []
        return window

    def _bound(self, plan: Plan, query: QueryConfig, stretch: Span) -> Plan:
        """The promise that the core holds a plan to comes from the config, not from the planner."""
        limit = limit_of(self._budget) if self._budget else None
        if plan.budget.gaussian != query.draws or (plan.terms and plan.terms.limit) != limit:
            raise UnsoundPlanError("a plan was refused, because its budget is not the config's")
        return replace(
            plan,
            query=query.name,
            start_ms=stretch.start_ms,
            next_ms=stretch.end_ms,
            end_ms=window_end_ms(query, stretch),
            epsilon=table_epsilon(query),
            user_in_group=not query.splits_users,
        )

    def assume_past(self, ledger: Ledger) -> None:
        """Before a budget's first window, time that went unrecorded is taken as spent."""
        if not self._budget or ledger.unknown_until_ms == DAWN_MS or ledger.spending.terms:
            return
        situation = Situation(ledger.spending, users_by_query(self._queries, {})[0])
        known = {name: ledger.released_through_ms(name) for name in self._queries}
        for plan in self._open.values():
            known[plan.query] = max(known.get(plan.query, DAWN_MS), plan.next_ms)
        self._allocator.assume_past(situation, ledger.unknown_until_ms, known)
        if ledger.salt_lost:
            ledger.spending = ledger.spending.bounded(NEVER_MS, _STEPS_OF_A_LOST_PAST)
        # The time before that is closed to backfills and backlogs, under any name.
        spending = ledger.spending
        terms = spending.terms[-1] if spending.terms else self._allocator.terms(situation)[0]
        until_ms = ledger.unknown_until_ms - 2 * terms.limit.period_ms
        nanos = terms.limit.epsilon_nanos
        spending.charges.insert(
            0, spending.charge_for(UNKNOWN, terms, (), nanos, DAWN_MS, until_ms)
        )
