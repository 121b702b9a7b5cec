"""Counters modulo several primes."""

import numpy as np
import pytest

from panstream.numerics import primes
from panstream.questions.releasing.record import make_release
from tests.support.core import measure, release_of, seeded

SETTINGS = {"epsilon": 8, "max_count": 500, "statistics": ["incidence", "heavy_hitters"]}
COUNTS = np.repeat([1, 2, 137, 500], [6000, 2000, 1000, 1500])


def test_large_counts_are_measured_with_small_primes():
    measurement = measure(COUNTS, seeded(0), **SETTINGS)
    release = make_release(measurement)

    moduli = [getattr(sketch, "modulus", 0) for sketch in measurement.plan.layout.sketches]
    assert np.count_nonzero(moduli) == 4
    assert max(moduli) < 137
    found = {item.k: item.value for item in release.incidence if item.value > 200}
    assert found == pytest.approx({1: 6000, 2: 2000, 137: 1000, 500: 1500}, rel=0.12)
    assert release.heavy_hitters[499].low <= 1500 <= release.heavy_hitters[499].high
    assert release.incidence[499].low > 1200


def test_that_check_catches_a_solver_that_finds_no_peak(monkeypatch):
    monkeypatch.setattr(primes, "_MOST_PEAKS", 0)

    assert release_of(COUNTS, seeded(0), **SETTINGS).incidence[499].value < 200


def test_thinly_spread_counts_are_counted_and_their_intervals_hold():
    counts = np.random.default_rng(0).integers(1, 400, 5000)

    release = release_of(counts, seeded(0), **SETTINGS)

    exactly = np.bincount(counts, minlength=501)[1:]
    at_least = np.cumsum(exactly[::-1])[::-1]
    assert release.heavy_hitters[0].value == pytest.approx(5000, rel=0.05)
    for items, truth in [(release.incidence, exactly), (release.heavy_hitters, at_least)]:
        assert np.mean([item.low <= truth[item.k - 1] <= item.high for item in items]) > 0.93
