"""What the ledger says that the worst-off id has lost in the last period."""

from collections.abc import Collection, Sequence

import msgspec
import numpy as np

from panstream.clock import MIN_MS, to_text
from panstream.config.budget import BudgetConfig
from panstream.core.budget.spending import MERGED, UNKNOWN, Charge, Cost, Spending, spent_in
from panstream.core.budget.terms import Limit
from panstream.core.epsilon import NANOS
from panstream.core.ledger import Ledger
from panstream.core.names import Role, Unit, query_of, table_name
from panstream.core.plan import Plan
from panstream.planning.budget import orders
from panstream.planning.budget.excess import Excess, excess_of, is_dated
from panstream.planning.budget.periods import is_survey

# Where the config has no budget, the report is about a year.
A_YEAR = BudgetConfig.model_validate({"epsilon": 1, "period": "12mo"})


class QuerySpent(msgspec.Struct, frozen=True, kw_only=True):
    # None for spending that the ledger cannot put a name to.
    query: str | None
    removed: bool
    windows: int
    # What it cost the worst-off of the ids that it counted: its own epsilons, and its rho.
    epsilon: float
    rho: float
    # Those of its list. Their rho is a part of the query's.
    surveys: int = 0


class SurveysSpent(msgspec.Struct, frozen=True, kw_only=True):
    """What the period's surveys have cost. The other half of delta converts all its rho."""

    rho: float
    delta: float


class Spent(msgspec.Struct, frozen=True, kw_only=True):
    """The report of `panstream budget`. `spent` adds up `state`, `released`, `own` and `beyond`."""

    # The limit. None where the config has no budget.
    epsilon: float | None
    spent: float
    period: str
    # The period reported ends with the start of the latest window. None before the first.
    start: str | None
    end: str | None
    delta: float
    breaches: int
    state: float
    released: float
    rho: float
    # Lost to queries that have an epsilon of their own.
    own: float
    intrusions: int
    # Lost to copies of the state beyond `breaches`.
    beyond: float
    # Whether some of the period's tables were masked.
    keeper: bool = False
    surveys: SurveysSpent | None = None
    # None unless `spent` is above `epsilon`.
    excess: Excess | None = None
    queries: list[QuerySpent]
    notes: list[str]


def state_nanos(plans: Collection[Plan]) -> int:
    """The most that one copy of these tables shows of an id."""
    drawn = [plan.terms.state_nanos for plan in plans if plan.terms and plan.shares_circle]
    of_users = [plan for plan in plans if plan.unit is Unit.USER]
    own = [plan.state_nanos * plan.memberships for plan in of_users if not plan.draws]
    return max(drawn, default=0) + sum(own)


def is_masked(charge: Charge, spending: Spending) -> bool:
    """Whether it paid for masked tables, which alone draw on a budget and have no state."""
    return bool(
        charge.arcs and charge.terms is not None and not spending.terms[charge.terms].state_nanos
    )


def spent_of(ledger: Ledger, budget: BudgetConfig | None, current: Collection[str]) -> Spent:
    """Report on a ledger. A window counts in full once it opens. `current` names the queries."""
    limit, spending = (budget or A_YEAR).limit, ledger.spending
    last_ms = max((item.last_ms for item in spending.charges), default=None)
    first_ms = (last_ms or 0) - limit.period_ms + 1
    charges = [item for item in spending.charges if item.end_ms > first_ms]

    def cost(some: Sequence[Charge]) -> Cost:
        return next(spending.costs(some, np.array([first_ms]), limit.period_ms))

    by_name: dict[str, list[Charge]] = {}
    for item in charges:
        by_name.setdefault(query_of(item.query.removesuffix(MERGED)), []).append(item)
    queries = [
        QuerySpent(
            query=None if name == UNKNOWN else name,
            removed=name != UNKNOWN and name not in current,
            windows=_windows(own, name, first_ms, limit.period_ms),
            epsilon=cost(own).pure_nanos / NANOS,
            rho=cost(own).rho_nanos / NANOS,
            surveys=_windows(own, table_name(name, Role.SURVEY), first_ms, limit.period_ms),
        )
        for name, own in sorted(by_name.items())
    ]
    whole = cost(charges)
    of_surveys = cost([item for item in charges if is_survey(item, spending)])
    surveys = SurveysSpent(rho=of_surveys.rho_nanos / NANOS, delta=_delta(of_surveys))
    seen = sorted(nanos for end_ms, nanos in ledger.intrusions if end_ms > first_ms)
    state, own = (limit.breaches * nanos / NANOS for nanos in (whole.state_nanos, whole.pure_nanos))
    released = orders.released(limit, whole)
    beyond = _beyond(limit, whole, seen[limit.breaches - 1 :])
    dated = last_ms is not None and is_dated(last_ms)
    total = round(state + released + own + beyond, 6)
    is_over = budget is not None and total > round(budget.epsilon, 6)
    return Spent(
        epsilon=budget.epsilon if budget else None,
        spent=total,
        period=limit.period,
        start=to_text(first_ms - 1) if dated else None,
        end=to_text(first_ms - 1 + limit.period_ms) if dated else None,
        delta=limit.delta,
        breaches=limit.breaches,
        state=state,
        released=round(released, 6),
        rho=whole.rho_nanos / NANOS,
        own=own,
        intrusions=len(seen),
        beyond=beyond,
        keeper=any(is_masked(item, spending) for item in charges),
        surveys=surveys if surveys.rho else None,
        excess=excess_of(ledger, limit, charges, first_ms) if is_over else None,
        queries=queries,
        notes=_notes(ledger, budget, charges, first_ms if charges else MIN_MS),
    )


def _beyond(limit: Limit, cost: Cost, seen: Sequence[int]) -> float:
    """What further copies cost. One can be older than its announcement, and show a larger state."""
    more = msgspec.structs.replace(limit, breaches=limit.breaches + len(seen))
    exposed = orders.released(more, cost) - orders.released(limit, cost)
    return sum(max(nanos, cost.state_nanos) for nanos in seen) / NANOS + round(exposed, 6)


def _delta(of_surveys: Cost) -> float:
    """After an edit of the budget's delta, the largest that any of them had a part of."""
    half = max((terms.limit.beside_surveys.delta for terms in of_surveys.terms), default=0)
    return float(f"{half * float(of_surveys.surveyed):.6g}")


def _windows(charges: Sequence[Charge], name: str, first_ms: int, period_ms: int) -> int:
    ones = [msgspec.structs.replace(item, nanos=1) for item in charges if item.query == name]
    return int(spent_in(ones, np.array([first_ms]), period_ms).sum())


def _notes(
    ledger: Ledger, budget: BudgetConfig | None, charges: Sequence[Charge], first_ms: int
) -> list[str]:
    notes = []
    if ledger.unknown_until_ms > first_ms:
        note = f"What was spent before {to_text(ledger.unknown_until_ms)} was not recorded."
        if ledger.spending.terms:
            note += (
                " It counts here as the whole budget, spent at an even pace. If that time had no "
                "budget or a larger one, or a query was renamed in it, the real loss is higher."
            )
        notes.append(note)
    if budget and any(item.terms is None for item in charges):
        notes.append(
            "Some of these windows opened with no budget in force, and it does not bound them."
        )
    return notes
