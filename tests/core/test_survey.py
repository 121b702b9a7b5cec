"""A survey gives each id one vote, names no lone value, and pays from the ledger."""

import math
from decimal import Decimal, localcontext
from fractions import Fraction

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace
from scipy.stats import chisquare

from panstream.core import survey as module
from panstream.core.budget.circle import WHOLE
from panstream.core.budget.compaction import flattened, latest, pooled
from panstream.core.budget.terms import Limit, Terms
from panstream.core.epsilon import NANOS
from panstream.core.ledger import Ledger, OverspendError, RefusedError
from panstream.core.names import NEVER_MS
from panstream.core.samplers import discrete_gaussians
from panstream.core.survey import Survey
from panstream.core.verification import UnsoundPlanError
from tests.support.core import DAY, seeded

LIMIT = Limit(epsilon_nanos=8 * NANOS, period_ms=100 * DAY, delta=1e-6, breaches=1)
WINDOWS = Terms(limit=LIMIT, salt=7, state_nanos=0, exposure_nanos=0, rho_nanos=0, laps=1, order=4)


def survey_of(deviation=10, *, one_of=4, day=0, **changes):
    """One of so many that share the surveys' half of delta."""
    terms = replace(WINDOWS, survey_nanos=one_of * math.ceil(NANOS / deviation**2), **changes)
    span = {"start_ms": day * DAY, "end_ms": (day + 1) * DAY}
    return Survey(query="q", deviation=deviation, terms=terms, **span)


def tail(deviation, least):
    with localcontext(prec=40):
        weights = [(Decimal(-z * z) / (2 * deviation**2)).exp() for z in range(15 * deviation)]
        return sum(weights[least:]) / (2 * sum(weights) - 1)


@pytest.mark.parametrize("deviation", [1, 2, 3, 10, 40])
@pytest.mark.parametrize("one_of", [1, 200, 10**6])
def test_one_vote_passes_with_at_most_delta_and_the_threshold_wastes_little(deviation, one_of):
    survey = survey_of(deviation, one_of=one_of)

    assert survey.delta == Fraction(1e-6) / 2 / one_of
    # One vote is above the threshold if the noise is at least the threshold.
    assert tail(deviation, survey.threshold) <= survey.delta < tail(deviation, survey.threshold - 2)


def test_the_continuous_tail_would_give_a_threshold_that_is_too_low():
    surveys = [survey_of(3, one_of=count) for count in (1, 3, 10, 30, 100)]
    lower = [s for s in surveys if math.erfc((s.threshold - 1) / 3 / 2**0.5) / 2 <= s.delta]

    assert any(tail(3, item.threshold - 1) > item.delta for item in lower)


