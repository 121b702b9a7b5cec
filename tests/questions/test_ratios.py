"""Ratios of any two figures: their values, their groups, and what checkpoints keep for them."""

import math

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from msgspec.structs import replace

import panstream
from benchmarks.accuracy.sweep.cases import Case
from benchmarks.accuracy.sweep.judging import judge
from panstream import api
from panstream.config.ratios import Side
from panstream.errors import ConfigError
from panstream.questions.figures import Form
from panstream.questions.ratios import RatioQuestion, in_words
from panstream.questions.shared.counts import Count, Counts, Measured
from panstream.questions.shared.quotients import Division, Term
from tests.questions.totals import config, events, every_pricing, fits, released

USERS = {"statistics": ["distinct_users"]}
VIEWS = {"statistics": ["distinct_users", "event_total"], "event_cap": 6}
SHOP = VIEWS | {"statistics": ["event_total", "amount"], "amount": {"field": "paid", "cap": 500}}
WEEK = {"name": "week", "window": "1w"}
PAGES = VIEWS | {"name": "pages", "group_by": {"top": {"field": "page", "count": 2}}}


def ratios(**sides):
    return [{"name": name, "of": of, "to": to} for name, (of, to) in sides.items()]


def named(releases, name):
    return [item for item in releases if item.query == name]


@every_pricing
def test_the_average_order_says_what_it_divides(pricing):
    asked = ratios(order=("q.amount.total", "q.event_total.total"))
    keys = config(pricing, SHOP, users=20_000, ratios=asked)

    shop, order = released(keys, events(np.resize([1, 2, 3], 20_000), paid=43.2))

    assert fits(order.ratio, 43.2, 0.15)
    quotient = shop.amount.total.value / shop.event_total.total.value
    assert order.ratio.value == pytest.approx(quotient, abs=1e-4)
    assert RatioQuestion.figures[0].form_in(order) is Form.QUANTITY
    assert in_words(order) == (
        "amount total of q (up to 500 a user) over events of q (up to 6 a user)"
    )


def test_totals_of_shorter_windows_add_up_and_other_figures_are_averaged():
    asked = ratios(
        revenue=("q.amount.total", "week"),
        upside=("week", "q.event_total.total"),
        users=("q.distinct_users", "week"),
        mean=("q.amount.mean", "week.event_total.mean"),
    )
    keys = config("keeper", SHOP | {"statistics": [*SHOP["statistics"], "distinct_users"]})
    keys["queries"] += config("keeper", VIEWS | WEEK)["queries"]
    days = [events([2] * 100, day, first=100 * day, paid=10) for day in range(7)]

    found = {item.query: item for item in released(keys | {"ratios": asked}, *days)}

    for name, truth in {"revenue": 20, "upside": 0.5, "users": 1 / 7, "mean": 10}.items():
        assert fits(found[name].ratio, truth, 0.1), name
        assert found[name].divides.share == (name == "users")


def test_the_totals_of_overlapping_windows_count_no_day_twice():
    rolling = VIEWS | {"window": "2d", "slide": "1d"}
    keys = config("keeper", rolling, USERS | WEEK, ratios=ratios(r=("q.event_total.total", "week")))

    (ratio,) = named(released(keys, *(events([1] * 500, day) for day in range(7))), "r")

    assert fits(ratio.ratio, 7, 0.03)


def test_a_figure_that_rests_on_an_earlier_window_can_be_divided():
    growth = {"statistics": ["distinct_users", "growth"]}
    keys = config("keeper", growth, ratios=ratios(new=("q.growth.gained", "q")))

    (ratio,) = named(released(keys, events([1] * 800), events([1] * 800, 1, first=200)), "new")

    assert fits(ratio.ratio, 0.25, 0.1)
    assert ratio.divides.share


def test_a_count_of_events_can_be_divided():
    counted = {"name": "sent", "unit": "event", "window": "1d", "epsilon": 5, "where": {"k": "x"}}
    keys = config("own", USERS, users=5000, ratios=ratios(r=("sent.events.total", "q")))
    keys["queries"].append(counted)

    (ratio,) = named(released(keys, events([3] * 5000, k="x")), "r")

    assert fits(ratio.ratio, 3, 0.05)


def test_a_ratio_has_the_flags_of_its_own_figures_alone():
    asked = ratios(
        total=("q.amount.total", "q.event_total.total"),
        mean=("q.event_total.mean", "q.amount.mean"),
        orders=("q.event_total.total", "q.event_total.mean"),
    )

    releases = released(config("keeper", SHOP, ratios=asked), events([2] * 500, paid=4000))

    flags = {item.query: item.flags for item in releases}
    assert flags == {"q": ["capped"], "total": ["capped"], "mean": ["capped"], "orders": []}


def test_nothing_bounds_a_ratio_whose_bottom_may_be_zero():
    keys = config("keeper", SHOP, ratios=ratios(r=("q.event_total.total", "q.amount.total")))

    _, ratio = released(keys, events([2] * 500, paid=0))

    assert (ratio.ratio.high, ratio.flags) == (math.inf, ["no_amounts"])


