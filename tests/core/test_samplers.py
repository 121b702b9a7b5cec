import math
import os
import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from panstream.core import prices as mechanism
from panstream.core import samplers
from panstream.core.epsilon import HEAVY, NANOS, light_weight, log_ratio_nanos, to_nanos
from tests.support.core import seeded
from tests.support.inputs import distributions
from tests.support.system import ROOT

WEIGHTS = st.lists(st.integers(1, HEAVY), min_size=2, max_size=4)


def one_draw(weights):
    return lambda entropy: int(samplers.weighted(weights, 1, entropy)[0])


@given(WEIGHTS)
def test_weighted_draws_have_exactly_their_weights(weights):
    expected = {index: Fraction(weight, sum(weights)) for index, weight in enumerate(weights)}

    assert distributions.distribution_of(one_draw(weights)) == expected


@given(WEIGHTS, st.lists(st.integers(0, 2**64 - 1), min_size=2, max_size=20))
def test_outcomes_rise_with_the_word(weights, words):
    outcomes = [distributions.outcome_of(one_draw(weights), word) for word in sorted(words)]
    ranks = [len(weights) if item == distributions.REDRAWN else item for item in outcomes]

    assert ranks == sorted(ranks)


def test_rejected_words_are_drawn_again():
    weights = [2**62, 2**62 + 2**61]  # 3 words in 8 are rejected

    assert samplers.weighted(weights, 100_000, seeded(0)).mean() == pytest.approx(0.6, abs=0.006)


def agreement_with_two_sided_geometric(draws, rate):
    reach = math.ceil(4 / rate)
    ratio = math.exp(-rate)
    expected = (1 - ratio) / (1 + ratio) * ratio ** np.abs(np.arange(-reach, reach + 1.0))
    expected[[0, -1]] /= 1 - ratio
    observed = np.bincount(np.clip(draws, -reach, reach) + reach, minlength=expected.size)
    return chisquare(observed, expected * len(draws)).pvalue


def release_noise(epsilon, sensitivity):
    exact = np.full(20_000, 1000, np.int64)
    noisy = mechanism.add_noise(exact, sensitivity, to_nanos(epsilon), seeded(3))
    assert not exact.any(), "the exact sums are wiped"
    return np.array(noisy.values) - 1000, noisy


@pytest.mark.slow
@pytest.mark.parametrize(("epsilon", "sensitivity"), [(0.2, 1), (0.37, 2), (3, 2)])
def test_release_noise_is_two_sided_geometric(epsilon, sensitivity):
    noise, noisy = release_noise(epsilon, sensitivity)

    assert agreement_with_two_sided_geometric(noise, epsilon / sensitivity) > 1e-3
    assert noise.var() == pytest.approx(noisy.noise_variance, rel=0.06)


@pytest.mark.slow
def test_that_check_catches_a_wrong_sensitivity_and_a_doubled_zero():
    noise, _ = release_noise(0.37, sensitivity=1)
    assert agreement_with_two_sided_geometric(noise, 0.37 / 2) < 1e-9

    generator = np.random.default_rng(0)
    signed = (generator.geometric(1 - math.exp(-0.2), 20_000) - 1) * generator.choice(
        [-1, 1], 20_000
    )
    assert agreement_with_two_sided_geometric(signed, 0.2) < 1e-9


@given(st.integers(1000, 30 * NANOS))
def test_weights_are_rounded_toward_more_noise(state_nanos):
    light = light_weight(state_nanos)
    charged = log_ratio_nanos(HEAVY, light)

    assert charged <= state_nanos
    assert Fraction(HEAVY, light) <= distributions.exp_from_below(Fraction(charged, NANOS))
    assert log_ratio_nanos(HEAVY, light - 1) > state_nanos


def test_the_operating_system_is_the_only_source_of_noise(monkeypatch):
    if hasattr(os, "getrandom"):
        # The kernel may give fewer bytes than it was asked for.
        given = iter([b"ab", b"cde"])
        monkeypatch.setattr(os, "getrandom", lambda size: next(given)[:size])
        assert samplers.SYSTEM_ENTROPY(4) == b"abcd"
    else:
        assert samplers.SYSTEM_ENTROPY is os.urandom
    # Made-up traffic, and three simulations that read only what is already noisy.
    harmless = (
        "cli/demo/",
        "tools/smoothing/",
        "tools/pbd/evidence.py",
        "numerics/pbd/distance.py",
    )
    package = ROOT / "panstream"
    sources = [
        path
        for path in package.rglob("*.py")
        if not path.relative_to(package).as_posix().startswith(harmless)
    ]
    seedable = re.compile(r"(np|numpy)\.random|^\s*(import|from) random", re.MULTILINE)

    assert len(sources) > 50
    assert [path.name for path in sources if seedable.search(path.read_text())] == []
