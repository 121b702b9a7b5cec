"""Holds a new plan to what the config promises, without any help from the planner.

A query that asks for growth has each event in three tables: the main table of its window, and the
two growth tables that span that window and one of its neighbours. They share the query's epsilon.
A config can change between their openings, so the ledger is asked what the others have taken.
"""

import math
from collections.abc import Collection
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from panstream.core.budget.spending import Spending
from panstream.core.budget.terms import Limit
from panstream.core.epsilon import NANOS, to_nanos
from panstream.core.names import Role, Unit, query_of, role_of, table_name
from panstream.core.plan import Plan
from panstream.core.verification import require, verify

_GROWTH_SHARE, _GROWTH_TABLES = Fraction(3, 10), 2


class ShareTakenError(Exception):
    """Other tables of the query have taken the part of its epsilon that this one needs."""


class Promise(NamedTuple):
    """What the config says of one query's tables of one role."""

    name: str
    # The roles of all the tables that the query has for these events.
    roles: Collection[Role]
    # None where the query draws on the budget.
    epsilon: float | None
    unit: Unit
    user_in_group: bool
    limit: Limit | None = None
    masked: bool = False

    @property
    def share(self) -> Fraction:
        """The part of the query's own epsilon that one such table may take."""
        if self.epsilon is None or Role.GROWTH not in self.roles:
            return Fraction(1)
        is_growth = role_of(self.name) is Role.GROWTH
        return _GROWTH_SHARE if is_growth else 1 - _GROWTH_TABLES * _GROWTH_SHARE

    @property
    def table_epsilon(self) -> float:
        """That part as an epsilon. It is rounded down, so the parts never add up to more."""
        if self.epsilon is None or self.share == 1:
            return self.epsilon or 0.0
        return math.floor(to_nanos(self.epsilon) * self.share) / NANOS

    def bind(self, plan: Plan, spending: Spending) -> Plan:
        """The plan with the promised epsilon, once it is verified. Raises ShareTakenError."""
        require(plan.query == self.name and plan.unit is self.unit, "it is not its query's")
        budgeted = (plan.draws, plan.terms and plan.terms.limit)
        require(budgeted == (self.epsilon is None, self.limit), "its budget is not the config's")
        require(plan.masked == self.masked, "its cells are not of the config's kind")
        plan = replace(
            plan,
            epsilon=self.table_epsilon,
            user_in_group=self.user_in_group,
            questions=replace(plan.questions, share=1 if self.share == 1 else float(self.share)),
        )
        verify(plan)
        if plan.role is Role.GROWTH and not plan.draws:
            require(self.share < 1, "it has a role that its query lacks")
            self._require_share_left(plan, spending)
        elif self.share == 1 and not plan.draws and plan.unit is Unit.USER:
            shared = roles_charged(spending, plan.query, plan.start_ms, plan.end_ms)
            require(Role.GROWTH not in shared, "growth has a part of its epsilon")
        return plan

    def _require_share_left(self, plan: Plan, spending: Spending) -> None:
        """Refuse a growth table beside a main table that left it no room, or beside two others.

        A main table that a growth table already spans has left room, at the epsilon of its time.
        """
        main = self._replace(name=query_of(self.name))
        for first_ms, end_ms, nanos in _charged(spending, main.name, plan.start_ms, plan.end_ms):
            beside = _charged(spending, self.name, first_ms, end_ms)
            is_spanned = any(since <= first_ms and end_ms <= until for since, until, _ in beside)
            if nanos > to_nanos(main.table_epsilon) and not is_spanned:
                raise ShareTakenError
        others = _charged(spending, self.name, plan.start_ms, plan.end_ms)
        spans = {span[:2] for span in others} | {(plan.start_ms, plan.end_ms)}
        for instant_ms in (max(first_ms, plan.start_ms) for first_ms, _ in spans):
            if sum(first_ms <= instant_ms < end_ms for first_ms, end_ms in spans) > _GROWTH_TABLES:
                raise ShareTakenError


def roles_charged(spending: Spending, query: str, start_ms: int, end_ms: int) -> set[Role]:
    """The roles beside the main one that have taken of the query's own epsilon for this time."""
    others = (role for role in Role if role is not Role.MAIN)
    return {
        role for role in others if _charged(spending, table_name(query, role), start_ms, end_ms)
    }


def _charged(
    spending: Spending, name: str, start_ms: int, end_ms: int
) -> list[tuple[int, int, int]]:
    """The start, the end and the epsilon of each window of this name that overlaps this time."""
    return [
        (first_ms, first_ms + charge.length_ms, charge.nanos)
        for charge in spending.charges
        if charge.query == name and not charge.arcs
        for first_ms in charge.starts_ms(start_ms - charge.length_ms + 1, end_ms)
    ]
