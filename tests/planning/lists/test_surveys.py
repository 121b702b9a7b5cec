"""Surveys have their part of the budget, and neither they nor windows are ever refused."""

import math

import pytest
from msgspec.structs import replace

from panstream.config.budget import promise_of
from panstream.core.budget.circle import length
from panstream.core.ledger import Ledger
from panstream.planning.budget.refusals import SkippedError
from panstream.planning.budget.spent import spent_of
from panstream.planning.lists.surveys import deviation_for, price_nanos
from tests.budget.test_accountant import opendps_epsilon
from tests.planning.lists.living import MONTHLY, WEEKLY, Planner, top
from tests.support.core import DAY, MARCH

both = pytest.mark.parametrize("keeper", [True, False])


def worth(plan):
    """What a window has of the budget."""
    return plan.allowance.released_nanos * length(plan.arcs)


@pytest.mark.parametrize("nanos", [1, 2, 771_604, 771_605, 10**9 - 1, 10**9, 10**12])
def test_a_price_buys_the_least_noise_that_it_can(nanos):
    sigma = deviation_for(nanos)

    assert price_nanos(sigma) <= nanos
    assert sigma == 1 or price_nanos(sigma - 1) > nanos


@pytest.mark.parametrize(("keeper", "shards"), [(True, 1), (False, 3)])
def test_two_years_use_the_budget_up_at_one_price(keeper, shards):
    queries = [MONTHLY, top("pages", "2w"), top("versions", "1mo", timezone="Europe/Berlin")]
    planner = Planner(queries, ledger := Ledger(), keeper=keeper, shards=shards)

    plans, sigmas = planner.live(0, 800)

    assert [len({*own}) for own in sigmas.values() if all(own)] == [1, 1]
    assert [len({*map(worth, own)}) for own in plans.values()] == [1, 1, 1]
    assert len(ledger.spending.terms) == 2
    assert sum(item.query == "pages\x1fsurvey" for item in ledger.spending.charges) == 1
    spent = spent_of(ledger, planner.config.budget, planner.queries)
    assert 7.6 < spent.spent <= 8
    assert 0.85 * 5e-7 < spent.surveys.delta <= 5e-7
    assert spent.released == pytest.approx(opendps_epsilon(spent.rho, 5e-7), rel=1e-4)
    by_name = {item.query: (item.windows, item.surveys) for item in spent.queries}
    assert by_name == {"monthly": (13, 0), "pages": (28, 28), "versions": (13, 13)}


@both
def test_a_list_waits_for_room_and_harms_no_window_as_it_comes_and_goes(keeper):
    ledger, short = Ledger(), WEEKLY | {"window": "2w"}
    queries = [short, top("pages", "2w")]
    Planner([short], ledger, keeper=keeper).live(0, 380)

    plans, sigmas = Planner(queries, ledger, keeper=keeper).live(380, 700)
    after, _ = Planner([short], ledger, keeper=keeper).live(700, 900)

    usual = worth(plans["weekly"][-1])
    assert min(map(worth, plans["weekly"] + after["weekly"])) > 0.85 * usual
    waited = sigmas["pages"].count(None)
    assert 1 <= waited <= 10
    assert all(sigmas["pages"][waited:])
    assert len({*sigmas["pages"][-8:]}) == 1


def test_a_survey_waits_though_the_ledger_has_room_that_windows_will_need():
    ledger, short = Ledger(), WEEKLY | {"window": "2w"}
    Planner([short], ledger, keeper=False).live(0, 310)

    plans, sigmas = Planner([short, top("pages", "2w")], ledger, keeper=False).live(310, 400)

    assert len({*map(worth, plans["weekly"])}) == 1
    assert sigmas["pages"][0] is None


def test_a_second_list_shares_the_half_of_delta_that_the_first_had_used():
    ledger, first = Ledger(), top("pages", "2w")
    Planner([first], ledger, keeper=True).live(0, 380)

    _, sigmas = Planner([first, top("sources", "2w")], ledger, keeper=True).live(380, 600)

    assert all(sigmas["pages"][1:] + sigmas["sources"][1:])


def test_surveys_go_on_after_a_keeper_is_added():
    ledger, queries = Ledger(), [MONTHLY, top("pages", "2w")]
    Planner(queries, ledger, keeper=False).live(0, 380)

    _, sigmas = Planner(queries, ledger, keeper=True).live(380, 560)

    assert all(sigmas["pages"][2:])


@both
def test_a_lost_past_counts_its_surveys_and_leaves_room_for_the_next(keeper):
    planner = Planner([WEEKLY, top("pages")], ledger := Ledger(), keeper=keeper)

    planner.allocator.assume_past(planner.inputs, MARCH, {})

    spent = spent_of(ledger, planner.config.budget, planner.queries)
    assert spent.surveys.delta > 0.9 * 5e-7
    assert 7.6 < spent.spent <= 8
    assert all(planner.live(1, 40)[1]["pages"])


def test_a_survey_is_no_finer_than_its_voters_make_useful():
    def sigma(users):
        planner = Planner([top("pages", users=users, count=20)], Ledger(), keeper=True, epsilon=500)
        return planner.survey(planner.queries["pages"]).deviation

    assert sigma(1000) < sigma(50_000) < sigma(100_000) == sigma(10**8) < 20


def test_a_budget_that_is_too_small_for_surveys_says_so():
    planner = Planner([top("pages", "1m")], Ledger(), keeper=True, epsilon=0.1)

    with pytest.raises(
        SkippedError, match=r"'pages' has no survey for its window from .*too small"
    ):
        planner.survey(planner.queries["pages"])


@both
def test_the_values_that_are_found_move_neither_the_terms_nor_the_price(keeper):
    listing = top("pages", count=8)
    listing["group_by"] |= {"other": True, "total": True}
    planner = Planner([WEEKLY, listing], ledger := Ledger(), keeper=keeper)
    query = planner.queries["pages"]

    full, few, none = (planner.plan(query.with_entries(v)) for v in ("abcdefgh", "ab", ""))

    assert [group.labels for group in few.groups] == [{"f": v} for v in ("a", "b", "other")] + [{}]
    assert replace(planner.survey(query).terms, survey_nanos=0) == full.terms
    for plan in (few, none):
        promise_of(query, planner.config.budget).bind(plan, ledger.spending)
        assert (plan.terms, plan.allowance, plan.arcs) == (full.terms, full.allowance, full.arcs)
    # The total keeps a table for all users, and is not taken for the entry at its place.
    assert few.groups[-1].layout.size_bytes >= full.groups[-1].layout.size_bytes


def test_a_survey_of_a_days_records_finds_the_tenth_page():
    """Its 330 voters are missed less than once in a hundred times."""
    lists = [top(name, count=20) for name in "abcd"]
    planner = Planner(
        [WEEKLY | {"name": "daily", "window": "1d"}, WEEKLY, MONTHLY, *lists], Ledger(), keeper=True
    )

    survey = planner.survey(planner.queries["a"])

    assert math.erfc((330 - survey.threshold) / survey.deviation / math.sqrt(2)) / 2 < 0.01
    assert survey.end_ms - survey.start_ms == 14 * DAY
