"""The core refuses every plan that would break the guarantee, fresh or restored."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from panstream.config.budget import BudgetConfig
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.budget.circle import MOST_LAPS, POINTS, WHOLE
from panstream.core.cells.amounts import Amounts, Tallies
from panstream.core.cells.counters import Counters
from panstream.core.cells.density import Density
from panstream.core.cells.incidence import Incidence
from panstream.core.ledger import Ledger, OverspendError, RefusedError
from panstream.core.plan import Allowance
from panstream.core.verification import UnsoundPlanError
from panstream.core.window import ArcsHeldError, EventWindow, UserWindow
from panstream.planning.budget import allocator
from panstream.planning.planner import make_plan
from panstream.windows import engine
from panstream.windows.window import window_class
from tests.support.core import query, seeded

HOUR = Span(0, 3_600_000)
GROUPS = {"fields": {"plan": ["free", "paid", "trial"]}}
SMALL = {"window": "1h", "expected_users": 300, "publish_every": "20m"}
USERS = make_plan(query(**SMALL, group_by=GROUPS), HOUR, seeded(0))
EVENTS = make_plan(
    QueryConfig(
        name="q", epsilon=1, window="1h", unit="event", publish_every="20m", group_by=GROUPS
    ),
    HOUR,
    seeded(0),
)

BUDGET = BudgetConfig.model_validate({"epsilon": 4, "period": "1d"})
DRAWS = QueryConfig(name="q", **SMALL, grace="0s", group_by=GROUPS)
DRAWING = engine.Engine([DRAWS], entropy=seeded(0), budget=BUDGET).opener.plan(DRAWS, HOUR, {})


def start(plan, *arguments):
    return window_class(plan).start(plan, *arguments)


def resume(plan, *arguments):
    return window_class(plan).resume(plan, *arguments)


class Leaky(Density, frozen=True, tag="leaky"):
    state_nanos = 0


def with_layout(plan, index, **changes):
    groups = list(plan.groups)
    groups[index] = replace(groups[index], layout=replace(groups[index].layout, **changes))
    return replace(plan, groups=tuple(groups))


def with_sketch(plan, index, change, kind=Density):
    sketches = plan.groups[index].layout.sketches
    changed = tuple(change(item) if type(item) is kind else item for item in sketches)
    return with_layout(plan, index, sketches=changed)


def with_allowance(plan, **changes):
    return replace(plan, allowance=replace(plan.allowance, **changes))


def with_terms(plan, **changes):
    return replace(plan, terms=replace(DRAWING.terms, **changes))


def on_arcs(plan, arcs):
    return plan.narrowed(with_layout(plan, 0, arcs=arcs).groups[0])


def overlapping(plan, index, n):
    end = plan.groups[index - 1].layout.bounds[-1]
    return with_layout(plan, index, first_slot=end - n)


def lighter(sketch, n):
    return replace(sketch, light=sketch.light // (n + 1))


def skewed(sketch, n):
    return replace(sketch, weights=(min(sketch.weights) // (n + 1), *sketch.weights[1:]))


def counters(plan, index, **changes):
    return with_sketch(plan, index, lambda item: replace(item, **changes), Counters)


def all_counters(plan, **changes):
    for index in range(len(plan.groups)):
        plan = counters(plan, index, **changes)
    return plan


# Each takes a group's index, from 1, and a positive number.
HOSTILE = {
    "overlapping groups": lambda i, n: overlapping(USERS, i, n),
    "another salt": lambda i, n: with_layout(USERS, i, salt=USERS.groups[i].layout.salt ^ n),
    "other slots": lambda i, n: with_layout(USERS, i, slots=USERS.groups[i].layout.slots + n),
    "one dense group": lambda i, n: with_layout(USERS, i, dense=True),
    "a group twice": lambda i, n: replace(USERS, groups=(*USERS.groups, USERS.groups[i])),
    "a longer sketch": lambda i, n: with_sketch(USERS, i, lambda s: replace(s, size=s.size << 9)),
    "backward cells": lambda i, n: with_sketch(USERS, i, lambda s: replace(s, stride=-n)),
    "lighter lies": lambda i, n: with_sketch(USERS, i, lambda s: lighter(s, n)),
    "no lies": lambda i, n: with_sketch(USERS, i, lambda s: replace(s, light=0)),
    "vast weights": lambda i, n: with_sketch(
        USERS, i, lambda s: replace(s, light=s.light << 12, heavy=s.heavy << 12)
    ),
    "a skewed start": lambda i, n: with_sketch(USERS, i, lambda s: skewed(s, n), Incidence),
    "unknown cells": lambda i, n: with_sketch(USERS, i, lambda s: Leaky(1, n, size=s.size)),
    "a counter that can overflow": lambda i, n: with_sketch(
        USERS, i, lambda s: Amounts(s.light, s.heavy, 3, 1, size=s.size, stride=s.stride)
    ),
    "tallies with no cap": lambda i, n: with_sketch(
        USERS, i, lambda s: Tallies(s.light, s.heavy, 4, 1, 0, size=s.size, stride=s.stride)
    ),
    "an empty arc without rho": lambda i, n: with_layout(USERS, i, arcs=((n, n),)),
    "counters among users": lambda i, n: with_layout(
        USERS, i, sketches=EVENTS.groups[0].layout.sketches
    ),
    "extra readings": lambda i, n: with_allowance(USERS, interims=USERS.allowance.interims + n),
    "a dearer reading": lambda i, n: with_allowance(
        USERS, final_nanos=USERS.allowance.final_nanos + 9 * n
    ),
    "a refund": lambda i, n: with_allowance(USERS, interim_nanos=-n),
    "free readings": lambda i, n: with_allowance(USERS, interim_nanos=0),
    "an unpaid state": lambda i, n: with_allowance(
        USERS, state_nanos=USERS.allowance.state_nanos - 1 - n
    ),
    "a smaller epsilon": lambda i, n: replace(USERS, epsilon=USERS.epsilon * 0.999 / n),
    "no stretch": lambda i, n: replace(USERS, next_ms=USERS.start_ms + 1 - n),
    "quieter counters": lambda i, n: all_counters(EVENTS, nanos=EVENTS.allowance.state_nanos + n),
    "one group that shares less": lambda i, n: counters(EVENTS, i, memberships=1 + n),
    "extra steps": lambda i, n: with_allowance(EVENTS, interims=EVENTS.allowance.interims + n),
    "rolling events": lambda i, n: replace(EVENTS, end_ms=EVENTS.end_ms + n),
    "events under a budget": lambda i, n: with_terms(EVENTS),
    "events priced in rho": lambda i, n: on_arcs(
        with_allowance(EVENTS, in_rho=True, final_nanos=n * 10**10), WHOLE
    ),
    "rho without terms": lambda i, n: replace(DRAWING, terms=None),
    "a group without arcs": lambda i, n: with_layout(DRAWING, i, arcs=()),
    "no arcs at all": lambda i, n: on_arcs(DRAWING, ()),
    "arcs without rho": lambda i, n: with_layout(USERS, i, arcs=WHOLE),
    "shared arcs": lambda i, n: with_layout(DRAWING, i, arcs=((n, n + 1),)),
    "an arc twice": lambda i, n: on_arcs(DRAWING, ((0, n), (0, n))),
    "a backward arc": lambda i, n: on_arcs(DRAWING, ((n, 0),)),
    "an arc before the circle": lambda i, n: on_arcs(DRAWING, ((-n, n),)),
    "an arc past the laps": lambda i, n: on_arcs(DRAWING, ((0, MOST_LAPS * POINTS + n),)),
    "one lap too many": lambda i, n: on_arcs(DRAWING, ((0, DRAWING.terms.laps * POINTS + n),)),
    "lighter lies on an arc": lambda i, n: with_sketch(DRAWING, i, lambda s: lighter(s, n)),
    "more state than the terms": lambda i, n: with_terms(
        DRAWING, state_nanos=DRAWING.state_nanos - n
    ),
    "an unpaid exposure": lambda i, n: with_terms(
        DRAWING, exposure_nanos=DRAWING.exposure_nanos - n
    ),
    "a refund of exposure": lambda i, n: with_terms(USERS, exposure_nanos=-n),
    "a refund of state": lambda i, n: with_terms(USERS, state_nanos=-n),
    "an order below 1": lambda i, n: with_terms(DRAWING, order=1 / n),
    "a price that wraps around": lambda i, n: with_allowance(DRAWING, final_nanos=2**62 + n),
    "the name of unknown spending": lambda i, n: replace(DRAWING, query=""),
    "the name of merged runs": lambda i, n: replace(DRAWING, query="q\0"),
}


@pytest.mark.parametrize("plan", [USERS, EVENTS, DRAWING])
def test_the_planners_own_plans_pass(plan):
    arrays = start(plan, seeded(0), Ledger(), ()).arrays

    assert len(resume(plan, arrays, 0, seeded(0)).arrays) == len(arrays) >= 3


@pytest.mark.parametrize("fault", HOSTILE)
@given(index=st.integers(1, 2), number=st.integers(1, 10**6))
def test_a_hostile_plan_is_refused(fault, index, number):
    plan = HOSTILE[fault](index, number)

    with pytest.raises(UnsoundPlanError):
        start(plan, seeded(0), Ledger(), ())
    with pytest.raises(UnsoundPlanError):
        resume(plan, [], 0, seeded(0))


@pytest.mark.parametrize(("kind", "plan"), [(UserWindow, EVENTS), (EventWindow, USERS)])
def test_a_window_refuses_the_cells_of_another_unit(kind, plan):
    with pytest.raises(UnsoundPlanError, match="another unit"):
        kind.start(plan, seeded(0), Ledger(), ())


def test_no_cell_is_drawn_for_a_window_that_has_no_room():
    ledger = Ledger()
    dear = with_allowance(DRAWING, final_nanos=DRAWING.terms.rho_nanos)

    with pytest.raises(ArcsHeldError):
        start(DRAWING, None, ledger, [DRAWING])
    with pytest.raises(RefusedError):
        start(dear, None, ledger, ())
    with pytest.raises(OverspendError, match="move the ids"):
        start(with_terms(DRAWING, salt=1), None, ledger, ())
    assert not ledger.spending.charges


def test_tables_that_are_read_while_open_share_the_terms_exposure():
    limit = replace(DRAWING.terms.limit, epsilon_nanos=10**11)
    roomy = with_terms(DRAWING, state_nanos=2 * DRAWING.terms.state_nanos, limit=limit)
    closed = replace(DRAWING, allowance=Allowance(DRAWING.state_nanos, 1, in_rho=True))

    start(roomy, seeded(0), Ledger(), [closed])
    with pytest.raises(ArcsHeldError):
        start(roomy, seeded(0), Ledger(), [DRAWING])


def test_a_window_that_opens_again_and_again_pays_for_every_reading():
    """The first plan opens a large account on one arc, and later ones read another arc on it."""
    ledger, first, second = Ledger(), ((0, 100),), ((100, 200),)
    lives = [(first, 9000, 1), (second, 1, 500), (second, 1001 - 2, 1)]

    for number, (arcs, final_nanos, interim_nanos) in enumerate(lives, 1):
        allowance = Allowance(DRAWING.state_nanos, final_nanos, interim_nanos, 2, in_rho=True)
        window = start(on_arcs(replace(DRAWING, allowance=allowance), arcs), seeded(0), ledger, ())
        window.measure(ledger, number, number, (), final=number == 3)

    assert sum(item.nanos for item in ledger.spending.charges if item.arcs == second) >= 500 + 999


@pytest.mark.parametrize("spoil", [lambda a: a[1:], lambda a: a + 2, lambda a: a.astype("<u4")])
def test_cells_that_are_not_the_plans_are_refused(spoil):
    first, *rest = start(USERS, seeded(0), Ledger(), ()).arrays

    with pytest.raises(UnsoundPlanError, match="not its own"):
        resume(USERS, [spoil(first), *rest], 0, seeded(0))


def test_a_planner_cannot_grant_itself_more_than_the_config_does(monkeypatch):
    def generous(config, *arguments):
        return make_plan(config.model_copy(update={"epsilon": 9.0}), *arguments)

    monkeypatch.setattr(allocator, "make_plan", generous)
    config = query(**SMALL)

    with pytest.raises(UnsoundPlanError, match="more than its epsilon"):
        engine.Engine([config]).open(config, HOUR)


@pytest.mark.parametrize("plan", [USERS, EVENTS])
@given(numbers=st.lists(st.tuples(st.integers(-1, 5), st.booleans()), max_size=12))
def test_no_order_of_calls_gets_more_readings_than_the_plan_has(plan, numbers):
    window, ledger, made = start(plan, seeded(0), Ledger(), ()), Ledger(), []
    for number, final in numbers:
        try:
            window.measure(ledger, number, number * 1_200_000, (), final=final)
            made.append((number, final))
        except OverspendError:
            continue

    assert sum(not final for _, final in made) <= plan.allowance.interims
    assert not any(final for _, final in made[:-1])
    assert [number for number, _ in made] == sorted({number for number, _ in made})


def test_an_event_counts_in_no_closed_step_and_in_no_extra_group():
    window = start(EVENTS, seeded(0), Ledger(), ())
    window.skip_to(1)
    before = [cells.copy() for cells in window.arrays]

    window.add_events(np.array([0, 1, 3]), [np.ones(3, bool)] * len(before))

    added = [(cells - old).tolist() for cells, old in zip(window.arrays, before, strict=True)]
    assert added == [[0, 1, 0]] + [[0, 0, 0]] * (len(before) - 1)
    with pytest.raises(OverspendError):
        window.skip_to(2)
