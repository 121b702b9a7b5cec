"""Comparisons of arms allow for chance, compare amounts, and check the arms' sizes."""

import re

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.stats import binom

from benchmarks.experiments import Trial, side, smallest_lift
from panstream.config.model import Config
from panstream.numerics.chance import (
    Skewed,
    contrast,
    drawn_count,
    drawn_share,
    is_off_ratio,
    most_squares,
)
from panstream.numerics.intervals import Normal
from panstream.questions import comparisons
from panstream.release import Quantile
from panstream.report.rows.row import rows_of
from tests.keeper.figures import test_answers as kept
from tests.questions.test_flags import ARMS, STEPS, Visits, configured, near, released
from tests.support.core import seeded
from tests.support.keeper import masked

TWO_STEPS = [STEPS[0], STEPS[2]]
AMOUNT = {"statistics": ["distinct_users", "amount"], "amount": {"field": "x", "cap": 50}}
FAULT = "sizes are clearly not as intended"


def chance_of(claims, users, rate):
    """The exact chance that two equal arms get counts of which this is true."""
    chances = binom.pmf(range(users + 1), users, rate)
    likely = np.flatnonzero(chances > 1e-6).tolist()
    return sum(chances[a] * chances[b] for a in likely for b in likely if claims(a, b))


@pytest.mark.parametrize("users", [5, 20, 100])
@pytest.mark.parametrize("rate", [0.01, 0.2, 0.5, 0.97])
def test_equal_arms_with_no_noise_seldom_look_different(users, rate):
    """Counts are whole, so the chance swings about one in twenty."""

    def shares(*counts):
        return side(contrast(*(drawn_share(Normal(k / users, 0), users) for k in counts), digits=6))

    def plain(*counts):
        return side(contrast(*(drawn_count(Normal(k, 0)) for k in counts)))

    assert chance_of(shares, users, rate) < 0.065
    assert chance_of(plain, users, rate) < 0.05


def test_an_interval_without_noise_is_newcombes():
    """These are 56 of 70 against 48 of 80, and 10 of 10 against 0 of 20."""
    for counts, ends in [((56, 70, 48, 80), (0.0524, 0.3339)), ((10, 10, 0, 20), (0.6791, 1))]:
        arms = (drawn_share(Normal(k / n, 0), n) for k, n in (counts[:2], counts[2:]))
        found = contrast(*arms, digits=4).difference
        assert (found.low, found.high) == ends


def test_a_baseline_that_could_be_zero_leaves_the_lift_unbounded():
    for share in np.linspace(0.01, 0.1, 20).tolist():
        base = drawn_share(Normal(share, 0.01), 100).times(50)
        assert contrast(Skewed(40, 1, 1), base).relative.high == np.inf


def claims(trial, runs, lift=0):
    return [side(run[-1].versus_baseline) for run in trial.runs(runs, lift, seeded(0))]


FUNNEL = Trial("funnel", keeper=True, epsilon=1000, users=1000, rate=0.2)


def test_plans_lift_is_usually_found_and_no_lift_seldom():
    assert sum(map(abs, claims(FUNNEL, 40))) <= 5
    assert 40 <= sum(claims(FUNNEL, 60, smallest_lift(FUNNEL.config()))) <= 56


def test_that_check_catches_a_comparison_that_leaves_out_chance(monkeypatch):
    def noise_alone(share, _):
        return Skewed(share.value, share.variance, share.variance)

    monkeypatch.setattr(comparisons, "drawn_share", noise_alone)

    assert sum(map(abs, claims(FUNNEL, 20))) > 5


def test_plan_shares_out_the_expected_users_by_the_split():
    users = {"a/saw": 500, "b/saw": 500, "default": 100}
    groups = ARMS | {"funnel": TWO_STEPS, "split": {"a": 9, "b": 1}}
    asked = {"name": "q", "window": "1mo", "expected_users": users, "group_by": groups}
    guessed = Config.model_validate(kept.config(asked, budget={"epsilon": 1000, "period": "12mo"}))

    uneven = smallest_lift(FUNNEL._replace(share=0.1).config())

    assert smallest_lift(guessed) == pytest.approx(uneven, rel=0.05)
    assert uneven > 1.5 * smallest_lift(FUNNEL.config())


def test_later_steps_of_a_funnel_need_not_carry_the_variant():
    saw = [kept.rows(range(at, 40, 2), event="saw", variant=x) for at, x in enumerate("ab")]
    asked = masked(group_by=ARMS | {"funnel": TWO_STEPS})

    _, a, _, b = kept.run(asked, *saw, kept.rows(range(20), event="paid"))

    assert near(a.conversion.from_first, 0.5, 0.15)
    assert near(b.conversion.from_first, 0.5, 0.15)
    assert side(b.versus_baseline) == 0


def test_an_arm_that_spends_more_is_higher(said):
    parts = kept.rows(range(100), variant="a", x=10), kept.rows(range(100, 200), variant="b", x=40)

    releases = _, b = kept.run(masked(group_by=ARMS, **AMOUNT), *parts)

    page = said(*releases)
    assert near(b.versus_baseline.amount.difference, 30)
    assert near(b.versus_baseline.amount.relative, 3, 0.15)
    assert re.search(r"amount for each user \(up to \d+\) Higher", page)
    assert "No clear difference" not in page
    assert "versus_baseline.amount.relative" in {row.statistic for row in rows_of([b])}


