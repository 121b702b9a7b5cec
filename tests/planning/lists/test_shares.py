"""A list cannot starve other queries, and its tail cannot starve its head."""

import numpy as np
import pytest

from benchmarks.keeper.configs import MONDAY, SMALL, config_of, counting
from panstream.core.ledger import Ledger
from panstream.planning.budget.outlook import Outlook
from panstream.planning.lists import entries
from panstream.planning.lists.entries import is_list, judged_sizes
from panstream.planning.lists.restraint import Restraint
from tests.planning.lists.living import MONTHLY, WEEKLY, Planner, declared, top
from tests.planning.lists.test_surveys import both, worth
from tests.support.core import MARCH

DAILY = counting("daily", "1d", 30_000)
VIEWS = counting("daily", "1d", 30_000, "event_total", event_cap=20)
STEPS = [{"name": name, "where": {"event": name}} for name in "abcdefg"]


def zipf(count, first=24_000):
    return [first // rank for rank in range(1, count + 1)]


def errors(queries, *, keeper):
    outlook = Outlook(config_of(queries, 8, keeper=keeper), 1, MARCH)
    return outlook.typical_errors(outlook.drawing)


def checked(query):
    return config_of([query], 8, keeper=True).queries[0]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (top("q", count=1), True),
        (declared("q", zipf(6)), True),
        (
            counting("q", "1w", 100, group_by={"named": {s["name"]: s["where"] for s in STEPS}}),
            True,
        ),
        (declared("q", zipf(5), total=True), False),
        (declared("q", zipf(8), baseline={"f": "v0"}), False),
        (counting("q", "1w", 100, group_by={"funnel": STEPS}), False),
        (counting("q", "1w", 100, group_by={"cohort": {"field": "f", "ages": [*range(9)]}}), False),
    ],
)
def test_what_is_a_list(query, expected):
    assert is_list(checked(query)) is expected


def test_an_entry_counts_as_large_as_the_fifth_or_a_tenth_of_the_first():
    query = checked(declared("q", [1] * 7, total=True))

    assert judged_sizes(query, [5, 900, 60, 800, 700, 600, 500, 9999])[:3] == [500, 900, 500]
    assert judged_sizes(query, [4000, 90, 80, 30, 20, 10, 5, 9999])[1:] == [*[400] * 6, 9999]


def test_a_hungry_list_gets_half_an_even_share_and_the_pool():
    queries = config_of([DAILY, WEEKLY, top("modest"), top("hungry")], 8, keeper=False).queries
    wanted = np.array([[3.0, 1, 1, 1e6], [3, 1, 1, 1]])

    shares = wanted * Restraint(queries).factors(wanted)

    assert shares[0] / shares[0].sum() == pytest.approx([0.375, 0.125, 0.125, 0.375], abs=1e-4)
    assert shares[1].tolist() == [3, 1, 1, 1]


@both
@pytest.mark.parametrize("sizes", [[100] * 20, zipf(300)])
def test_a_declared_list_does_not_double_the_headlines_errors(keeper, sizes):
    alone = errors([DAILY, WEEKLY, MONTHLY], keeper=keeper)

    beside = errors([DAILY, WEEKLY, MONTHLY, declared("list", sizes)], keeper=keeper)

    assert beside["daily"]["distinct_users"] < 2 * alone["daily"]["distinct_users"]


@both
def test_nor_does_a_list_whose_releases_show_it_nearly_empty(keeper):
    planner = Planner([DAILY, WEEKLY, top("pages", count=20)], Ledger(), keeper=keeper)
    usual = worth(planner.plan(planner.queries["daily"]))

    planner.inputs = planner.inputs._replace(sized={"pages": [1] * 20})

    assert worth(planner.plan(planner.queries["daily"], 1)) > 0.4 * usual


def test_a_long_tail_costs_the_head_no_more_than_its_length():
    """Ten times as many entries share the rho, so the noise is about the root of that larger."""
    short, long = (errors([declared("q", zipf(n))], keeper=True)["q"] for n in (30, 300))

    assert long["distinct_users"] / short["distinct_users"] == pytest.approx(10**0.5, rel=0.1)


@pytest.mark.parametrize(("keeper", "visitors"), [(True, 0.004), (False, 0.025)])
def test_a_sites_headlines_are_good_beside_four_lists(keeper, visitors):
    lists = [top(name, count=20) for name in "abc"] + [top("d", count=10)]

    found = errors([VIEWS, WEEKLY, MONTHLY, *lists], keeper=keeper)

    assert found["daily"]["distinct_users"] < visitors
    assert not keeper or found["daily"]["event_total"] < 0.015


@both
@pytest.mark.parametrize("queries", [MONDAY, SMALL])
def test_lists_of_even_groups_are_not_held_back(monkeypatch, keeper, queries):
    held = errors(queries, keeper=keeper)

    monkeypatch.setattr(entries, "_LARGER", 1000)

    assert held == errors(queries, keeper=keeper)


@both
def test_a_ledger_from_before_lists_were_held_back_goes_on(monkeypatch, keeper):
    queries, ledger = [WEEKLY | {"window": "2w"}, declared("list", zipf(8, 2000), "2w")], Ledger()
    with monkeypatch.context() as patch:
        patch.setattr(entries, "_LARGER", 1000)
        before, _ = Planner(queries, ledger, keeper=keeper).live(0, 380)

    after, _ = Planner(queries, ledger, keeper=keeper).live(380, 560)

    assert min(map(worth, after["weekly"])) > 2 * worth(before["weekly"][-1])