@pytest.mark.parametrize(
    ("text", "side"),
    [
        ("shop", ("shop", "distinct_users")),
        ("shop.eu", ("shop.eu", "distinct_users")),
        ("shop.eu.amount.total", ("shop.eu", "amount.total")),
        ("shop.amount.total", ("shop", "amount.total")),
        ("shop.amount.cropped_mean", ("shop.amount", "cropped_mean")),
        ("shop.growth.lost", ("shop.growth.lost", "distinct_users")),
    ],
)
def test_names_may_hold_dots(text, side):
    assert Side.named(text, {"shop", "shop.eu", "shop.amount", "shop.growth.lost"}) == side


@pytest.mark.parametrize(
    ("of", "problem"),
    [
        ("p.amount.total", "no query is called 'p.amount.total'"),
        ("q.amount.total", "does not release amount.total; a ratio can take its distinct_users, "),
        ("q.event_total", "event_total.total, event_total.mean"),
        ("q.incidence", "not one value"),
        ("q.change.difference", "can be negative"),
    ],
)
def test_a_figure_that_cannot_be_divided_is_refused(of, problem):
    with pytest.raises(ConfigError, match=rf"ratios\[0\].of: .*{problem}"):
        panstream.run_config(config("own", VIEWS, ratios=ratios(r=(of, "q"))), events([1]))


def visits(day, **users_by_page):
    """A page's users have as many views as its name has letters."""
    return pa.concat_tables(
        events([len(page)] * users, day, first=1000 * place, page=page)
        for place, (page, users) in enumerate(users_by_page.items())
    )


def test_each_entry_of_a_list_has_its_ratios():
    asked = ratios(
        views=("pages.event_total.total", "pages"),
        reach=("pages", "q"),
        both=("pages", "first"),
    )
    first = USERS | {"name": "first", "group_by": {"top": {"field": "page", "count": 1}}}
    first["group_by"]["total"] = True
    keys = config("keeper", USERS, PAGES, first, ratios=asked)

    releases = released(keys, visits(0, a=600, bbb=300, cc=100))

    truths = {"views": {"a": 1, "bbb": 3}, "reach": {"a": 0.6, "bbb": 0.3}, "both": {"a": 1}}
    for name, by_page in truths.items():
        found = {item.group["page"]: item for item in named(releases, name)}
        assert found.keys() == by_page.keys()
        assert all(fits(found[page].ratio, truth, 0.05) for page, truth in by_page.items())
        assert {item.top for item in found.values()} == {2}


def test_entries_that_left_are_forgotten_and_return_without_a_change(monkeypatch):
    past = Counts()
    monkeypatch.setattr(api, "Counts", lambda: past)
    keys = config("keeper", PAGES, ratios=ratios(views=("pages.event_total.total", "pages")))
    seconds = ["b", "c", "b", *(f"p{day}" for day in range(9))]
    days = [visits(day, a=900, **{page: 200 + 40 * day}) for day, page in enumerate(seconds)]

    releases = released(keys, *days)

    back = [item for item in named(releases, "pages") if item.group == {"page": "b"}]
    assert [(item.window.start[:10], item.change) for item in back] == [
        ("2026-03-02", None),
        ("2026-03-04", None),
    ]
    assert len(named(releases, "views")) == 2 * len(days)
    assert [labels["page"] for labels in past.groups("pages")] == ["a", "p7", "p8"]
    assert len(past.rated["views"]) == 2
    assert msgspec.json.decode(msgspec.json.encode(past), type=Counts) == past


def test_a_count_from_an_earlier_checkpoint_has_no_other_figures():
    count = msgspec.json.decode(b"[0, 1, 1, 500.0, 9.0, [], [], 7, 11]", type=Count)

    assert (count.value, count.filters, count.figures) == (500, 11, {})


def day_of(day, figure, users=1000):
    return Term(Count(day, day + 1, day + 1, users, 0, (), (), None), figure)


def margin(parts, whole, *, same=False):
    division = Division(parts, whole, adds_up=True, same_query=same, same_table=same)
    estimate = division.estimate(upright=True, fixed_digits=False)
    return (estimate.high - estimate.low) / 2 / 1.96


def test_noise_averages_out_over_the_days_and_a_possible_bias_does_not():
    noisy = Measured(1000, 1000, 100, cap=20, is_sum=True)
    month = Count(0, 25, 25, 1000, 0, (), (), None)
    whole = Term(month, month.as_figure)

    of_noise = margin([day_of(day, noisy) for day in range(25)], whole)
    of_bias = margin([day_of(day, replace(noisy, doubt=10)) for day in range(25)], whole)

    assert (of_noise, of_bias) == pytest.approx((0.05, 0.25), rel=0.01)


def test_two_totals_that_split_a_tables_users_err_in_opposite_ways():
    total = Measured(1e4, 1e4, 1e4, unit=1, cap=1, is_sum=True)
    split = day_of(0, replace(total, with_users=-5e3))

    assert margin([split], split, same=True) == pytest.approx(3**0.5 / 100, rel=0.02)


def test_the_sweep_catches_a_ratio_that_leaves_out_the_noise_of_its_parts(monkeypatch):
    case = Case("orders", "keeper", 300, 15, 300)
    assert not any(tally.is_low for tally in judge(case, 0, 70).values())

    monkeypatch.setattr(Division, "_variance", 0.0)

    assert judge(case, 0, 70)["orders for each user"].is_low
