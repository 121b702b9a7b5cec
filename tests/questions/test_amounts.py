"""The flags of amounts, the users at the cap, and the intervals of small or crowded tables."""

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.caps import SPENDING, releases
from panstream.config.model import Config
from panstream.numerics.amounts import counters, totals
from panstream.numerics.amounts.totals import Totals
from panstream.numerics.intervals import Normal
from panstream.numerics.lp import monotone_histogram
from panstream.questions.releasing.record import make_release
from panstream.questions.releasing.releaser import releases_of
from panstream.questions.shared.counts import Counts
from panstream.windows.engine import Engine
from tests.support.core import DAY, HOUR, MARCH, batch, seeded
from tests.support.keeper import UNUSED

EVERY_WAY = pytest.mark.parametrize("keeper", [False, True], ids=["alone", "keeper"])
EITHER = pytest.mark.parametrize("asked", ["amount", "amount_quantiles"])


def config(users, *statistics, keeper=False, budget=4, **settings):
    query = {"name": "q", "window": "1mo", "grace": "0s", "expected_users": users}
    query |= {"statistics": statistics, "amount": {"field": "paid", "cap": 100}} | settings
    keys = {"events": {"user": "u"}, "queries": [query]}
    if "epsilon" not in settings:
        keys["budget"] = {"epsilon": budget, "period": "12mo"}
    return Config.model_validate(keys | ({"keeper": UNUSED} if keeper else {}))


def spending(name, users):
    return np.round(100 * SPENDING[name](np.random.default_rng(0).normal(size=users).round(1)), 2)


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


@EVERY_WAY
@EITHER
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("none", ["no_amounts"]),
        ("cents", ["capped"]),
        ("long tail, 35% cut", ["capped"]),
        ("long tail, 7% cut", []),
        ("one price, at 0.7", []),
    ],
)
def test_flags_follow_what_users_spent(keeper, asked, name, flags):
    users = 3000 if keeper else 60_000
    paid = spending(name, users)

    (release,) = releases(config(users, asked, keeper=keeper, budget=8), paid, 1, seeded(0))

    assert [flag for flag in release.flags if flag != "partial"] == flags
    assert holds(release.amount.at_cap, np.sum(paid >= 100))
    assert abs(release.amount.at_cap.value - np.sum(paid >= 100)) < 0.06 * users


@pytest.mark.parametrize(("paid", "flag"), [(-25, "no_amounts"), (2500, "capped"), (100, "capped")])
def test_a_few_users_are_enough_where_there_is_no_noise(paid, flag):
    few = config(50, "amount", epsilon=100, universe={"size": 50, "dense_ids": True})

    assert all(flag in item.flags for item in releases(few, np.full(50, paid), 10, seeded(0)))


def test_some_hundred_hashed_users_are_enough_too():
    found = releases(config(250, "amount", epsilon=100), np.full(250, 2500), 10, seeded(0))

    assert sum(item.flags == ["capped"] for item in found) >= 9


def raised_by_noise():
    noisy = config(2000, "amount", epsilon=1)
    found = releases(noisy, spending("long tail, 7% cut", 2000), 25, seeded(0))
    return sum(bool({"capped", "no_amounts"} & {*item.flags}) for item in found)


def test_noise_alone_raises_no_flag(monkeypatch):
    assert raised_by_noise() == 0
    monkeypatch.setattr(totals, "_FLAG_ERRORS", 0.5)
    assert raised_by_noise() > 0


@EVERY_WAY
def test_without_users_no_amounts_are_missed(keeper):
    (release,) = releases(config(3000, "amount", keeper=keeper), np.zeros(1), 1, seeded(0))

    assert "below_noise" in release.flags
    assert "no_amounts" not in release.flags


@EITHER
def test_a_keeper_tells_tiny_amounts_from_none(asked):
    (release,) = releases(config(3000, asked, keeper=True), np.full(3000, 0.2), 1, seeded(0))

    assert "no_amounts" not in release.flags


def test_users_at_the_cap_must_bring_much_of_the_total():
    def is_capped(at_cap):
        return Totals(Normal(1000, 0), near_cap=Normal(at_cap, 0)).is_capped

    assert [is_capped(at_cap) for at_cap in (0, 190, 210, 1000)] == [False, False, True, True]


@EVERY_WAY
def test_each_group_and_interim_release_has_its_own_flags_and_keeps_its_change(keeper):
    settings = {"window": "1d", "publish_every": "12h", "interim_statistics": ["amount"]}
    settings["group_by"] = {"fields": {"shop": ["none", "cents", "sound"]}}
    asked = config(2000, "distinct_users", "amount", keeper=keeper, budget=1e5, **settings)
    engine, measured = Engine(asked.queries, budget=asked.budget, entropy=seeded(0)), []
    engine.expect_files(MARCH, lambda *_: True)
    fields = {"shop": ["none", "cents", "sound"] * 2000, "paid": ["0", "3000", "30"] * 2000}
    for start_ms in (MARCH, MARCH + DAY):
        engine.add(batch(range(6000), start_ms, **fields), start_ms)
        measured += engine.release_due(start_ms + 13 * HOUR) + engine.release_due(start_ms + DAY)
        engine.opener.unerased.clear()

    found = list(releases_of(measured, asked, Counts()))

    assert [item.final for item in found] == ([False] * 3 + [True] * 3) * 2
    assert [item.flags for item in found] == [["no_amounts"], ["capped"], []] * 4
    assert all(item.change for item in found[-3:])


