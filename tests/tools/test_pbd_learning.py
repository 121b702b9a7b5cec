import numpy as np
import pytest
from scipy import stats

import panstream
from benchmarks.learn_pbd import CASES, distance, draw, masses_of
from panstream.core.epsilon import NANOS
from panstream.tools.pbd import hypotheses
from panstream.tools.pbd.evidence import Evidence
from panstream.tools.pbd.learner import fit
from panstream.tools.pbd.noise import noisy_histogram
from tests.report.samples import estimate, release
from tests.support.core import DAY, seeded


def noisy(samples, trials):
    return noisy_histogram(np.asarray(samples), trials, NANOS, seeded(1))


@pytest.mark.parametrize("size", [0, 1, 15, 16, 17, 400, 1500])
def test_probabilities_agree_with_scipy(size):
    coins = np.random.default_rng(size).beta(0.3, 0.3, size).round(2)
    expected = stats.poisson_binom.pmf(np.arange(size + 1), coins) if size else [1]

    np.testing.assert_allclose(panstream.pbd_pmf(coins), expected, rtol=0, atol=1e-13)


def test_many_equal_coins_are_binomial():
    expected = stats.binom.pmf(np.arange(100_001), 100_000, 0.37)

    np.testing.assert_allclose(panstream.pbd_pmf([0.37] * 100_000), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_the_coins_are_explicit_and_close(case):
    truth = panstream.pbd_pmf(CASES[case])

    pbd = fit(noisy(draw(truth, 20_000, np.random.default_rng(0)), 400))

    assert pbd.fits
    assert 0 < len(pbd.probabilities) <= 400
    assert sum(pbd.probabilities) == pytest.approx(pbd.mean, abs=1e-4)
    coins = np.pad(pbd.probabilities, (0, 400 - len(pbd.probabilities)))
    assert distance(panstream.pbd_pmf(coins), masses_of(pbd, 400)) < 1e-4
    assert distance(masses_of(pbd, 400), truth) < 0.015


@pytest.mark.parametrize(
    ("case", "winner"), [("sparse", "learn_sparse"), ("heavy", "learn_poisson")]
)
def test_each_hypothesis_wins_its_own_case(case, winner):
    truth = panstream.pbd_pmf(CASES[case])
    evidence = Evidence.of(noisy(draw(truth, 2000, np.random.default_rng(0)), 400))

    chosen = hypotheses.choose_hypothesis(evidence)

    assert np.array_equal(chosen, getattr(hypotheses, winner)(evidence))
    assert distance(chosen, truth) < 0.05
    slopes = np.diff(hypotheses.learn_sparse(evidence)).round(12)
    assert np.all(np.diff(np.sign(slopes[slopes != 0])) <= 0)


def test_two_kinds_of_user_do_not_fit_and_get_a_mixture():
    random = np.random.default_rng(0)

    pbd = fit(noisy(random.binomial(30, random.choice([0.1, 0.7], 20_000, p=[0.75, 0.25])), 30))

    assert not pbd.fits
    assert pbd.mixture.distance < 0.03 < pbd.distance
    heavy = sum(item.weight for item in pbd.mixture.components if item.mean > 12)
    assert heavy == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("trials", [1, 2, 3, 17, 5000])
@pytest.mark.parametrize("size", [1, 5, 3000])
@pytest.mark.parametrize("where", [0, 1])
def test_samples_at_an_end_give_a_proper_pbd(trials, size, where):
    pbd = fit(noisy([where * trials] * size, trials))

    assert len(pbd.probabilities) <= trials
    assert all(0 <= coin <= 1 for coin in pbd.probabilities)
    assert sum(item.p for item in pbd.pmf) == pytest.approx(1, abs=1e-4)
    assert size < 3000 or pbd.mean == pytest.approx(where * trials, abs=0.05)


def test_only_the_noisy_count_tells_of_samples_out_of_range():
    assert fit(noisy([1, 2] * 500 + [99], 3)).mean == pytest.approx(1.5, abs=0.1)
    with pytest.raises(panstream.PanstreamError, match=r"a noisy count.*not between 0 and trials"):
        fit(noisy([1, 2] * 500 + [99, -1] * 50, 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"samples": [1, 2.5]}, "number 2 is not a whole number"),
        ({"samples": []}, "at least one"),
        ({"trials": 0}, "trials: 0 is not"),
        ({"epsilon": float("nan")}, "epsilon: nan is not"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(panstream.PanstreamError, match=message):
        panstream.learn_pbd(**{"samples": [1], "trials": 3, "epsilon": 1} | change)


def days(users, error, random, **fields):
    values = np.round(users + random.normal(0, error, len(users))).tolist()
    return [
        release(day, distinct_users=estimate(value, 1.96 * error), **fields)
        for day, value in enumerate(values)
    ]


def test_the_noise_is_taken_out_of_the_spread_and_odd_days_are_marked():
    random = np.random.default_rng(0)
    users = random.binomial(10_000, 0.6, 300)
    users[[40, 41, 200]] += [500, 500, -500]
    releases = days(users, 50, random)
    ignored = [*releases[:5], release(300, 1, flags=["partial"]), release(301, 1, hour=3)]
    ignored.append(release(302, 1, flags=["uncounted"]))

    (result,) = panstream.learn_active_users(releases + ignored, trials=10_000)

    assert (result.windows, result.pbd.fits) == (300, True)
    assert result.spread == pytest.approx(49, abs=8)
    assert sum(result.pbd.probabilities) == pytest.approx(6000, abs=15)
    assert [item.window for item in result.unusual] == [releases[at].window for at in (40, 41, 200)]


def test_weekends_are_no_pbd_and_are_not_unusual():
    random = np.random.default_rng(0)
    users = random.poisson(np.tile([9000] * 5 + [6000] * 2, 10))

    (result,) = panstream.learn_active_users(days(users, 100, random))

    assert (result.pbd.fits, result.unusual) == (False, [])


def test_ordinary_series_are_seldom_marked():
    random = np.random.default_rng(0)
    series = (days(random.poisson(5000, 30), 70, random) for _ in range(200))

    assert sum(bool(panstream.learn_active_users(item)[0].unusual) for item in series) <= 6


def test_rolling_windows_count_once():
    releases = days(np.full(70, 1000), 30, np.random.default_rng(0), length_ms=7 * DAY)

    assert panstream.learn_active_users(releases)[0].windows == 10
    with pytest.raises(panstream.PanstreamError, match="8 whole windows"):
        panstream.learn_active_users(releases[:40])
