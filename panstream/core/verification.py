"""Checks a plan against all that the proof assumes of it, so that no planner need be trusted."""

import itertools
import math
from collections.abc import Iterable
from typing import Protocol

import msgspec
import numpy as np

from panstream.core.budget.circle import MOST_LAPS, POINTS, WHOLE, Arcs, folded, length, loads
from panstream.core.budget.spending import MERGED, UNKNOWN
from panstream.core.budget.terms import Terms
from panstream.core.cells.counters import Counters
from panstream.core.cells.masked import Masked
from panstream.core.epsilon import to_nanos
from panstream.core.keeper.registration import Registration, UnsoundTermsError
from panstream.core.names import Unit
from panstream.core.plan import KINDS, Layout, Plan
from panstream.core.prices import Epsilon, Rho

# The ledger adds costs up in 64 bits.
_MOST_NANOS = 2**61


class UnsoundPlanError(ValueError):
    """A window that followed this plan would break the guarantee."""


class Tables(Protocol):
    """One window's tables, as far as they weigh on the circle. A plan is such a thing."""

    @property
    def arcs(self) -> Arcs: ...
    @property
    def state_nanos(self) -> int: ...
    @property
    def exposure_nanos(self) -> int: ...


def verify(plan: Plan) -> None:
    """Raise UnsoundPlanError unless the plan keeps to its own epsilon or its own terms."""
    require(plan.query != UNKNOWN and MERGED not in plan.query, "its name is the ledger's own")
    if plan.terms:
        verify_terms(plan.terms)
        require(not plan.terms.survey_nanos, "its terms are those of a survey")
    require(plan.start_ms < plan.next_ms <= plan.end_ms, "its times are out of order")
    require(bool(plan.groups), "it has no group")
    layouts = [group.layout for group in plan.groups]
    require(all(layout.sketches for layout in layouts), "a group has no cells")
    known = all(type(sketch) in KINDS for layout in layouts for sketch in layout.sketches)
    require(known, "it has cells that the proof does not cover")
    by_unit = {Unit.USER: _verify_users, Unit.EVENT: _verify_events}
    (_verify_masked if plan.masked else by_unit[plan.unit])(plan, layouts)
    _verify_cost(plan, layouts)


def has_room(plan: Plan, beside: Iterable[Tables]) -> bool:
    """Whether, at each of its points, it and the tables that exist keep within its terms."""
    if not (plan.terms and plan.shares_circle):
        return True
    plans: list[Tables] = [plan, *(other for other in beside if other.arcs)]
    weights = np.array([(item.state_nanos, item.exposure_nanos) for item in plans])
    _, sums = loads([folded(item.arcs) for item in plans], weights, folded(plan.arcs))
    state_nanos, exposure_nanos = sums.max(axis=0).tolist()
    exposed = plan.exposure_nanos and exposure_nanos > plan.terms.exposure_nanos
    return bool(state_nanos <= plan.terms.state_nanos and not exposed)


def verify_terms(terms: Terms) -> None:
    parts = (terms.state_nanos, terms.exposure_nanos, terms.survey_nanos)
    require(0 <= min(parts) <= max(parts) < _MOST_NANOS, "its terms give loss back")
    require(1 < terms.order < math.inf, "its terms have no order above 1")
    require(0 <= terms.salt < 2**64, "its salt is not a 64-bit word")


def _verify_cost(plan: Plan, layouts: list[Layout]) -> None:
    """Check the allowance against the weights that the cells are really drawn by."""
    allowance = plan.allowance
    parts = (allowance.interim_nanos, allowance.interims)
    require(min(parts) >= 0 and allowance.final_nanos > 0, "a reading has no price")
    state_nanos = max(layout.state_nanos for layout in layouts)
    require(state_nanos <= allowance.state_nanos, "its cells reveal more than it pays for")
    if isinstance(allowance.final, Epsilon):
        require(not any(layout.arcs for layout in layouts), "its arcs do not go with its noise")
        total_nanos = allowance.state_nanos + allowance.released_nanos
        require(total_nanos <= to_nanos(plan.epsilon), "it costs more than its epsilon")


def _verify_users(plan: Plan, layouts: list[Layout]) -> None:
    """Check that a user has one cell in a table, and is in no more tables than are paid for."""
    for layout in layouts:
        _verify_sketches(layout)
    require(
        plan.allowance.interim_nanos > 0 or not plan.allowance.interims, "a reading has no price"
    )
    if isinstance(plan.allowance.final, Rho):
        _verify_arcs(plan, layouts)
    elif not plan.user_in_group:
        _verify_apart(layouts)


