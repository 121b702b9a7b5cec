"""Queries with `unit: event`."""

from fractions import Fraction

import numpy as np
import pytest
from pydantic import ValidationError

from panstream.clock import SYSTEM_CLOCK
from panstream.config.model import Config
from panstream.config.query import QueryConfig
from panstream.core import prices as mechanism
from panstream.core.cells import counters
from panstream.core.epsilon import NANOS
from panstream.daemon.positions import restart_replaced
from panstream.daemon.source import Extent
from panstream.questions.releasing.record import make_release
from panstream.windows.batch import Reason
from panstream.windows.engine import Engine
from tests.support.core import DAY, HOUR, MARCH, batch, seeded
from tests.support.saved import PARTITION, Life

HOURLY = {"name": "q", "unit": "event", "window": "1d", "publish_every": "1h", "epsilon": 100}
MINUTE = 60_000


def engine_for(**settings):
    return Engine([QueryConfig.model_validate(HOURLY | settings)], entropy=seeded(0))


def at(*times_ms, **fields):
    return batch([7] * len(times_ms), MARCH + np.array(times_ms), **fields)


def counts(measurements):
    events = [make_release(item).events for item in measurements]
    return [(item.count.value, item.total.value) for item in events]


@pytest.fixture
def rates(monkeypatch):
    """Takes all noise away, and lists the rate that each counter would have had in the state."""
    drawn = []

    def none(rate, count, _):
        drawn.extend([rate] * count)
        return np.zeros(count, np.int64)

    monkeypatch.setattr(counters, "two_sided_geometrics", none)
    monkeypatch.setattr(mechanism, "two_sided_geometric", lambda *_: 0)
    return drawn


def test_every_step_is_released_once_its_grace_is_over():
    engine = engine_for(grace="5m", where={"kind": "sale"})
    engine.add(at(0, 1, 2, HOUR, 3 * HOUR, kind=["sale", "sale", "view", "sale", "sale"]))

    assert engine.due_ms == MARCH + HOUR + 5 * MINUTE
    assert engine.release_due(engine.due_ms - 1) == []
    first = engine.release_due(MARCH + 3 * HOUR + 5 * MINUTE)
    stragglers = at(3 * HOUR - 1, 3 * HOUR - 1, 3 * HOUR, kind=["sale", "view", "sale"])
    engine.add(stragglers)
    second = engine.release_due(MARCH + DAY)
    last = engine.release_due(engine.due_ms)

    assert counts(first) == [(2, 2), (1, 3), (0, 3)]
    assert list(stragglers.reasons) == [Reason.LATE, Reason.LATE, 0]  # whatever the filter says
    assert counts(second + last) == [(2, 5)] + [(0, 5)] * 20
    assert [item.final for item in first + second + last] == [False] * 23 + [True]
    release = make_release(first[1])
    assert (release.privacy.unit, release.distinct_users) == ("event", None)
    assert (release.events.step.start, release.as_of) == (
        "2026-03-01T01:00:00Z",
        "2026-03-01T02:00:00Z",
    )


def test_the_tree_gives_every_running_total(rates):
    engine = engine_for(publish_every="1m", epsilon=1)
    times = np.random.default_rng(0).integers(DAY, size=5000)

    engine.add(at(*times))

    truth = np.bincount(times // MINUTE, minlength=1440)
    assert counts(engine.close_all()) == list(zip(truth, np.cumsum(truth), strict=True))


def worst_loss(rates, **settings):
    """Of one event, over all the counters that it moves."""
    losses = []
    for time_ms in (0, 63 * MINUTE, 64 * MINUTE, 1000 * MINUTE, DAY - 1):
        rates.clear()
        engine = engine_for(epsilon=1, **settings)
        engine.add(at(time_ms, kind=["a"]))
        moves = np.concatenate(engine.windows[0].arrays).tolist()
        losses.append(sum(rate * move for rate, move in zip(rates, moves, strict=True)))
    return max(losses)


OVERLAPPING = {"named": {"x": {"kind": "a"}, "y": {"kind": {"exists": True}}}, "total": True}


@pytest.mark.parametrize("publish_every", [None, "1h", "1m", "10s"])
@pytest.mark.parametrize(
    "group_by", [None, {"fields": {"kind": ["a", "b"]}, "other": True}, OVERLAPPING]
)
def test_one_event_costs_the_state_its_part_of_epsilon(rates, publish_every, group_by):
    assert worst_loss(rates, publish_every=publish_every, group_by=group_by) == Fraction(1, 2)


def test_that_check_catches_levels_that_do_not_share_the_budget(rates, monkeypatch):
    monkeypatch.setattr(counters.Counters, "node_divisor", 2)

    assert worst_loss(rates, publish_every="1m") > Fraction(1, 2)


def coverage(steps, runs, intrusions=0):
    """Of the counts and of the totals, in independent windows."""
    engine, held = engine_for(window=f"{steps}m", publish_every="1m", epsilon=1), []
    start_ms = MARCH - MARCH % (steps * MINUTE)
    for run in range(runs):
        times = start_ms + (run * steps + np.repeat(np.arange(steps), 300)) * MINUTE
        engine.add(batch(np.zeros(times.size), times))
        engine.honour(frozenset([str(run)] * intrusions))
        events = make_release(list(engine.close_all())[-1]).events
        truths = [(events.count, 300), (events.total, 300 * steps)]
        held.append([item.low <= truth <= item.high for item, truth in truths])
    return np.mean(held, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "runs", "intrusions"), [(3, 400, 0), (3, 400, 1), (580, 100, 0)])
