"""Masked windows use the budget up, and the ledger never has to refuse one."""

import heapq

import pytest

from benchmarks.keeper.configs import config_of, counting
from panstream.config.calendar import slide_at
from panstream.core.ledger import Ledger
from panstream.planning.budget.allocator import Allocator, afforded
from panstream.planning.budget.refusals import SkippedError
from panstream.planning.budget.spent import spent_of
from panstream.planning.inputs import Inputs
from tests.support.core import DAY, MARCH, seeded

QUERIES = [counting("weekly", "1w", 50_000), counting("monthly", "1mo", 100_000)]
YEAR = 365 * DAY


def live(ledger, first_ms, end_ms, *, keeper=True, sizes=lambda _: {}):
    """Charges every window that starts in this time. A skipped one has no plan."""
    config = config_of(QUERIES, 4, keeper=keeper)
    allocator, plans = Allocator(config.queries, config.budget, seeded(0)), []
    users = {query.name: query.users_by_group for query in config.queries}
    turns = [
        [(slide_at(query, first_ms, turn), query) for turn in range(200)]
        for query in config.queries
    ]
    for span, query in heapq.merge(*turns, key=lambda item: item[0].start_ms):
        if first_ms <= span.start_ms < end_ms:
            inputs = Inputs(ledger.spending, users, sizes(span.start_ms))
            try:
                plan = afforded(allocator.plan(query, span, inputs), ledger.spending)
                ledger.reserve(plan)
            except SkippedError:
                plan = None
            plans.append((span.start_ms, query.name, plan))
            assert spent_of(ledger, config.budget, ()).spent <= 4
    return plans


def prices(plans, name, from_ms=0):
    own = (plan for start_ms, query, plan in plans if query == name and start_ms >= from_ms)
    return [plan.allowance.released_nanos if plan else 0 for plan in own]


def test_with_steady_sizes_every_window_has_one_price_and_little_is_left():
    ledger = Ledger()
    plans = live(ledger, MARCH, MARCH + 2 * YEAR)

    assert [len({*prices(plans, name)}) for name in ("weekly", "monthly")] == [1, 1]
    spent = spent_of(ledger, config_of(QUERIES, 4, keeper=True).budget, ())
    assert (spent.state, spent.spent) == (0, pytest.approx(4, rel=0.03))


def test_shares_can_swing_without_a_skipped_window():
    def sizes(start_ms):
        swung = (start_ms - MARCH) // (100 * DAY) % 2
        return {"weekly": [500 if swung else 50_000], "monthly": [100_000 if swung else 500]}

    plans = live(Ledger(), MARCH, MARCH + 2 * YEAR, sizes=sizes)
    for name in ("weekly", "monthly"):
        assert min(prices(plans, name)) > max(prices(plans, name)) / 40


def test_a_query_that_is_nearly_empty_cannot_starve_another():
    usual = prices(live(Ledger(), MARCH, MARCH + 40 * DAY), "weekly")
    beside_empty = live(Ledger(), MARCH, MARCH + 40 * DAY, sizes=lambda _: {"monthly": [1]})
    assert prices(beside_empty, "weekly")[0] > usual[0] / 8


def test_after_a_keeper_is_added_its_windows_pay_for_the_noisy_ones_state_for_a_year():
    ledger, added_ms = Ledger(), MARCH + 200 * DAY
    live(ledger, MARCH, added_ms, keeper=False)
    plans = live(ledger, added_ms, added_ms + 2 * YEAR + 90 * DAY)
    usual = prices(live(Ledger(), MARCH, MARCH + 10 * DAY), "weekly")[0]

    weekly = prices(plans, "weekly")
    assert all(usual / 40 < price < usual / 6 for price in weekly[:50])
    assert min(prices(plans, "weekly", added_ms + YEAR + 45 * DAY)) > 0.85 * usual


def test_after_a_keeper_is_removed_noisy_windows_wait_for_room_and_then_resume():
    ledger, removed_ms = Ledger(), MARCH + YEAR
    live(ledger, MARCH, removed_ms)
    weekly = prices(live(ledger, removed_ms, removed_ms + 2 * YEAR, keeper=False), "weekly")

    assert not any(weekly[:20])
    assert all(weekly[60:])
