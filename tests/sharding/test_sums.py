"""Seeded runs of real sketches in many shards, merged and estimated."""

import numpy as np
import pytest
from msgspec.structs import replace

from panstream.config.values import Span
from panstream.core.ledger import Ledger
from panstream.planning.forecast import forecast
from panstream.planning.planner import make_plan
from panstream.questions.releasing.record import make_release
from panstream.sharding.state import merger_state
from panstream.sharding.windows.gathering import merge
from panstream.state.disk import Fence
from panstream.state.snapshot import Outbox
from panstream.windows.window import OpenUserWindow
from tests.support.core import query, seeded

COUNTS = np.minimum(np.random.default_rng(0).zipf(2, 20_000), 100)
TRUTH = [COUNTS.size, np.sum(COUNTS == 1), np.minimum(COUNTS, 5).mean()]
STATISTICS = ["distinct_users", "incidence", "cropped_mean"]


def config_of(**settings):
    return query(expected_users=COUNTS.size, statistics=STATISTICS, **settings)


def merged_runs(config, shards, runs, intruded=()):
    entropy, generator, found = seeded(1), np.random.default_rng(2), []
    users = np.repeat(np.arange(COUNTS.size, dtype=np.uint64), COUNTS)
    for _ in range(runs):
        plan, parts = make_plan(config, Span(0, 1), entropy, shards=shards), []
        homes = np.repeat(generator.integers(shards, size=COUNTS.size), COUNTS)
        for shard in range(shards):
            window, ledger = OpenUserWindow.start(plan, entropy, Ledger(), ()), Ledger()
            window.add_users(0, users[homes == shard])
            if shard in intruded:
                window.rerandomise(ledger)
            parts += window.close(1, (), ledger)
        found.append(merge(parts))
    return found


def judged(measurements):
    """For each statistic that is there: how often its interval holds, and its relative errors."""
    covered, errors = [], []
    for release in map(make_release, measurements):
        found = filter(None, [release.distinct_users, release.incidence[0], release.cropped_mean])
        pairs = list(zip(found, TRUTH, strict=False))
        covered.append([item.low <= truth <= item.high for item, truth in pairs])
        errors.append([item.value / truth - 1 for item, truth in pairs])
    return np.mean(covered, axis=0), np.array(errors)


@pytest.mark.slow
def test_merged_intervals_cover_and_would_not_with_one_shards_noise():
    runs = merged_runs(config_of(epsilon=4, sketches={"released_share": 0.03}), 16, 100)

    coverage, _ = judged(runs)
    assert coverage.min() >= 0.86  # four standard errors of 100 runs below 95%
    assert 0.9 <= coverage.mean() <= 0.99

    planted = [replace(run, sums=tuple(replace(s, draws=1) for s in run.sums)) for run in runs]
    assert judged(planted)[0].max() < 0.86


@pytest.mark.slow
def test_the_forecast_for_shards_is_the_measured_error():
    config = config_of(epsilon=2)

    coverage, errors = judged(merged_runs(config, 12, 120))

    predicted = forecast(config, 12).groups[0].final_error
    measured = np.sqrt((errors**2).mean(axis=0))
    assert measured[0] == pytest.approx(predicted["distinct_users"], rel=0.2)
    assert measured[2] == pytest.approx(predicted["cropped_mean"], rel=0.2)
    assert np.all(np.abs(errors.mean(axis=0)) < 0.35 * measured)
    assert coverage.min() >= 0.87


@pytest.mark.slow
def test_shards_that_missed_an_intrusion_are_brought_into_line():
    runs = merged_runs(config_of(epsilon=2.5), 4, 60, intruded={0})

    coverage, errors = judged(runs)

    assert runs[0].intrusions == 1
    assert make_release(runs[0]).cropped_mean is None
    assert coverage.min() >= 0.9
    assert abs(errors[:, 0].mean()) < 0.02


def test_shards_add_up_their_event_totals():
    config = query(expected_users=COUNTS.size, epsilon=8, statistics=["event_total"], event_cap=5)

    (release,) = map(make_release, merged_runs(config, 4, 1))

    assert release.event_total.mean.value == pytest.approx(TRUTH[2], rel=0.08)


def test_the_planner_gives_releases_more_of_the_budget_among_many_shards():
    whole, split = (make_plan(config_of(), Span(0, 1), bytes, shards=n) for n in (1, 64))

    assert split.allowance.final_nanos > whole.allowance.final_nanos
    assert split.size_bytes < whole.size_bytes / 30


def test_a_merged_measurement_can_be_saved_though_its_slots_pass_64_bits(tmp_path):
    (merged,) = merged_runs(config_of(), 40, 1)

    merger_state.save(tmp_path, Fence(tmp_path), merger_state.MergerState(outbox=Outbox((merged,))))

    assert merged.plan.layout.slots > 2**64
    assert merger_state.load(tmp_path).outbox.measurements == (merged,)