def _verify_sketches(layout: Layout) -> None:
    for sketch in layout.sketches:
        require(sketch.unit is Unit.USER, "it has cells that protect no user")
        require(type(sketch) is not Masked, "only some of its cells are masked")
        require(sketch.size >= 0 and sketch.stride > 0, "its sketches overlap")
        require(sketch.intrusions >= 0, "it takes back an intrusion")
        require(sketch.is_well_formed, "its cells cannot be drawn or summed as the proof has it")
    inside = 0 <= layout.first_slot <= layout.bounds[-1] <= layout.slots < 2**63
    require(inside and layout.slots > 0, "its sketches lie outside its slots")
    require(0 <= layout.salt < 2**64, "its salt is not a 64-bit word")


def _verify_arcs(plan: Plan, layouts: list[Layout]) -> None:
    """Check that no two groups share a point on one lap, so the plan's arcs count every table."""
    require(plan.terms is not None, "it draws on no budget")
    arcs = [arc for layout in layouts for arc in layout.arcs]
    require(all(layout.arcs for layout in layouts), "its arcs do not go with its noise")
    require(all(0 <= a < b <= MOST_LAPS * POINTS for a, b in arcs), "an arc is off the circle")
    require(length(arcs) == length(plan.arcs), "its groups overlap")
    nanos = abs(plan.state_nanos) + abs(plan.allowance.released_nanos)
    require(nanos * (plan.arcs[-1][1] // POINTS + 1) < 2 * _MOST_NANOS, "its cost is too vast")
    require(
        has_room(plan, ()) and plan.state_nanos > 0,
        "its own tables hold more state than the budget's",
    )


def _verify_apart(layouts: list[Layout]) -> None:
    """Check that all groups give a user the same slot, and that no slot is in two groups."""
    placements = {(layout.salt, layout.slots, layout.dense) for layout in layouts}
    require(len(placements) == 1, "its groups place users in different ways")
    ranges = sorted((layout.first_slot, layout.bounds[-1]) for layout in layouts)
    apart = all(end <= first for (_, end), (first, _) in itertools.pairwise(ranges))
    require(apart, "its groups overlap")


def _verify_masked(plan: Plan, layouts: list[Layout]) -> None:
    """Check the terms as the keeper will, and that the whole circle pays for all their readings."""
    require(plan.terms is not None and plan.draws, "it draws on no budget")
    # So `Spending.has` never takes its charge for that of noisy tables, whose terms have state.
    require(not (plan.state_nanos or (plan.terms and plan.terms.state_nanos)), "it has a state")
    for layout in layouts:
        require(len(layout.of(Masked)) == len(layout.sketches), "only some of its cells are masked")
        require(layout.arcs == WHOLE and not layout.dense, "it does not hold the whole circle")
    registration = plan.registration("0" * 32)
    try:
        terms = Registration.from_terms(msgspec.json.encode(registration))
    except UnsoundTermsError as error:
        raise UnsoundPlanError(str(error)) from None
    require(terms == registration, "it has readings that the proof does not cover")
    allowance = plan.allowance
    interim, final = (sum(r.rho_nanos for r in own) for own in (terms.interim, terms.final))
    is_paid = interim <= allowance.interim_nanos and final <= allowance.final_nanos
    require(is_paid, "its readings cost more than it pays")
    require(allowance.released_nanos < _MOST_NANOS, "its cost is too vast")


def _verify_events(plan: Plan, layouts: list[Layout]) -> None:
    """Check that all groups have the same counters, and so agree on each event's share of noise."""
    require(not (plan.terms or plan.draws), "a budget cannot cover counts of events")
    counters = layouts[0].sketches[0]
    alike = all(layout.sketches == (counters,) for layout in layouts)
    require(alike and type(counters) is Counters, "its groups count events in different ways")
    assert isinstance(counters, Counters)
    require(counters.size >= counters.steps == plan.allowance.interims + 1, "it has extra steps")
    require(counters.nanos > 0 and counters.memberships > 0, "its counters start without noise")
    require(plan.next_ms == plan.end_ms, "an event would be in several of its windows")


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise UnsoundPlanError(f"a plan was refused, because {fault}")
