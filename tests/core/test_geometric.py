from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from panstream.core import samplers
from tests.support.core import seeded


def agreement(rate):
    draws = samplers.two_sided_geometrics(rate, 200_000, seeded(0))
    exact = stats.dlaplace(float(rate))
    edges = np.unique(exact.ppf(np.linspace(0.001, 0.999, 60)))
    seen = np.bincount(np.searchsorted(edges, draws), minlength=edges.size + 1)
    expected = np.diff(exact.cdf(edges), prepend=0, append=1) * draws.size
    return stats.chisquare(seen, expected).pvalue


@pytest.mark.parametrize(
    "rate", [Fraction(1), Fraction(7, 3), Fraction(499_999_999, 16 * 10**9), Fraction(1, 10**6)]
)
def test_the_draws_are_two_sided_geometric(rate):
    assert agreement(rate) > 1e-4


def test_that_check_catches_coins_that_are_a_tenth_off(monkeypatch):
    coins = samplers._exponential_coins
    monkeypatch.setattr(samplers, "_exponential_coins", lambda x, d, e: coins(9 * x, 10 * d, e))

    assert agreement(Fraction(1, 3)) < 1e-9