def test_with_steps_an_amount_is_for_each_user_of_the_first(said):
    """Arm b's buyers pay twice as much, but there are a quarter as many."""
    parts = [kept.rows(range(at, 2000, 2), event="saw", variant=x) for at, x in enumerate("ab")]
    parts.append(kept.rows(range(0, 1600, 2), event="paid", variant="a", x=20))
    parts.append(kept.rows(range(1, 400, 2), event="paid", variant="b", x=40))

    releases = kept.run(masked(group_by=ARMS | {"steps": TWO_STEPS}, **AMOUNT), *parts)

    assert near(releases[-1].versus_baseline.amount.difference, 8 - 16)
    assert side(releases[-1].versus_baseline.amount) == -1
    assert "all the users of the group's first step" in said(*releases)


def test_quantiles_narrow_a_comparison_under_a_high_cap():
    parts = [kept.rows(range(at, 1000, 2), variant=x, x=5 + at) for at, x in enumerate("ab")]

    def width(*statistics):
        asked = masked(group_by=ARMS, **AMOUNT | {"statistics": statistics})
        found = kept.run(asked, *parts)[1].versus_baseline.amount.difference
        return found.high - found.low

    assert width("amount", "amount_quantiles") < 0.7 * width("amount")


@pytest.mark.parametrize("seed", range(5))
def test_the_bound_on_the_squares_of_amounts_holds_and_beats_the_caps(seed):
    amounts = np.random.default_rng(seed).lognormal(seed, 1, 1000).clip(0, 100)
    edges = {q: np.quantile(amounts, q) for q in (0.25, 0.5, 0.75, 0.9)}
    quantiles = [Quantile(q=q, value=x, low=0.9 * x, high=1.1 * x) for q, x in edges.items()]

    bound = most_squares(amounts.mean(), 100, quantiles)

    assert np.mean(amounts**2) <= bound < 100 * amounts.mean()


def arms(sizes, group_by=ARMS, **keys):
    visits = [
        Visits(range(at * 10**4, at * 10**4 + users // part), day, event, arm)
        for day in range(2)
        for at, (arm, users) in enumerate(sizes.items())
        for event, part in (("saw", 1), ("paid", 5))
    ]
    config = configured({"group_by": group_by | {"unit": "user_in_group"}} | keys)
    return released(config, visits)


@pytest.mark.parametrize("steps", [{}, {"steps": TWO_STEPS}])
@pytest.mark.parametrize(
    ("split", "b", "is_off"),
    [
        ({}, 1000, False),
        ({}, 600, True),
        ({"a": 90, "b": 10}, 111, False),
        ({"a": 9, "b": 1}, 1000, True),
    ],
)
def test_arms_that_are_clearly_not_of_the_intended_sizes_are_flagged(said, steps, split, b, is_off):
    releases = arms({"a": 1000, "b": b}, ARMS | steps | {"split": split})

    last = releases[-1]
    assert last.flags == ["split_mismatch"] * is_off
    assert (FAULT in said(*releases)) == is_off
    assert bool(side(last.versus_baseline)) == (is_off and not steps)
    assert last.change


COUNTRIES = {"named": {x: {"variant": x} for x in ("us", "de")}, "baseline": {"group": "us"}}


@pytest.mark.parametrize(
    ("names", "group_by", "keys"),
    [
        ("ab", ARMS, {"expected_users": {"a": 900, "b": 100}}),
        ("ab", ARMS, {"where": {"event": "paid"}}),
        (("us", "de"), COUNTRIES | {"steps": TWO_STEPS}, {}),
    ],
)
def test_sizes_that_nothing_says_should_be_even_are_not_flagged(names, group_by, keys):
    releases = arms(dict(zip(names, (1500, 500), strict=True)), group_by, **keys)

    assert not any(item.flags for item in releases)
    assert releases[-1].versus_baseline


@pytest.mark.parametrize(("users", "share"), [(50, 0.01), (200, 0.1), (100, 0.5), (5000, 0.5)])
def test_chance_hardly_ever_looks_like_a_wrong_split(users, share):
    ratio = share / (1 - share)
    off = [b for b in range(users + 1) if is_off_ratio(Normal(b, 0), Normal(users - b, 0), ratio)]

    assert 0 < binom.pmf(off, users, share).sum() < 1e-4


@pytest.mark.parametrize(
    ("group_by", "message"),
    [
        ({"fields": ARMS["fields"], "split": {"a": 1, "b": 1}}, "it needs a `baseline`"),
        (ARMS | {"split": {"a": 1}}, "give a share for 'b' too"),
        (ARMS | {"split": {"a": 1, "b": 1, "c": 1}}, "no group has variant: c"),
        (ARMS | {"split": {"a": 1, "b": 0}}, "greater than"),
    ],
)
def test_a_split_that_cannot_be_is_refused(group_by, message):
    with pytest.raises(ValidationError, match=message):
        configured({"group_by": group_by})
