"""Errors and coverage with a keeper. The noise is seeded, so these tests cannot fail by chance."""

import numpy as np
import pytest

from benchmarks.keeper.configs import config_of, counting, funnel
from benchmarks.keeper.trials import scores
from panstream.core.prices import NoisySums
from tests.support.core import seeded

pytestmark = pytest.mark.slow

QUERIES = {
    "frequency": counting("q", "1w", 3000, "incidence", "heavy_hitters", "cropped_mean"),
    "amounts": counting("q", "1w", 3000, "amount", amount={"field": "x", "cap": 100}),
    "growth": counting("q", "1w", 3000, "growth"),
    "funnel": funnel("q", "1w", {"a": 3000, "b": 1500, "c": 600}),
}


def coverage(found):
    return np.mean([held for score in found.values() for held in score.held])


def scored(query, estimates=80, epsilon=4, **options):
    config = config_of([query], epsilon, keeper=True)
    return scores(config, "q", estimates, entropy=seeded(1), **options)


@pytest.mark.parametrize("name", QUERIES)
def test_intervals_hold_the_truth_as_often_as_they_say(name):
    found = scored(QUERIES[name], estimates=240 if name == "funnel" else 80)
    assert 0.92 <= coverage(found) <= 0.985
    assert max(abs(score.bias) for score in found.values()) < 0.4
    assert found["users"].error < 0.025


def test_intervals_that_leave_out_half_of_the_noise_are_noticed(monkeypatch):
    true = NoisySums.noise_variance.fget
    monkeypatch.setattr(NoisySums, "noise_variance", property(lambda sums: true(sums) / 2))
    assert coverage(scored(QUERIES["amounts"])) < 0.92


@pytest.mark.parametrize("guess", [300, 3_000_000])
def test_a_guess_that_is_100_times_off_only_widens_the_first_intervals(guess):
    queries = [counting("q", "1w", guess), counting("other", "1d", 10_000)]
    config, options = config_of(queries, 4, keeper=True), {"users": [30_000], "entropy": seeded(2)}
    first, later = (
        scores(config, "q", 12, windows=windows, **options)["users"]
        for windows in (range(2), range(2, 6))
    )
    assert first.error < 0.006
    assert later.error < 0.003
    assert np.mean(first.held + later.held) >= 0.85


def test_the_guard_counts_when_the_main_level_is_full():
    query = counting("q", "1w", 2000, "growth", sketches={"cells_per_user": 3, "resize": False})
    found = scored(query, estimates=20, epsilon=100, users=[200_000])
    assert found["users"].error < 0.05
    assert found["lost"].error < 0.2
    assert coverage(found) >= 0.85
