"""Checks a plan against all that the proof assumes of it, so that no planner need be trusted."""

import itertools
import math
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from panstream.core.budget.circle import MOST_LAPS, POINTS, Arcs, folded, length, loads
from panstream.core.budget.spending import MERGED, UNKNOWN
from panstream.core.budget.terms import Terms
from panstream.core.counters import Counters
from panstream.core.epsilon import to_nanos
from panstream.core.plan import Plan
from panstream.core.sketches import Amounts, Cropped, Density, Guard, Incidence
from panstream.core.table import Layout

# The ledger adds costs up in 64 bits.
_MOST_NANOS = 2**61


class UnsoundPlanError(ValueError):
    """A window that followed this plan would break the guarantee."""


class Tables(Protocol):
    """One window's, as far as they weigh on the circle. A plan is such a thing."""

    @property
    def arcs(self) -> Arcs: ...
    @property
    def state_nanos(self) -> int: ...
    @property
    def exposure_nanos(self) -> int: ...


def verify(plan: Plan) -> None:
    _require(plan.query != UNKNOWN and MERGED not in plan.query, "its name is the ledger's own")
    if plan.terms:
        _verify_terms(plan.terms)
    _require(plan.start_ms < plan.next_ms <= plan.end_ms, "its times are out of order")
    _require(bool(plan.groups), "it has no group")
    layouts = [group.layout for group in plan.groups]
    _require(all(layout.sketches for layout in layouts), "a group has no cells")
    if plan.counts_events:
        _verify_counters(plan, layouts)
    else:
        for layout in layouts:
            _verify_sketches(layout)
        if plan.budget.gaussian:
            _verify_arcs(plan, layouts)
        elif not plan.user_in_group:
            _verify_apart(layouts)
    priced_alike = all(bool(layout.arcs) == plan.budget.gaussian for layout in layouts)
    _require(priced_alike, "its arcs do not go with its noise")
    budgeted = plan.terms or plan.budget.gaussian
    _require(not (plan.counts_events and budgeted), "a budget cannot cover counts of events")
    _verify_cost(plan, layouts)


def has_room(plan: Plan, beside: Iterable[Tables]) -> bool:
    """Whether, at each of its points, it and the tables that exist keep within its terms."""
    if not (plan.terms and plan.budget.gaussian):
        return True
    plans: list[Tables] = [plan, *(other for other in beside if other.arcs)]
    weights = np.array([(item.state_nanos, item.exposure_nanos) for item in plans])
    _, sums = loads([folded(item.arcs) for item in plans], weights, folded(plan.arcs))
    state_nanos, exposure_nanos = sums.max(axis=0).tolist()
    exposed = plan.exposure_nanos and exposure_nanos > plan.terms.exposure_nanos
    return bool(state_nanos <= plan.terms.state_nanos and not exposed)


def _verify_terms(terms: Terms) -> None:
    parts = (terms.state_nanos, terms.exposure_nanos)
    _require(0 <= min(parts) <= max(parts) < _MOST_NANOS, "its terms give loss back")
    _require(1 < terms.order < math.inf, "its terms have no order above 1")
    _require(0 <= terms.salt < 2**64, "its salt is not a 64-bit word")


def _verify_cost(plan: Plan, layouts: list[Layout]) -> None:
    """The state's cost comes from the weights that the cells are really drawn by."""
    budget = plan.budget
    parts = (budget.interim_nanos, budget.interims)
    _require(min(parts) >= 0 and budget.final_nanos > 0, "a reading has no price")
    state_nanos = max(layout.state_nanos for layout in layouts)
    _require(state_nanos <= budget.state_nanos, "its cells reveal more than it pays for")
    total_nanos = budget.state_nanos + budget.released_nanos
    _require(
        budget.gaussian or total_nanos <= to_nanos(plan.epsilon), "it costs more than its epsilon"
    )
    priced = plan.counts_events or budget.interim_nanos > 0 or not budget.interims
    _require(priced, "a reading has no price")


def _verify_sketches(layout: Layout) -> None:
    for sketch in layout.sketches:
        known = type(sketch) in (Density, Guard, Incidence, Cropped, Amounts)
        _require(known, "it has cells that the proof does not cover")
        _require(sketch.size >= 0 and sketch.stride > 0, "its sketches overlap")
        _require(sketch.intrusions >= 0, "it takes back an intrusion")
        if isinstance(sketch, Amounts):
            _require(sketch.bins > 0 and not sketch.crop % sketch.bins, "its bins are uneven")
        weights = sketch.start_weights
        drawable = len(weights) > 1 and min(weights) > 0 and sum(weights) < 2**64
        _require(drawable, "its weights cannot be drawn")
    inside = 0 <= layout.first_slot <= layout.bounds[-1] <= layout.slots < 2**63
    _require(inside and layout.slots > 0, "its sketches lie outside its slots")
    _require(0 <= layout.salt < 2**64, "its salt is not a 64-bit word")


def _verify_arcs(plan: Plan, layouts: list[Layout]) -> None:
    """No two groups share a point on the same lap, so the plan's arcs count every table."""
    _require(plan.terms is not None, "it draws on no budget")
    arcs = [arc for layout in layouts for arc in layout.arcs]
    _require(bool(arcs), "its arcs do not go with its noise")
    _require(all(0 <= a < b <= MOST_LAPS * POINTS for a, b in arcs), "an arc is off the circle")
    _require(length(arcs) == length(plan.arcs), "its groups overlap")
    nanos = abs(plan.state_nanos) + abs(plan.budget.released_nanos)
    _require(nanos * (plan.arcs[-1][1] // POINTS + 1) < 2 * _MOST_NANOS, "its cost is too vast")
    _require(has_room(plan, ()), "its own tables hold more state than the budget's")


def _verify_apart(layouts: list[Layout]) -> None:
    """All groups give a user the same slot, and no slot is in two groups."""
    placements = {(layout.salt, layout.slots, layout.dense) for layout in layouts}
    _require(len(placements) == 1, "its groups place users in different ways")
    ranges = sorted((layout.first_slot, layout.bounds[-1]) for layout in layouts)
    apart = all(end <= first for (_, end), (first, _) in itertools.pairwise(ranges))
    _require(apart, "its groups overlap")


def _verify_counters(plan: Plan, layouts: list[Layout]) -> None:
    """All groups have the same counters, so that they agree on each event's share of the noise."""
    counters = layouts[0].sketches[0]
    alike = all(layout.sketches == (counters,) for layout in layouts)
    _require(alike and type(counters) is Counters, "its groups count events in different ways")
    assert isinstance(counters, Counters)
    _require(counters.size >= counters.steps == plan.budget.interims + 1, "it has extra steps")
    _require(counters.nanos > 0 and counters.memberships > 0, "its counters start without noise")
    _require(plan.next_ms == plan.end_ms, "an event would be in several of its windows")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise UnsoundPlanError(f"a plan was refused, because {fault}")
