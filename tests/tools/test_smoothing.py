import numpy as np
import pytest
from scipy import special, stats

import panstream
from benchmarks.smoothing import (
    country_by_week,
    error,
    error_as_if_exact,
    from_the_model,
    with_noise,
)
from panstream.tools.smoothing.matrix import from_releases
from panstream.tools.smoothing.noise import Noise, bessel
from panstream.tools.smoothing.sampler import split_rhat
from tests.tools.event_releases import event_release

DRAWS = 50_000


def chance_of(draws, masses):
    """A chi-squared test, with the rare values taken as one."""
    seen, expected = np.bincount(draws, minlength=masses.size), masses * draws.size
    common = expected > 10
    rest = max(draws.size - expected[common].sum(), 1)
    misfit = np.sum((seen[common] - expected[common]) ** 2 / expected[common])
    return stats.chi2.sf(misfit + (seen[~common].sum() - rest) ** 2 / rest, common.sum())


@pytest.mark.parametrize(
    ("order", "argument"), [(0, 0.5), (0, 2), (1, 3), (0, 7), (5, 20), (40, 9), (3, 900), (0, 2e5)]
)
def test_the_bessel_sampler_matches_its_distribution(order, argument):
    counts = np.arange(int(argument) + 50)
    logs = (2 * counts + order) * np.log(argument / 2) - argument
    logs -= special.gammaln(counts + 1) + special.gammaln(counts + order + 1)
    masses = np.exp(logs) / special.ive(order, argument)

    def draws(argument):
        return bessel(
            np.full(DRAWS, order), np.full(DRAWS, argument**2 / 4), np.random.default_rng(0)
        )

    assert chance_of(draws(argument), masses) > 0.001
    assert chance_of(draws(argument * 2**0.5), masses) < 1e-9


@pytest.mark.parametrize(("noisy", "rate"), [(-4, 3.0), (0, 0.4), (15, 6.0)])
@pytest.mark.parametrize("layers", [[0.7], [0.8, 0.4]])
def test_the_sweep_reaches_the_exact_posterior(noisy, rate, layers):
    counts, likelihood = np.arange(80), np.ones(1)
    for layer in layers:
        likelihood = np.convolve(likelihood, stats.dlaplace.pmf(np.arange(-200, 201), layer))
    masses = stats.poisson.pmf(counts, rate) * likelihood[likelihood.size // 2 + noisy - counts]
    noise = Noise(np.full(5000, noisy), np.outer(layers, np.ones(5000)), np.random.default_rng(0))

    for _ in range(30):
        noise.redraw(np.full(5000, rate))

    assert chance_of(noise.true_counts, masses / masses.sum()) > 0.001


def covered(result, truth, cells=...):
    return np.mean(((result.low <= truth) & (truth <= result.high))[cells])


@pytest.mark.slow
def test_intervals_cover_and_the_error_is_below_both_peers():
    random = np.random.default_rng(0)
    truth = from_the_model(30, 60, random)
    noisy = with_noise(truth, [0.5, 0.25], random)

    result = panstream.smooth(noisy, [0.5, 0.25], iterations=200)

    assert 0.87 < covered(result, truth) < 0.93
    assert error(result.mean, truth) < 0.6 * error(np.maximum(noisy, 0), truth)
    assert error(result.mean, truth) < 0.85 * error_as_if_exact(noisy, truth)
    assert covered(panstream.smooth(noisy, [0.5], iterations=100), truth) < 0.8


@pytest.mark.slow
def test_bursty_real_counts_are_not_smoothed_away(real_log):
    truth = country_by_week(real_log("onlineretail.csv.gz"))
    noisy = with_noise(truth, [0.5, 0.25], np.random.default_rng(0))

    result = panstream.smooth(noisy, [0.5, 0.25], iterations=200)

    assert error(result.mean, truth) < 0.95 * error(np.maximum(noisy, 0), truth)
    assert covered(result, truth) > 0.87


def test_a_spike_is_not_put_down_to_noise():
    random = np.random.default_rng(0)
    truth = from_the_model(20, 40, random)
    truth[3, 7] = 500

    result = panstream.smooth(with_noise(truth, [0.5], random), [0.5], iterations=200)

    assert result.mean[3, 7] == pytest.approx(500, abs=15)


@pytest.mark.slow
def test_missing_counts_are_filled_in():
    random = np.random.default_rng(0)
    truth = from_the_model(30, 50, random)
    missing = random.random(truth.shape) < 0.25
    noisy = np.where(missing, np.nan, with_noise(truth, [0.5], random))

    result = panstream.smooth(noisy, [0.5], iterations=400)

    assert 0.85 < covered(result, truth, missing) < 0.95


@pytest.mark.parametrize("counts", [[[0]], [[-9, -4]], [[10**12, 5], [0, np.nan]], [[3], [np.nan]]])
@pytest.mark.parametrize("rate", [1e-6, 1, np.inf])
def test_extreme_matrices_give_ordered_finite_answers(counts, rate):
    result = panstream.smooth(counts, [rate], iterations=40)

    assert np.isfinite([result.mean, result.rhat]).all()
    assert np.all((result.low >= 0) & (result.low <= result.high))


def test_chains_that_differ_or_drift_are_noticed():
    draws = np.random.default_rng(0).poisson(9, (2, 200, 3))
    draws[0, :, 1] += 4
    draws[:, 100:, 2] += 4

    assert (split_rhat(draws) > 1.1).tolist() == [False, True, True]


def test_releases_may_repeat_skip_steps_and_differ_in_noise():
    de, no = ({"group": {"country": name}} for name in ("DE", "NO"))
    releases = [event_release(3, 7, [2.0], **de), *[event_release(0, -3, **de)] * 2]
    releases += [event_release(1, 4, flags=["uncounted"], **no)]
    releases += [event_release(3, 9, flags=["data_loss"], **no)]

    matrix = from_releases(releases, None)

    assert matrix.groups == [de["group"], no["group"]]
    assert matrix.steps == [f"2026-03-01T0{hour}:00:00Z" for hour in range(4)]
    np.testing.assert_equal(matrix.noisy, [[-3, np.nan, np.nan, 7], [np.nan, 4, np.nan, np.nan]])
    np.testing.assert_equal(matrix.noise_rates[:, 0, [0, 3]], [[0.5, 2], [0.25, np.inf]])
    with pytest.raises(panstream.ConfigError, match="choose one of 'clicks', 'views'"):
        panstream.smooth([*releases, event_release(0, 1, query="views")])
