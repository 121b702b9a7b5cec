import numpy as np
import pytest
from scipy import stats

from panstream.numerics import forward
from panstream.numerics.pbd.shapes import Shape, binomial, translated_poisson
from tests.support.core import release_of, seeded

COINS = [0.9, 0.7, 0.5, 0.3, 0.2, 0.1]


def coin_counts(coins, users, seed):
    return (np.random.default_rng(seed).random((users, len(coins))) < coins).sum(axis=1)


def total_variation(pmf, counts):
    fitted = np.zeros(max(pmf[-1].k, counts.max()) + 1)
    fitted[[item.k for item in pmf]] = [item.p for item in pmf]
    return np.abs(fitted - np.bincount(counts, minlength=fitted.size) / counts.size).sum() / 2


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (Shape("sparse", sure=1, coins=(0.5, 0.2)), np.pad([0, 0.4, 0.5, 0.1], (0, 56))),
        (binomial(30, 0.2), stats.binom(30, 0.2).pmf(range(60))),
        (translated_poisson(3, 2.5), stats.poisson(2.5, loc=3).pmf(range(60))),
    ],
)
def test_a_shape_agrees_with_itself_and_with_scipy(shape, expected):
    point, counts = 0.6 + 0.5j, np.arange(60)

    assert shape.pmf(60) == pytest.approx(expected)
    assert shape.generating_function(np.array([point])) == pytest.approx(expected @ point**counts)
    assert shape.absent == pytest.approx(expected[0])
    assert shape.mean == pytest.approx(expected @ counts)
    assert shape.variance == pytest.approx(expected @ (counts - shape.mean) ** 2)


def verdicts(coins, runs=20, **settings):
    return [
        release_of(coin_counts(coins, 20_000, seed), seeded(seed), **settings).pbd.fits
        for seed in range(runs)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("coins", "settings"),
    [
        (COINS, {"epsilon": 4}),
        (COINS, {"epsilon": 100}),
        ([1, 1, 1], {"epsilon": 100}),
        ([0.05] * 40, {"epsilon": 4}),
        (np.linspace(0.05, 0.95, 30), {"epsilon": 8}),
        (COINS, {"epsilon": 4, "universe": {"size": 20_000}}),
        (COINS, {"epsilon": 4, "universe": {"size": 20_000, "dense_ids": True}}),
    ],
)
def test_a_true_pbd_fits(coins, settings):
    assert sum(verdicts(coins, **settings)) >= 19


def test_that_check_catches_a_model_without_collisions(monkeypatch):
    monkeypatch.setattr(
        forward.Forward, "residuals", lambda self, x: self._target - (self._matrix @ (1 + x)).real
    )

    assert not any(verdicts(COINS, runs=3, epsilon=8, sketches={"cells_per_user": 2}))


def test_the_coins_distribution_is_recovered():
    counts = coin_counts(COINS, 200_000, 0)

    pbd = release_of(counts, seeded(0), epsilon=4).pbd

    assert total_variation(pbd.pmf, counts[counts > 0]) < 0.02
    assert sum(pbd.probabilities) == pytest.approx(sum(COINS), abs=0.05)
    assert pbd.mixture is None


def test_heavy_users_are_fitted_too():
    counts = np.random.default_rng(0).binomial(200, 0.3, 20_000)

    pbd = release_of(counts, seeded(0), epsilon=8).pbd

    assert pbd.fits
    assert total_variation(pbd.pmf, counts) < 0.05


@pytest.mark.parametrize(
    "counts",
    [np.minimum(np.random.default_rng(0).zipf(2, 50_000), 500), np.repeat([1, 6], 25_000)],
    ids=["heavy tail", "two habits"],
)
def test_spread_out_traffic_does_not_fit_but_a_small_mixture_does(counts):
    pbd = release_of(counts, seeded(0), epsilon=4).pbd

    assert not pbd.fits
    assert pbd.distance > 0.1
    assert total_variation(pbd.mixture.pmf, counts) < 0.06
    assert len(pbd.mixture.components) <= 8
    assert sum(item.weight for item in pbd.mixture.components) == pytest.approx(1, abs=1e-4)


def test_a_fit_that_noise_would_allow_to_any_shape_is_inconclusive():
    few, many = (
        release_of(coin_counts(COINS, users, 0), seeded(0), epsilon=1).pbd
        for users in (1000, 400_000)
    )

    assert (few.fits, few.inconclusive) == (False, True)
    assert (many.fits, many.inconclusive) == (True, False)
