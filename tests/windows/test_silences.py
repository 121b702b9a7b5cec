"""Windows without a record are released like any other, so one record makes none exist."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import panstream
from panstream.clock import NEVER_MS
from panstream.config.query import QueryConfig
from panstream.questions.releasing.record import make_release
from panstream.questions.releasing.releaser import releases_of
from panstream.questions.shared.counts import Counts
from panstream.sharding.windows.reports import from_record
from panstream.windows.batch import Tally
from panstream.windows.completeness.coverage import Gap
from panstream.windows.engine import Engine
from tests.budget.deployment import Deployment, drawing
from tests.budget.observer import Observer
from tests.support.core import DAY, HOUR, MARCH, batch, chunk, exact, offer, query, seeded, users_in
from tests.support.saved import NOW, PARTITION, Life
from tests.support.shards import Cluster, counting, home
from tests.windows.test_stream import A, days, feed, stream_of

YEARLY = {"epsilon": 4, "period": "12mo"}


def starts(measurements, unit_ms=DAY):
    return [(item.plan.start_ms - MARCH) // unit_ms for item in measurements]


def from_files(times_ms, now_ms=NEVER_MS, **keys):
    queries = [query(**exact(10, **keys))]
    engine = Engine(queries, in_order=False)
    engine.add(batch(range(len(times_ms)), times_ms))
    return list(engine.close_all(now_ms))


def headings(measurements):
    """All that a release shows beside its noisy sums."""
    return [
        (item.plan.query, item.plan.start_ms, item.as_of_ms, item.flags, item.plan.allowance)
        for item in measurements
    ]


@pytest.mark.parametrize("budget", [None, YEARLY])
def test_one_record_changes_neither_which_releases_there_are_nor_their_order(
    tmp_path_factory, budget
):
    own = {} if budget else {"epsilon": 1}
    fixed = {"start": "2026-03-04", "end": "2026-03-06"}
    queries = [
        drawing("daily", "1d", statistics=["distinct_users", "growth"], **own),
        drawing("weekly", "1w", **own),
        drawing("rolling", "3d", slide="1d", **own),
        drawing("campaign", fixed, **own),
    ]
    queries = [item | {"expected_users": 100, "sketches": {"resize": False}} for item in queries]

    def run(*times_ms):
        life = Life(tmp_path_factory.mktemp("state"), queries, budget=budget)
        life.commit = lambda: None
        released = life.feed([1] * len(times_ms), [MARCH + time for time in times_ms])
        return headings(released + life.finalize())

    without = run(0, 9 * DAY + 2 * HOUR)

    @settings(max_examples=12)
    @given(st.integers(DAY, 9 * DAY - 1))
    def check(time_ms):
        assert run(0, time_ms, 9 * DAY + 2 * HOUR) == without

    check()
    assert sum(name == "daily" for name, *_ in without) == 10
    assert sum(name == "campaign" for name, *_ in without) == 1


def test_an_empty_window_has_the_noise_of_any_other():
    def sums(times_ms, seed):
        keys = {"epsilon": 1, "expected_users": 50, "statistics": ["distinct_users"]}
        engine = Engine([query(window="1d", where={"f": "x"}, **keys)], entropy=seeded(seed))
        engine.add(batch([1] * len(times_ms), times_ms, f=["y"] * len(times_ms)))
        return list(engine.close_all())[1].sums[0].values[0]

    empty = [sums(days(0, 2), seed) for seed in range(100)]
    blank = [sums(days(0, 1, 2), 1000 + seed) for seed in range(100)]

    assert abs(np.mean(empty) - np.mean(blank)) < 0.5 * np.std(blank)
    assert np.std(empty) == pytest.approx(np.std(blank), rel=0.4)


@pytest.mark.parametrize(
    ("window", "silent_ms", "windows"),
    [
        ("1d", 101 * DAY, 102),
        ("1d", 102 * DAY, 2),
        ("1d", 5 * 365 * DAY, 2),
        ("1m", 1001 * 60_000, 1002),
        ("1m", 1002 * 60_000, 2),
        ("1mo", 393 * DAY, 14),
        ("1mo", 424 * DAY, 2),
    ],
)
def test_a_stray_old_time_brings_a_bounded_number_of_windows(window, silent_ms, windows):
    assert len(from_files([MARCH - silent_ms, MARCH], window=window)) == windows


def test_a_stray_first_record_leaves_later_silences_to_be_released():
    stream = stream_of(A, grace="2d")

    released = feed(stream, {A: chunk([1, 2, 3], days(-2000, 0, 3))}) + stream.release(NOW)

    assert starts(released) == [-2000, 0, 1, 2, 3]


def test_no_window_that_has_not_begun_is_released_for_a_fast_clock():
    assert starts(from_files(days(0, 9), now_ms=MARCH + 2 * DAY + HOUR)) == [0, 1, 2, 9]


def test_a_silence_that_the_clock_passed_is_released_when_records_come_again(tmp_path, monkeypatch):
    observer = Observer(monkeypatch)
    deployment = Deployment(tmp_path, [drawing("q", "1d")], YEARLY, observer).live(2, DAY)
    worker = deployment.workers[0]
    deployment.now_ms += 40 * DAY
    worker.stream.follow_clock(worker.partition, deployment.now_ms)
    deployment.work(0)
    assert starts(deployment.measurements) == [1, 2]

    deployment.live(3, DAY)

    assert starts(deployment.measurements) == list(range(1, 44))
    assert deployment.notices == []
    assert observer.worst_share() <= 1


def test_a_restart_in_the_middle_of_a_silence_skips_and_repeats_nothing(tmp_path):
    life = Life(tmp_path, [exact(10)])
    life.feed([1], MARCH)
    life.stream.follow_clock(PARTITION, MARCH + 25 * DAY)
    released = life.stream.release()
    life.stream.engine.add(batch([2], MARCH + 25 * DAY))
    released += life.stream.release()
    assert life.stream.due
    life.commit()

    again = Life(tmp_path, [exact(10)])

    assert starts(released + again.stream.release() + again.finalize()) == list(range(26))


def test_time_that_was_not_read_is_not_released_as_empty(tmp_path):
    """Between a backfill and the topic's first record, and while a query was removed."""
    life = Life(tmp_path, [exact(10)])
    life.stream.engine.ledger.forfeit("q", MARCH - 9 * DAY)
    released = life.feed([1, 1], days(0, 1))
    life.commit()
    without = Life(tmp_path, [exact(10, name="other")])
    released += without.feed([1] * 5, days(2, 3, 4, 5, 6))
    without.commit()

    again = Life(tmp_path, [exact(10)])
    released += again.feed([1], days(9)) + again.finalize()

    assert starts(item for item in released if item.plan.query == "q") == [0, 1, 7, 8, 9]


