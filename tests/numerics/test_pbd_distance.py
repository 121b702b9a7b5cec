"""The interval of a curve's distance, the verdict that follows from it, and the empty tail."""

import itertools

import numpy as np
import pytest

from benchmarks.accuracy.simulation import Run
from benchmarks.accuracy.trials import without_pbd
from benchmarks.tails.trials import Fits, Tails, alone, beside_others, measurements
from panstream.numerics import population
from panstream.numerics.pbd import distance
from panstream.numerics.readings import Gaussian
from panstream.questions.releasing.record import make_release
from tests.support.core import release_of, seeded

RANDOM = np.random.default_rng(0)
COINS = (RANDOM.random((30_000, 4)) < [0.9, 0.6, 0.4, 0.2]).sum(axis=1)
# Too many come once, and too many come often, for any PBD. Nobody comes 7 times.
WEEKLY = np.repeat(range(1, 7), [14_000, 5500, 3500, 2800, 2400, 1800])
HEAVY = np.ceil(RANDOM.lognormal(3.7, 1.2, 1500)).astype(int)


def fits_of(counts, config, runs):
    found = Fits()
    for measurement, _ in itertools.islice(measurements(config, [counts], seeded(0)), runs):
        release = make_release(measurement)
        assert release.pbd.distance_low <= release.pbd.distance <= release.pbd.distance_high
        found.add(release, counts)
    return found


@pytest.mark.parametrize("gap", [0, 0.01, 0.06])
def test_the_ends_hold_the_distance_and_are_not_far_from_it(gap):
    curve, error = np.full(6, 1 / 6), 0.01
    seen = curve + gap * np.repeat([1, -1], 3) + np.random.default_rng(1).normal(0, error, (100, 6))
    parts = [distance.Parts(curve, Gaussian(x, error**2 * np.eye(6)), np.zeros(6)) for x in seen]
    lows, highs = np.array([(distance.lowest(x), distance.highest(x)) for x in parts]).T.round(4)

    assert np.mean((lows <= 3 * gap) & (highs >= 3 * gap)) >= 0.92
    assert np.median(highs - lows) < 9 * error


def test_a_curve_that_only_noise_excuses_does_not_fit():
    found = fits_of(WEEKLY, beside_others(30_000, keeper=False), 12)

    assert min(found.truths) > 0.1
    assert (found.fitting, found.coverage) == (0, 1)


def test_a_keeper_shows_that_curve_to_be_distant():
    found = fits_of(WEEKLY, beside_others(30_000, keeper=True), 1)

    assert (found.fitting, found.inconclusive, found.coverage) == (0, 0, 1)
    assert found.widths[0] < 0.01


def test_a_curve_that_is_off_by_a_trifle_fits_however_plain_the_gap():
    found = fits_of(np.append(COINS, [500] * 600), beside_others(30_000, keeper=True), 1)

    assert found.truths[0] == pytest.approx(0.02, abs=0.005)
    assert (found.fitting, found.coverage) == (1, 1)
    assert found.widths[0] < 0.01


@pytest.mark.parametrize(
    ("counts", "config"),
    [
        (HEAVY, beside_others(1500, keeper=True)),
        (2 * RANDOM.poisson(15, 20_000), alone(20_000, 8)),
    ],
    ids=["a long tail", "every event twice"],
)
def test_a_curve_can_be_distant_among_the_counts_that_the_histogram_pools(counts, config):
    found = fits_of(counts, config, 1)

    assert found.truths[0] > 0.4
    assert found.mixtures_held == [True]
    assert (found.fitting, found.inconclusive, found.coverage) == (0, 0, 1)


@pytest.mark.parametrize(
    ("counts", "config"),
    [
        (np.full(2000, 50), beside_others(2000, keeper=True)),
        (RANDOM.poisson(500, 500), beside_others(500, keeper=True)),
        (COINS[:2000], alone(2000, 50, universe={"size": 1000})),
    ],
    ids=["inside one run", "beyond the last run", "more than the universe"],
)
def test_what_the_sums_cannot_show_is_inconclusive(counts, config):
    found = fits_of(counts, config, 1)

    assert (found.fitting, found.inconclusive, found.coverage) == (0, 1, 1)


def test_a_curve_on_a_peak_of_noise_is_not_taken_for_close(monkeypatch):
    config = beside_others(1500, keeper=False)
    assert fits_of(HEAVY, config, 12).coverage == 1

    monkeypatch.setattr(distance, "_CLEAR_ERRORS", 0)
    assert fits_of(HEAVY, config, 12).coverage < 0.9


def test_an_empty_tail_is_never_said_to_have_users(monkeypatch):
    config = beside_others(30_000, keeper=False)
    runs = list(itertools.islice(measurements(config, [WEEKLY], seeded(0)), 60))

    def invented():
        tails = Tails()
        for run in runs:
            tails.add(*without_pbd(Run(*run)))
        return sum(tails.invented)

    assert invented() == 0
    monkeypatch.setattr(population, "_FLAG_ERRORS", 1.96)
    assert invented() >= 2


def test_a_universe_that_is_mostly_absent_makes_no_wrong_curve_fit():
    generator, settings = np.random.default_rng(0), {"epsilon": 8, "universe": {"size": 400_000}}
    heavy_tail = np.minimum(generator.zipf(2, 20_000), 30)
    alike = generator.binomial(4, 0.02, 400_000)

    wrong, right = (release_of(counts, seeded(1), **settings).pbd for counts in (heavy_tail, alike))

    assert (wrong.distance_high < 0.1, wrong.fits, wrong.inconclusive) == (True, False, False)
    assert right.fits
