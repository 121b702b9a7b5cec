import itertools
from collections import Counter
from fractions import Fraction
from random import Random

import numpy as np
import pytest
from scipy.stats import chisquare

from panstream.core.epsilon import NANOS
from panstream.tools.audit.games import audit
from panstream.tools.pbd import noise
from tests.support.inputs.distributions import exp_from_below


def quantile_distribution(counts, rank, nanos):
    """From the definition: the fewest samples that must change for a value to have the rank."""
    samples = np.repeat(np.arange(len(counts)), counts)
    misses = [max(0, sum(samples < x) - rank, rank - sum(samples <= x)) for x in range(len(counts))]
    weights = noise.miss_weights(max(misses), nanos)
    own = [weights[min(miss, len(weights) - 1)] for miss in misses]
    return [Fraction(weight, sum(own)) for weight in own]


@pytest.mark.parametrize("epsilon", [Fraction(1, 10), Fraction(1), Fraction(40)])
def test_no_neighbour_moves_a_quantile_by_more_than_epsilon(epsilon):
    lists = itertools.combinations_with_replacement(range(5), 5)
    chances = {
        samples: quantile_distribution(np.bincount(samples, minlength=5), 4, int(epsilon * NANOS))
        for samples in lists
    }
    worst = max(
        ours / theirs
        for one, other in itertools.permutations(chances, 2)
        if (Counter(one) - Counter(other)).total() == 1
        for ours, theirs in zip(chances[one], chances[other], strict=True)
    )

    assert exp_from_below(epsilon / 2) < worst <= exp_from_below(epsilon)


def test_the_quantile_is_drawn_from_that_distribution():
    counts, entropy = np.array([0, 0, 3, 0, 1, 2, 0]), Random(0).randbytes

    draws = np.bincount([noise.noisy_quantile(counts, 2, NANOS, entropy) for _ in range(5000)])

    def chance(nanos):
        return chisquare(draws, 5000 * np.array(quantile_distribution(counts, 2, nanos), float))[1]

    assert chance(NANOS) > 0.001
    assert chance(2 * NANOS) < 1e-9


@pytest.mark.parametrize(("size", "trials"), [(1, 1), (30, 400), (20_000, 400), (20_000, 10**6)])
def test_the_parts_of_the_budget_add_up(monkeypatch, size, trials):
    real, spent = noise.noisy_quantile, []
    monkeypatch.setattr(noise, "noisy_quantile", lambda *args: spent.append(args[2]) or real(*args))

    result = noise.noisy_histogram(np.arange(size) % 7 - 1, trials, NANOS, Random(0).randbytes)

    assert sum(spent) + result.sums.epsilon_nanos == NANOS


def finding(case, trials):
    (only,) = audit(f"learn-pbd, {case}", trials, entropy=Random(0).randbytes)
    return only


@pytest.mark.slow
def test_the_audit_passes_with_a_nearly_tight_bound():
    sparse, trimmed = finding("sparse", 6000), finding("trimmed", 6000)

    assert 0.75 < sparse.loss_at_least <= sparse.claim
    assert 0.3 < trimmed.loss_at_least <= trimmed.claim


def test_the_audit_catches_an_understated_sensitivity(monkeypatch):
    monkeypatch.setattr(noise, "_SENSITIVITY", 1)

    assert not finding("sparse", 1500).holds


def test_the_audit_catches_exact_trimming(monkeypatch):
    def exact(counts, rank, *_):
        return int(np.searchsorted(np.cumsum(counts), rank))

    monkeypatch.setattr(noise, "noisy_quantile", exact)

    assert not finding("trimmed", 300).holds
