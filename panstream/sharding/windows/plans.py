"""The plans that all shards share, as an engine sees them."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import msgspec

from panstream.clock import MIN_MS
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.budget.spending import Spending
from panstream.core.ledger import Ledger
from panstream.core.plan import Plan
from panstream.planning.budget.arcs import HeldArcs
from panstream.windows.lists.choosing import Surveyed
from panstream.windows.lists.surveyor import Amendment
from panstream.windows.needs import plan_needs
from panstream.windows.sizing import Sizes


class Entry(msgspec.Struct, frozen=True):
    """What can be known of a plan without reading it."""

    start_ms: int
    next_ms: int
    closes_ms: int
    # Drawn for each plan, so it also names the plan.
    salt: int
    paths: frozenset[str]

    @classmethod
    def of(cls, plan: Plan) -> "Entry":
        closes_ms, salt = plan.end_ms + plan.grace_ms, plan.groups[0].layout.salt
        needs = plan_needs(plan)
        return cls(plan.start_ms, plan.next_ms, closes_ms, salt, needs.fields | needs.quantities)


class QueryPlans(msgspec.Struct, frozen=True, kw_only=True):
    """The plans of one query name. They are in order, and their stretches never overlap."""

    entries: tuple[Entry, ...] = ()
    # No shard opens a window that starts before this.
    barred_until_ms: int = MIN_MS
    # No merger releases one that starts before this.
    merged_through_ms: int = MIN_MS
    sizes: Sizes | None = None
    surveyed: Surveyed | None = None

    @property
    def span(self) -> Span:
        """The time from the first window yet to be released, to the last that has a plan."""
        first, last = self.entries[0], self.entries[-1]
        released = self.barred_until_ms > MIN_MS
        return Span(self.barred_until_ms if released else first.start_ms, last.next_ms)

    def has_room(self, stretch: Span) -> bool:
        return stretch.start_ms >= self.barred_until_ms and all(
            other.next_ms <= stretch.start_ms or stretch.end_ms <= other.start_ms
            for other in self.entries
        )


# Makes a plan from the ledger, the unerased tables and the sizes of all the shards together.
MakePlan = Callable[[Ledger, tuple[HeldArcs, ...], Mapping[str, Sizes]], Plan]


class Plans(Protocol):
    def page(self, query: str) -> QueryPlans:
        """The query's plans, as they are now."""

    def read(self, entry: Entry) -> Plan | None:
        """The plan itself, or None once the window has been released."""

    def write(self, query: str, stretch: Span, make: MakePlan) -> None:
        """Makes a plan and charges for it, unless another shard has taken any of the stretch."""

    def amend(self, query: str, amendment: Amendment) -> None:
        """Changes the record of a list's surveys and the ledger, in one write."""

    def charge_again(self, shard: int, loss: str) -> dict[str, int]:
        """Pays, once for this loss, for one more registration by the shard under each masked plan.

        Returns, for each query with a plan that the budget has no room for, where that one ends.
        """

    def spending(self) -> Spending:
        """A copy of what all the shards have spent by now."""

    def elsewhere(self, shards: int) -> tuple[HeldArcs, ...]:
        """The earlier tables under another number of shards that some shard may still have."""


def calendar_of(query: QueryConfig) -> str:
    week = [query.week_starts] * (query.week_starts != "monday")
    periods = msgspec.json.encode([query.window, query.slide, query.timezone, *week])
    return hashlib.sha256(periods).hexdigest()[:16]


def calendars_of(queries: Iterable[QueryConfig]) -> dict[str, str]:
    return {query.name: calendar_of(query) for query in queries}
