"""The sweep's simulated sums are like real ones, and its verdicts tell faults from bad luck."""

import numpy as np
import pytest

from benchmarks.accuracy.sweep.cases import Case, planned, real_measurements
from benchmarks.accuracy.sweep.judging import MOST_RUNS, Tally
from benchmarks.accuracy.sweep.placing import People, points_of, sums_of
from benchmarks.accuracy.sweep.table import Sweep
from panstream.core.prices import NoisySums
from panstream.questions.amounts import UNITS
from tests.support.core import batch, seeded

USERS, RUNS = 600, 20


def differences(crowd, pricing, epsilon, simulated_users=USERS):
    """In standard errors, of each sum of the amounts or of the growth table."""
    config, measurements = planned(Case(crowd, pricing, USERS, epsilon, USERS))
    generator, entropy, ids = np.random.default_rng(0), seeded(0), np.arange(USERS)
    is_growth, prices = len(measurements) > 1, np.array([25, 50, 200])[ids % 3]
    windows = [ids[:400], ids[150:]] if is_growth else [ids]
    columns = (ids < 400, ids >= 150) if is_growth else (ids >= 0, prices * UNITS // 100)
    place = int(is_growth)

    def real():
        batches = [batch(own, paid=list(map(str, prices[own]))) for own in windows]
        return real_measurements(config, batches, entropy)[place].sums

    def simulated():
        own = (column[:simulated_users].astype(np.int64) for column in columns)
        people = People(points_of(simulated_users, generator), *own)
        return sums_of(measurements[place].plan, people, generator)

    ours, theirs = (
        np.array([[x for sums in run() for x in sums.values] for _ in range(RUNS)])
        for run in (simulated, real)
    )
    errors = np.sqrt((ours.var(0) + theirs.var(0) + 0.1) / RUNS)
    spread = np.log(ours.var(0).sum() / theirs.var(0).sum()) * RUNS**0.5 / 2
    return np.abs([*(ours.mean(0) - theirs.mean(0)) / errors, spread])


@pytest.mark.slow
@pytest.mark.parametrize("crowd", ["three prices", "a third leave"])
@pytest.mark.parametrize(("pricing", "epsilon"), [("own", 30), ("budget", 100), ("keeper", 30)])
def test_simulated_sums_match_real_ones(crowd, pricing, epsilon):
    assert differences(crowd, pricing, epsilon).max() < 4.5


def test_that_check_catches_a_simulation_with_too_few_users():
    assert differences("three prices", "own", 30, simulated_users=540).max() > 4.5


def verdicts(coverage, figures):
    generator = np.random.default_rng(0)
    for _ in range(figures):
        tally = Tally()
        for held in (generator.random(MOST_RUNS) < coverage).tolist():
            tally.add(held=held)
            if tally.is_decided:
                break
        assert tally.is_decided
        yield tally.is_low


def test_bad_luck_is_not_reported_and_a_low_figure_is():
    assert not any(verdicts(0.95, 400))
    assert all(verdicts(0.88, 100))


def test_a_figure_that_was_seldom_given_is_undecided():
    tally = Tally()
    for held in [True] * 8 + [False] * 2:
        tally.add(held=held)

    assert not tally.is_decided


def test_the_sweep_complains_of_intervals_that_leave_out_noise(monkeypatch, capsys):
    true = NoisySums.noise_variance.fget
    monkeypatch.setattr(NoisySums, "noise_variance", property(lambda sums: true(sums) / 9))
    sweep = Sweep([Case("users alone", "keeper", 5000, 1, 5000)], seed=0)

    _, row = sweep.rows()

    assert row[:6] == ["users", "keeper", "1", "1", "0", "1"]
    assert sweep.complaint == "Figures below 92%: 1"
    assert "too low" in capsys.readouterr().err