def test_the_intervals_hold(steps, runs, intrusions):
    assert coverage(steps, runs, intrusions) == pytest.approx([0.95] * 2, abs=0.7 / runs**0.5)


def test_that_check_catches_an_estimator_that_forgets_the_states_noise(monkeypatch):
    monkeypatch.setattr(
        "panstream.questions.events._rates", lambda _, nanos, divisor: (nanos / NANOS / divisor,)
    )

    assert coverage(3, 400).min() < 0.915


def test_a_restart_and_an_intrusion_lose_nothing(tmp_path):
    queries = [HOURLY | {"grace": "0s"}]
    life = Life(tmp_path, queries)
    before = life.feed(range(5), MARCH + np.array([0, 0, HOUR, HOUR, 2 * HOUR]))
    life.stream.engine.honour(frozenset("a"))
    life.commit()

    life = Life(tmp_path, queries, life.kafka)
    after = life.feed(range(3), MARCH + np.array([0, 2 * HOUR, 3 * HOUR]))

    assert counts(before + after) == [(2, 2), (2, 4), (2, 6)]
    release = make_release(after[0])
    assert (release.flags, release.privacy.state) == (["rerandomised", "uncounted"], 100)
    assert release.events.noise_rates == [50, 50, 50]


@pytest.mark.parametrize("edit", [{}, {"publish_every": "30m"}])
def test_after_a_loss_of_state_no_time_is_released_again(tmp_path, edit):
    life = Life(tmp_path / "lost", [HOURLY | {"grace": "0s"}])
    life.feed(range(3), MARCH + np.array([0, HOUR, 2 * HOUR]))
    life.commit()

    life = Life(tmp_path / "new", [HOURLY | edit], life.kafka, on_missing="start_fresh")
    life.feed(range(3), MARCH + np.array([HOUR, 2 * HOUR, 2 * HOUR]))

    first, *_, last = map(make_release, life.finalize())
    assert first.window.start == first.events.step.start == "2026-03-01T02:00:00Z"
    assert (last.events.total.value, "data_loss" in first.flags) == (2, True)


def test_of_two_copies_of_the_ledger_the_newer_one_counts(tmp_path):
    queries = [HOURLY | {"grace": "0s"}]
    life = Life(tmp_path, queries)
    life.feed([1, 1], MARCH + np.array([0, HOUR]))
    life.commit()
    life.feed([1], MARCH + 4 * HOUR)
    life.commit(reaches_kafka=False)
    life.store.key_path.unlink()

    life = Life(tmp_path, queries, life.kafka, on_missing="start_fresh")

    assert life.stream.engine.ledger.released_through_ms("q") == MARCH + 4 * HOUR


def test_counting_every_record_is_warned_of():
    assert "not protected" in QueryConfig.model_validate(HOURLY | {"epsilon": 1}).warning()
    assert not QueryConfig.model_validate(HOURLY | {"epsilon": 1, "where": {"a": "b"}}).warning()


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"expected_users": 10}, "is about users"),
        ({"statistics": ["incidence"]}, "is about users"),
        ({"group_by": {"fields": {"a": ["b"]}, "unit": "user"}}, "is about users"),
        ({"window": "all", "publish_every": None}, "a start and an end"),
        ({"publish_every": "10s", "group_by": {"fields": {"a": list("abcdefghijkl")}}}, "100,000"),
        ({"unit": "user"}, "this key is required"),
    ],
)
def test_what_cannot_apply_is_refused(edit, reason):
    with pytest.raises(ValidationError, match=reason):
        Config.model_validate({"events": {"user": "user"}, "queries": [HOURLY | edit]})


@pytest.mark.parametrize("restarts", [False, True])
def test_no_event_counts_twice_when_its_log_comes_back_shorter(tmp_path, rates, restarts):
    life = Life(tmp_path, [HOURLY], on_missing="start_fresh")
    life.feed([1, 2, 3], MARCH + np.array([0, 1, 2]))
    restart_replaced(life.config, life.stream, PARTITION, Extent(0, 2), SYSTEM_CLOCK)
    if restarts:
        life.commit()
        life = Life(tmp_path, [HOURLY])

    life.feed([1, 2, 4], MARCH + np.array([0, 1, 3]))
    first, *_ = life.finalize()

    assert counts([first]) == [(4, 4)]
    assert "data_loss" in first.flags