def test_a_window_whose_records_were_turned_away_does_not_pass_for_empty(tmp_path):
    life = Life(tmp_path, [drawing("q", "1d", grace="0s")], budget=YEARLY)
    life.feed([1], MARCH)
    life.stream.engine.add(batch(range(500), MARCH + 2 * DAY), MARCH)
    life.commit()

    released = Life(tmp_path, life.config.queries, budget=YEARLY).feed([1], days(4))

    assert [item.flags for item in released] == [(), (), ("uncounted",), ()]


def test_nor_does_one_whose_records_all_came_late():
    stream = stream_of(A)
    feed(stream, {A: chunk([1], days(0))})
    stream.follow_clock(A, MARCH + 3 * DAY)
    feed(stream, {})

    released = feed(stream, {A: chunk([2, 3], days(1, 3), 1)})

    assert [item.flags for item in released] == [("partial",), ()]


def test_nor_do_those_of_a_query_that_comes_back_after_a_loss_of_state(tmp_path):
    life = Life(tmp_path / "first", [exact(10)])
    life.feed([1], MARCH)
    life.finalize()
    life.commit()
    without = Life(tmp_path / "first", [exact(10, name="other")], life.kafka)
    without.feed([1] * 4, days(1, 2, 3, 4))
    without.commit()

    fresh = Life(tmp_path / "second", [exact(10)], life.kafka, on_missing="start_fresh")

    assert starts(fresh.feed([1], days(4)) + fresh.finalize()) == [4]


def test_the_silence_after_a_topics_stray_first_record_is_flagged(tmp_path):
    life = Life(tmp_path, [exact(100)])
    offer(life.stream, PARTITION, chunk([1] * 81, days(-20, *[0] * 40, *[2] * 40)), NOW)
    life.stream.advance((), Tally())
    life.stream.drop_held()
    life.commit()

    again = Life(tmp_path, [exact(100)])
    released = again.feed([1] * 80, days(*[0] * 40, *[2] * 40))

    assert starts(released) == list(range(-20, 2))
    assert [item.flags for item in released[1:]] == [("partial",)] * 19 + [(), ()]


