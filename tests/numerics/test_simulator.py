"""The accuracy benchmark simulates sketches. Its sums must be distributed as the real ones are."""

import numpy as np
import pytest

from benchmarks.accuracy import baselines, shapes, simulation
from tests.support.core import measure, seeded

USERS, RUNS = 3000, 150
SHAPE = shapes.poisson(3)


def differences(**settings):
    """In standard errors: of each sum's mean, and of the logarithm of their total variance."""
    generator, entropy = np.random.default_rng(0), seeded(0)
    settings |= {"epsilon": 3, "expected_users": USERS}
    plan = simulation.plan_for(**settings)

    def real():
        counts = generator.choice(SHAPE.size, generator.poisson(USERS), p=SHAPE)
        return measure(counts, entropy, **settings)

    def simulated():
        return simulation.simulate(plan, USERS, SHAPE, generator).measurement

    ours, theirs = (
        np.array([[x for sums in run().sums for x in sums.values] for _ in range(RUNS)])
        for run in (simulated, real)
    )
    means = (ours.mean(0) - theirs.mean(0)) / np.sqrt((ours.var(0) + theirs.var(0)) / RUNS)
    return np.abs(means).max(), np.abs(np.log(ours.var(0) / theirs.var(0))).max() * RUNS**0.5 / 3


@pytest.mark.slow
def test_simulated_sums_match_real_ones():
    assert max(differences()) < 4.5


@pytest.mark.slow
def test_that_check_catches_a_simulation_with_too_few_users(monkeypatch):
    crowding = simulation._crowding
    monkeypatch.setattr(simulation, "_crowding", lambda load: crowding(0.9 * load))

    assert max(differences()) > 4.5


def test_the_baselines_reach_their_published_errors():
    generator = np.random.default_rng(0)

    flipped = [baselines.sketch_flip_merge(10**6, 1, generator) for _ in range(300)]

    assert baselines.rms(flipped) == pytest.approx(0.027, rel=0.12)
    assert baselines.cramer_rao(10**6, 1) == pytest.approx(0.0023, rel=0.02)
