"""The core holds a plan to the config's promise, and growth's tables to one epsilon."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from panstream.config.budget import BudgetConfig, promise_of
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core import promise
from panstream.core.budget.spending import Spending
from panstream.core.epsilon import NANOS, to_nanos
from panstream.core.ledger import Ledger
from panstream.core.names import Role, query_of, role_of, table_name
from panstream.core.verification import UnsoundPlanError
from panstream.planning.planner import make_plan
from panstream.questions.catalogue import tables_of
from panstream.windows.engine import Engine
from tests.support.core import DAY, HOUR, MARCH, batch, query, seeded

PLAIN = query(window="1d", statistics=["distinct_users"], expected_users=100)
GROWING = query(window="1d", statistics=["distinct_users", "growth"], expected_users=100)
FIRST_DAY = Span(MARCH, MARCH + DAY)


def plan_of(config, span=FIRST_DAY):
    return make_plan(config, span, seeded(0))


@pytest.mark.parametrize("role", Role)
def test_a_tables_name_gives_back_its_query_and_its_role(role):
    name = table_name("q lost", role)

    assert (query_of(name), role_of(name)) == ("q lost", role)


@given(st.floats(0.001, 100))
def test_the_three_shares_never_add_up_to_more_than_the_epsilon(epsilon):
    tables = tables_of([GROWING.model_copy(update={"epsilon": epsilon})])
    growth, main = (to_nanos(promise_of(table).table_epsilon) for table in tables)

    assert to_nanos(epsilon) - 3 <= main + 2 * growth <= to_nanos(epsilon)


@pytest.mark.parametrize("table", tables_of([GROWING]), ids=["growth", "main"])
def test_a_table_that_takes_more_than_its_share_is_refused(table):
    greedy = replace(plan_of(PLAIN.model_copy(update={"epsilon": 0.41})), query=table.name)

    with pytest.raises(UnsoundPlanError, match="more than its epsilon"):
        promise_of(table).bind(greedy, Spending())


def test_a_main_table_cannot_take_back_the_share_of_a_growth_table_that_exists():
    ledger = Ledger()
    ledger.reserve(plan_of(tables_of([GROWING])[0], Span(MARCH - DAY, MARCH + DAY)))

    with pytest.raises(UnsoundPlanError, match="growth has a part"):
        promise_of(PLAIN).bind(plan_of(PLAIN), ledger.spending)


def test_a_plan_of_another_query_unit_or_budget_is_refused():
    events = QueryConfig(name="q", window="1d", unit="event", epsilon=1)
    budget = BudgetConfig.model_validate({"epsilon": 400, "period": "1y"})
    cases = [
        (promise_of(PLAIN), replace(plan_of(PLAIN), query="other"), "not its query's"),
        (promise_of(PLAIN), plan_of(events), "not its query's"),
        (promise_of(PLAIN, budget), plan_of(PLAIN), "not the config's"),
        (promise_of(PLAIN)._replace(epsilon=None), plan_of(PLAIN), "not the config's"),
    ]
    for promised, plan, reason in cases:
        with pytest.raises(UnsoundPlanError, match=reason):
            promised.bind(plan, Spending())


def live(*configs, hours=36):
    """Each config runs for so many hours. Returns the measurements of all the tables."""
    ledger, windows, found, now_ms = Ledger(), [], [], MARCH
    for config in configs:
        engine = Engine([config], ledger, windows=windows, entropy=seeded(0))
        for _ in range(hours // 6):
            engine.add(batch(range(50), now_ms), now_ms)
            now_ms += 6 * HOUR
            found += engine.release_due(now_ms)
        windows = engine.windows
    return [*found, *engine.close_all(now_ms)]


def worst_epsilon(measurements):
    """What an event costs in the tables that span its time, at the dearest time."""
    costs = [
        (item.plan.start_ms, item.plan.end_ms, item.plan.state_nanos + item.spent_nanos)
        for item in measurements
    ]
    return max(sum(n for first, end, n in costs if first <= at < end) for at, _, _ in costs) / NANOS


EDITS = {
    "added": (PLAIN, GROWING, GROWING, GROWING),
    "dropped": (GROWING, PLAIN, PLAIN),
    "longer windows": (GROWING, query(window="1w", statistics=GROWING.statistics)),
    "shorter windows": (
        query(window="2d", statistics=GROWING.statistics),
        *[GROWING] * 4,
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_no_event_costs_more_than_the_epsilon_across_an_edit_of_growth(edit):
    measurements = live(*EDITS[edit])

    assert 0.99 < worst_epsilon(measurements) <= 1
    mains = [item.plan for item in measurements if item.plan.role is Role.MAIN]
    assert [plan.start_ms for plan in mains[1:]] == [plan.next_ms for plan in mains[:-1]]


def test_new_groups_that_each_cost_an_epsilon_get_no_growth_beside_an_open_whole_epsilon():
    groups = {"named": {name: {} for name in "abc"}, "unit": "user_in_group"}
    grouped = query(window="1d", statistics=GROWING.statistics, group_by=groups)

    measurements = live(PLAIN, grouped, grouped, grouped)

    own = [item for item in measurements if item.plan.groups[0].labels.get("group", "a") == "a"]
    assert worst_epsilon(own) <= 1
    assert sum(item.plan.role is Role.GROWTH for item in own) >= 3


def test_a_passing_larger_epsilon_lends_no_room_to_later_growth_tables():
    weekly = query(window="1w", statistics=["distinct_users"])

    measurements = live(weekly, GROWING.model_copy(update={"epsilon": 2.5}), *[GROWING] * 4)

    assert worst_epsilon([item for item in measurements if item.plan.epsilon != 0.75]) <= 1


def test_each_kind_of_table_gets_its_share_back_after_the_edit():
    added, dropped = (live(*EDITS[edit])[-2:] for edit in ("added", "dropped"))

    assert sorted(item.plan.epsilon for item in added) in ([0.3, 0.3], [0.3, 0.4])
    assert dropped[-1].plan.epsilon == 1


def test_the_operator_is_told_why_growth_has_to_wait():
    before = Engine([PLAIN])
    before.add(batch([1], MARCH), MARCH)
    after = Engine([GROWING], before.ledger, windows=before.windows)

    after.add(batch([1], MARCH + HOUR), MARCH + HOUR)

    told = {(notice.text.partition(": ")[0], notice.skipped) for notice in after.opener.notices}
    days = ("2026-02-28", "2026-03-01")
    assert told == {(f"query 'q' counts no growth from {day}T00:00:00Z", False) for day in days}


def test_a_lower_epsilon_costs_growth_no_table():
    lower = GROWING.model_copy(update={"epsilon": 0.5})

    def starts(*configs):
        return [item.plan.start_ms for item in live(*configs) if item.plan.role is Role.GROWTH]

    assert starts(GROWING, lower, lower) == starts(GROWING, GROWING, GROWING)


@pytest.mark.parametrize("edit", ["added", "dropped", "shorter windows"])
def test_a_core_that_does_not_ask_the_ledger_is_caught(monkeypatch, edit):
    monkeypatch.setattr(promise, "_charged", lambda *_: [])

    assert worst_epsilon(live(*EDITS[edit])) > 1.25