def test_so_is_that_of_a_shard(tmp_path):
    cluster = Cluster(tmp_path, 2)
    worker = cluster.worker([counting(expected_users=100)])
    first, second = (next(user for user in range(99) if home(user, 2) == n) for n in (0, 1))
    worker.send([first] * 41, days(-5, *[0] * 40)).send([second] * 41, days(-2, *[0] * 40))

    worker.send([first, second], MARCH + 2 * DAY).finalize()

    flagged = [item for item in cluster.merge() if item.flags]
    assert starts(flagged) == [-5, -4, -3, -2, -1]


def test_so_are_those_beside_the_strays_of_files():
    config = {"events": {"user": "user", "time": "time"}, "queries": [exact(100, epsilon=9)]}
    times = days(-3, *[0] * 40, *[2] * 40, 5.99)

    releases = panstream.run_config(config, pa.table({"user": [1] * len(times), "time": times}))

    partial = ["partial" in item.flags for item in releases]
    assert partial == [True, True, True, False, False, True, True, True, True]


def test_deleted_windows_show_the_loss_however_long_it_lasted():
    engine = Engine([query(**exact(10))])
    engine.coverage.note_gap(Gap("data_loss", MARCH + 1200 * DAY, deleted_from_ms=MARCH))
    assert list(engine.close_all()) == []
    engine.coverage.note_watermark(MARCH + 9000 * DAY)

    released = list(engine.close_all())

    assert starts(released) == list(range(200, 1200))
    assert {item.flags for item in released} == {("data_loss",)}


def test_the_users_after_a_silence_find_tables_of_their_size():
    keys = {"epsilon": 4, "expected_users": 20_000, "statistics": ["distinct_users"]}
    engine = Engine([query(window="1d", grace="0s", **keys)], entropy=seeded(0))
    users = np.random.default_rng(0).integers(2**63, size=20_000)
    engine.add(batch(users, MARCH))
    engine.coverage.extend(MARCH + 8 * DAY)
    assert len(engine.release_due(MARCH + 8 * DAY)) == 8

    engine.add(batch(users, MARCH + 8 * DAY))

    assert users_in(next(engine.close_all())) == pytest.approx(20_000, rel=0.05)


def test_steps_of_events_go_on_through_a_silence():
    keys = {"unit": "event", "window": "1d", "publish_every": "12h", "epsilon": 100}
    engine = Engine([QueryConfig.model_validate({"name": "q"} | keys)])
    engine.add(batch([1, 2], days(0, 2)))

    counts = [make_release(item).events.noisy_count for item in engine.close_all()]

    assert counts == [1, 0, 0, 0, 1, 0]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_silence_between_two_shards_records_is_released(tmp_path, order):
    cluster = Cluster(tmp_path, 2)
    worker = cluster.worker([counting(expected_users=100, publish_every="12h")])
    for shard in order:
        user = next(user for user in range(99) if home(user, 2) == shard)
        worker.send([user], MARCH + 4 * shard * DAY)

    worker.finalize()

    finals = [item for item in cluster.merge() if item.final]
    assert starts(finals) == [0, 1, 2, 3, 4]
    assert {item.flags for item in finals} == {()}


def test_the_merger_learns_no_size_from_a_window_that_was_empty_in_every_shard(tmp_path):
    cluster = Cluster(tmp_path, 2)
    worker = cluster.worker([counting(expected_users=100)])
    worker.send(range(20), MARCH).send([1], MARCH + DAY).send(range(20), MARCH + 3 * DAY).finalize()
    for offset, (record, plans_id) in enumerate(cluster.topic):
        cluster.gathering.take(from_record(record, plans_id), offset)

    empty = [cluster.gathering.was_empty["q"] for _ in cluster.gathering.release(())]

    assert empty == [False, False, True, False]


def test_the_merger_gives_each_window_of_a_silence_its_growth(tmp_path):
    cluster = Cluster(tmp_path, 2)
    growth = {"statistics": ["distinct_users", "growth"], "interim_statistics": ["distinct_users"]}
    worker = cluster.worker([counting(expected_users=100, **growth)])
    worker.send(range(50), MARCH).send(range(50), MARCH + 3 * DAY).finalize()

    releases = list(releases_of(cluster.merge(), worker.config, Counts()))

    assert [item.growth and round(item.growth.lost.value, -1) for item in releases] == [
        None,
        50,
        0,
        0,
    ]
