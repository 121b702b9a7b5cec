"""The discrete Gaussian has exactly its distribution, and a reading pays for its variance."""

from fractions import Fraction
from random import Random

import numpy as np
import pytest
from scipy.stats import chisquare

from panstream.core import prices as sums
from panstream.core import samplers
from panstream.core.samplers import discrete_gaussian

VARIANCES = [Fraction(1, 7), Fraction(1), Fraction(9, 2), Fraction(10**9, 2 * 52_053)]


def exponent_of(variance, value, monkeypatch):
    """Minus the logarithm of the chance that one round proposes this value and accepts it.

    The proposal and the coins are exact, as their own tests show, so their arguments decide it.
    """
    exponents = []

    def propose(rate, _):
        exponents.append(rate * abs(value))
        return value

    def coin(numerator, denominator, _):
        assert 0 <= numerator <= denominator
        exponents.append(Fraction(numerator, denominator))
        return True

    monkeypatch.setattr(samplers, "two_sided_geometric", propose)
    monkeypatch.setattr(samplers, "_exponential_coin", coin)
    assert discrete_gaussian(variance, None) == value
    return sum(exponents)


@pytest.mark.parametrize("variance", VARIANCES)
def test_every_value_has_exactly_its_weight(variance, monkeypatch):
    at_zero = exponent_of(variance, 0, monkeypatch)

    for value in [*range(-20, 21), 99, -150]:
        assert exponent_of(variance, value, monkeypatch) - at_zero == value**2 / (2 * variance)


@pytest.mark.parametrize("failing", range(4))
def test_any_failed_coin_starts_a_new_round(failing, monkeypatch):
    proposals, coins = iter([3, 0]), iter([True] * failing + [False, True])
    monkeypatch.setattr(samplers, "two_sided_geometric", lambda *_: next(proposals))
    monkeypatch.setattr(samplers, "_exponential_coin", lambda *_: next(coins))

    assert discrete_gaussian(Fraction(1), None) == 0


@pytest.mark.parametrize("variance", VARIANCES[1:3])
def test_real_draws_follow_the_distribution(variance):
    entropy, values = Random(0).randbytes, np.arange(-40, 41)
    draws = [discrete_gaussian(variance, entropy) for _ in range(8000)]

    weights = np.exp(-(values**2) / (2 * float(variance)))
    expected = np.bincount(np.clip(values, -3, 3) + 3, weights / weights.sum() * len(draws))
    assert chisquare(np.bincount(np.clip(draws, -3, 3) + 3), expected).pvalue > 0.001


@pytest.mark.parametrize("squared_sensitivity", [1, 2, 4])
def test_each_sum_gets_a_draw_of_its_own_at_the_price(squared_sensitivity, monkeypatch):
    variances, exact = [], np.array([10, 20, 30])
    monkeypatch.setattr(
        sums, "discrete_gaussian", lambda v, _: variances.append(v) or len(variances)
    )

    noisy = sums.add_gaussian_noise(exact, squared_sensitivity, 12_345, None)

    assert (noisy.values, exact.any()) == ((11, 22, 33), False)
    assert {squared_sensitivity / (2 * v) for v in variances} == {Fraction(12_345, 10**9)}
    assert noisy.noise_variance == pytest.approx(float(variances[0]))