def measurement(asked, paid):
    engine = Engine(asked.queries, budget=asked.budget, entropy=seeded(0))
    engine.expect_files(MARCH, lambda *_: True)
    engine.add(batch(range(len(paid)), MARCH, paid=paid), MARCH)
    (measured,) = engine.release_due(MARCH + 31 * DAY)
    return measured


@pytest.mark.parametrize("asked", ["amount", "amount_quantiles"])
def test_a_window_that_was_opened_with_the_readings_of_0_4_still_releases(asked):
    measured = measurement(config(3000, "amount", asked, keeper=True), ["30", "150"] * 1500)
    layout, sums = measured.plan.layout, measured.sums
    *others, histogram = layout.final_readings
    if asked == "amount":
        readings, sums = others, sums[:-1]
    else:
        readings = [*others, replace(histogram, edges=histogram.edges[1:])]
        values = np.reshape(sums[-1].values, (2, -1))[:, 1:].ravel()
        sums = (*sums[:-1], replace(sums[-1], values=tuple(values.tolist())))
    group = replace(measured.plan.groups[0], layout=replace(layout, final_readings=(*readings,)))

    amount = make_release(replace(measured, plan=measured.plan.narrowed(group), sums=sums)).amount

    assert amount.total.value == pytest.approx(195_000, rel=0.02)
    assert amount.at_cap is None if asked == "amount" else holds(amount.at_cap, 1500)


def test_a_price_near_the_cap_is_not_claimed_to_be_at_it():
    found = releases(config(10_000, "amount", epsilon=1), np.full(10_000, 85), 10, seeded(0))

    assert [item.amount.at_cap.low for item in found] == [0] * 10


def test_counters_that_have_all_fired_bound_nothing():
    asked = config(10, "amount", "amount_quantiles", epsilon=15)

    (release,) = releases(asked, np.full(10_000, 40), 1, seeded(0))

    assert holds(release.amount.total, 400_000)
    assert {(item.low, item.high) for item in release.amount.quantiles} == {(0, 100)}
    assert not {"capped", "no_amounts"} & {*release.flags}


def test_flags_of_amounts_join_the_others():
    measured = measurement(config(3000, "amount", keeper=True), ["900"] * 3000)

    assert make_release(replace(measured, flags=("partial",))).flags == ["partial", "capped"]


def test_users_who_reach_the_cap_only_by_sharing_a_cell_are_not_at_it():
    crowded = config(20_000, "amount", keeper=True, budget=100, sketches={"cells_per_user": 8})

    (release,) = releases(crowded, np.full(20_000, 60), 1, seeded(0))

    assert release.amount.at_cap.low == 0
    assert release.amount.at_cap.value < 500


@EVERY_WAY
def test_a_quantiles_interval_holds_a_price_anywhere_in_its_bin(keeper):
    asked = config(1500, "amount_quantiles", keeper=keeper, budget=1000)
    for price in (9.5, 11, 12.6, 14, 15.5):
        (release,) = releases(asked, np.repeat([price, 80], [450, 1050]), 1, seeded(0))

        assert holds(release.amount.quantiles[0], price)


def test_a_total_that_no_counter_saw_is_still_in_its_interval():
    few = config(30, "amount", epsilon=100, universe={"size": 30, "dense_ids": True})

    found = [item.amount.total for item in releases(few, np.full(30, 6), 40, seeded(0))]

    assert any(item.value == 0 for item in found)
    assert np.mean([holds(item, 180) for item in found]) > 0.92


def test_a_crowded_table_does_not_lower_the_total(monkeypatch):
    def bias():
        found = releases(config(300, "amount", epsilon=15), np.full(10_000, 85), 10, seeded(0))
        return np.median([item.amount.total.value for item in found]) / 850_000 - 1

    real, sound = counters.undo_collisions, bias()
    monkeypatch.setattr(
        counters, "undo_collisions", lambda cells, _: real(cells, monotone_histogram(cells, 0.95))
    )

    assert abs(sound) < 0.025 < -bias()


@EITHER
@pytest.mark.parametrize(("price", "flagged"), [(30, [False, False]), (None, [True, True])])
def test_a_step_may_have_no_amounts_if_another_has_them(asked, price, flagged):
    steps = [{"name": name, "where": {"event": name}} for name in ("saw", "paid")]
    checked = config(2000, asked, keeper=True, budget=50, group_by={"steps": steps})
    engine = Engine(checked.queries, budget=checked.budget, entropy=seeded(0), in_order=False)
    engine.add(batch(range(2000), event=["saw"] * 2000, paid=[None] * 2000))
    engine.add(batch(range(1000), event=["paid"] * 1000, paid=[price] * 1000))

    found = releases_of(engine.close_all(), checked, Counts())

    assert ["no_amounts" in release.flags for release in found] == flagged