@pytest.mark.parametrize("deviation", [1, 3, 300])
def test_an_array_of_noise_follows_the_discrete_gaussian(deviation):
    values, edges = np.arange(-9000, 9001), np.unique(np.arange(-6, 7) * deviation // 2)
    weights = np.exp(-(values**2) / (2 * deviation**2))
    draws = discrete_gaussians(deviation, 200_000, seeded(deviation))

    def fit(draws):
        expected = np.bincount(edges.searchsorted(values), weights / weights.sum() * draws.size)
        seen = np.bincount(edges.searchsorted(draws), minlength=expected.size)
        return chisquare(seen, expected).pvalue

    assert fit(draws) > 0.001
    assert fit(np.rint(np.random.default_rng(0).normal(0, 1.02 * deviation, draws.size))) < 1e-6


def test_blanking_any_of_one_ids_records_moves_one_vote_at_most():
    random, values, moves = np.random.default_rng(0), [f"v{n}" for n in range(8)], set()
    for salt in range(300):
        users, codes = random.integers(0, 12, 60).astype(np.uint64), random.integers(0, 8, 60)
        kept = [(users != 0) | (random.random(60) < 0.4) for _ in range(2)]
        one, other = (module._votes(users[own], codes[own], values, salt) for own in kept)
        assert one.sum() == np.unique(users[kept[0]]).size
        moves.add(int(np.square(one - other).sum()))

    assert moves == {0, 1, 2}


def test_a_vote_depends_on_neither_the_order_nor_the_number_of_events():
    users = np.repeat(np.arange(3000, dtype=np.uint64), 10)
    codes = np.tile([0] * 8 + [1, 2], 3000)
    votes = module._votes(users, codes, "abc", 5)

    assert votes.tolist() == pytest.approx([1000] * 3, abs=90)
    assert module._votes(users[::-1], 2 - codes[::-1], "cba", 5).tolist() == votes[::-1].tolist()


def test_one_users_value_that_is_sent_a_million_times_is_never_named():
    users = np.concatenate([np.zeros(10**6), 1 + np.arange(400)]).astype(np.uint64)
    codes = np.concatenate([np.zeros(10**6), 1 + np.arange(400) % 2]).astype(np.intp)

    for seed, deviation in enumerate([1, 10]):
        passed = survey_of(deviation).run(users, codes, ["secret", "z", "a"], seeded(seed))
        assert list(passed) == ["a", "z"]


def test_a_value_without_a_vote_cannot_pass_whatever_the_noise(monkeypatch):
    monkeypatch.setattr(module, "discrete_gaussians", lambda _, count, __: np.full(count, 10**6))
    users, codes = np.zeros(2, np.uint64), np.array([0, 1])

    assert len(survey_of().run(users, codes, ["a", "b", "c"], seeded(0))) == 1


def charged(*surveys):
    ledger = Ledger()
    for survey in surveys:
        survey.charge(ledger, LIMIT)
    return ledger


def test_every_point_pays_for_a_survey_each_time():
    (first, second) = charged(survey_of(10), survey_of(10)).spending.charges

    assert first == second
    assert (first.arcs, first.nanos, first.start_ms, first.end_ms) == (WHOLE, NANOS // 100, 0, DAY)


SHORTENINGS = {
    "as it is": lambda spending: spending,
    "pooled": lambda spending: replace(spending, charges=pooled(spending.charges)),
    "flattened": lambda spending: replace(spending, charges=flattened(spending.charges, 100 * DAY)),
    "bounded": lambda spending: spending.bounded(NEVER_MS, 8),
}


@pytest.mark.parametrize("shorten", SHORTENINGS.values(), ids=SHORTENINGS)
def test_a_period_has_no_more_surveys_than_its_half_of_delta_allows(shorten):
    ledger = charged(*(survey_of(day=day) for day in (0, 10, 20, 30)))
    ledger = msgspec.json.decode(msgspec.json.encode(ledger), type=Ledger)
    ledger.spending = shorten(ledger.spending)

    for day in (-60, 15, 99):
        with pytest.raises(RefusedError):
            survey_of(day=day).charge(ledger, LIMIT)
    survey_of(day=131).charge(ledger, LIMIT)


def test_surveys_under_other_terms_draw_on_the_same_half():
    ledger = charged(survey_of(one_of=2), survey_of(100, one_of=4), survey_of(30, one_of=4))

    with pytest.raises(RefusedError):
        survey_of(1000, one_of=1000).charge(ledger, LIMIT)


def test_rho_is_converted_by_half_of_delta_in_just_the_periods_that_a_survey_touches():
    spending = charged(survey_of(10)).spending
    whole, half = (x.most_rho_nanos(0, 0, 0, 4) for x in (LIMIT, replace(LIMIT, delta=5e-7)))

    def allows(nanos, day):
        window = day * DAY, (day + 1) * DAY
        return spending.allows(spending.charge_for("w", WINDOWS, WHOLE, nanos, *window))

    assert half < whole
    assert [allows(half - NANOS // 100 + more, 50) for more in (0, 1)] == [True, False]
    assert [allows(whole + more, 102) for more in (0, 1)] == [True, False]


def test_a_config_with_lists_keeps_that_half_even_where_no_survey_has_run():
    spending, half = Ledger().spending, replace(LIMIT, delta=5e-7).most_rho_nanos(0, 0, 0, 4)
    terms = replace(WINDOWS, has_lists=True)
    charges = (spending.charge_for("w", terms, WHOLE, half + more, 0, DAY) for more in (0, 1))

    assert list(map(spending.allows, charges)) == [True, False]


def test_a_survey_is_refused_where_windows_have_used_the_whole_delta():
    ledger = Ledger()
    nanos = replace(LIMIT, delta=6e-7).most_rho_nanos(0, 0, 0, 4)
    ledger.spending.add(ledger.spending.charge_for("w", WINDOWS, WHOLE, nanos, 0, DAY))

    with pytest.raises(RefusedError):
        survey_of(10_000, day=50).charge(ledger, LIMIT)


@pytest.mark.parametrize(
    "survey",
    [
        survey_of(limit=replace(LIMIT, delta=1e-3)),
        survey_of(order=1),
        replace(survey_of(), terms=WINDOWS),
        replace(survey_of(), deviation=0),
        replace(survey_of(), end_ms=0),
    ],
)
def test_an_unsound_survey_is_not_charged_for(survey):
    with pytest.raises(UnsoundPlanError):
        charged(survey)


def test_a_survey_does_not_hide_whose_arcs_a_window_had():
    spending = charged(survey_of(day=5)).spending
    window = spending.charge_for("w", WINDOWS, ((0, 100),), 1, 0, DAY)

    assert window in latest([window, *spending.charges])


def test_a_survey_cannot_move_the_ids_on_the_circle():
    with pytest.raises(OverspendError):
        charged(survey_of(), survey_of(salt=8))
