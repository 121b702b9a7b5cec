from collections import defaultdict
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from panstream.clock import MIN_MS
from panstream.windows.batch import Reason, Tally
from panstream.windows.engine import Engine
from panstream.windows.partitions import Chunk, Partition, Progress, Run, Turn
from panstream.windows.stream import Stream
from tests.support.core import DAY, HOUR, MARCH, batch, chunk, exact, offer, query, seeded, users_in

A, B = Partition("t", 0), Partition("t", 1)
NOW = MARCH + 100 * DAY


def stream_of(*partitions, others=(), kind=Stream, **settings):
    engine = Engine([query(**exact(**settings)), *others], entropy=seeded(0))
    stream = kind(engine, [Progress(partition, 0) for partition in partitions])
    stream.read(partitions)
    return stream


def feed(stream, chunks, behind=(), now_ms=NOW, tally=None):
    tally, released = tally or Tally(), []
    for partition, item in chunks.items():
        offer(stream, partition, item, now_ms, tally)
    stream.advance(behind, tally)
    while stream.due:
        released += stream.release()
        stream.advance(behind, tally)
    return released


def days(*numbers):
    return [MARCH + int(number * DAY) for number in numbers]


def test_a_window_closes_only_when_every_partition_has_passed_it():
    stream = stream_of(A, B)

    assert feed(stream, {A: chunk([1, 2], days(0, 1.5))}) == []
    assert feed(stream, {B: chunk([3], days(0.9))}) == []
    assert list(map(users_in, feed(stream, {B: chunk([4], days(1), 1)}))) == [2]


def test_an_idle_partition_follows_the_clock_and_never_retreats():
    stream = stream_of(A, B)
    feed(stream, {A: chunk([1, 2], days(0, 1))})

    stream.follow_clock(B, NOW)
    assert len(feed(stream, {B: chunk([3], days(1))})) == 1

    assert stream.progress[B].watermark_ms == NOW


def test_a_stalled_partition_holds_the_others_two_windows_ahead():
    stream = stream_of(A, B)
    feed(stream, {B: chunk([1], days(0))})

    feed(stream, {A: chunk(range(10), days(*range(10)))})

    assert len(stream.engine.windows) == 3
    assert stream.drop_held() == {A}
    assert stream.progress[A].offset == 3


def test_a_future_event_is_rejected_and_closes_nothing():
    stream, tally = stream_of(A), Tally()

    released = feed(stream, {A: chunk([1, 2], days(0, 9000))}, now_ms=MARCH + HOUR, tally=tally)

    assert (released, tally.rejected) == ([], {Reason.FUTURE: 1})
    assert stream.watermark_ms == MARCH


def test_the_records_own_time_caps_the_watermark_and_how_far_ahead_windows_open():
    stream, tally = stream_of(A), Tally()

    released = feed(
        stream, {A: chunk([1, 2, 3], days(0, 2, 50), record_times_ms=MARCH)}, tally=tally
    )

    assert (released, stream.watermark_ms) == ([], MARCH)
    assert (len(stream.engine.windows), tally.rejected) == (2, {Reason.FUTURE: 1})


def test_late_records_do_not_keep_a_partition_from_going_idle():
    stream = stream_of(A)
    feed(stream, {A: chunk([1], days(5))})
    assert stream.take_active() == {A}

    feed(stream, {A: chunk([2], days(0), 1)})

    assert stream.take_active() == set()


@pytest.mark.parametrize("window", ["1mo", {"start": "2026-04-01", "end": "2026-05-01"}])
def test_records_that_one_query_still_wants_do_keep_it_active(window):
    stream = stream_of(A, others=[query(**exact(name="other", window=window))])
    feed(stream, {A: chunk([1], days(5))})
    stream.take_active()

    feed(stream, {A: chunk([2], days(0), 1)})

    assert stream.take_active() == {A}


def test_a_finished_partition_flags_its_gap_before_any_window_closes():
    stream = stream_of(A, B)
    stream.progress[B].gap_flag = "data_loss"

    stream.finish([B], NOW)

    assert [item.flags for item in feed(stream, {A: chunk([1, 2], days(0, 1))})] == [("data_loss",)]


def test_a_due_window_waits_for_a_partition_that_has_just_joined():
    stream = stream_of(A)
    offer(stream, A, chunk([1, 2], days(0, 1)), NOW)
    stream.advance((), Tally())
    assert stream.due

    stream.progress[B] = Progress(B, 0)
    stream.read([A, B])

    assert not stream.due
    assert list(map(users_in, feed(stream, {B: chunk([3, 4], days(0.5, 1))}))) == [2]


def test_skipped_records_flag_every_window_up_to_the_next_records_kafka_time():
    stream = stream_of(A)
    feed(stream, {A: chunk([1], days(0))})
    stream.progress[A].gap_flag = "data_loss"
    written = days(1.5, 1.6, 2.5, 3)

    released = feed(stream, {A: chunk([2, 3, 4, 5], days(0, 1.6, 2.5, 3), 50, written)})

    assert [item.flags for item in released] == [("data_loss",), ("data_loss",), ()]


HOURS = st.lists(st.integers(0, 150), min_size=1, max_size=25).map(sorted)


@given(HOURS, HOURS, st.integers().map(Random))
def test_a_backfill_gives_the_same_releases_however_it_is_fetched(hours_a, hours_b, random):
    stream, tally, released = stream_of(A, B, publish_every="6h"), Tally(), []
    logs = {A: hours_a, B: hours_b}
    while behind := [part for part, log in logs.items() if stream.progress[part].offset < len(log)]:
        stream.read(behind)
        partition, chunks = random.choice(behind), {}
        if partition not in stream.held:
            first = stream.progress[partition].offset
            hours = logs[partition][first : first + random.randint(1, 30)]
            ids = [100 * partition.partition + first + row for row in range(len(hours))]
            chunks[partition] = chunk(ids, [MARCH + hour * HOUR for hour in hours], first)
        released += feed(stream, chunks, behind, tally=tally)
        assert len(stream.engine.windows) <= 2
        if random.random() < 0.2:
            stream.drop_held()
    released += stream.release(NOW)

    times = [MARCH + hour * HOUR for hour in hours_a + hours_b]
    assert (tally.records, tally.rejected) == (len(times), {})
    assert sum(item.final for item in released) == max(times) // DAY - min(times) // DAY + 1
    for item in released:
        assert users_in(item) == sum(item.plan.start_ms <= time < item.as_of_ms for time in times)


def wrapped(records, first_offset=0):
    """Each record is a list of events: a user and an hour."""
    users, hours = zip(*(event for record in records for event in record), strict=True)
    offsets = first_offset + np.repeat(np.arange(len(records)), list(map(len, records)))
    rows = batch(users, [MARCH + hour * HOUR for hour in hours])
    return Chunk(rows, offsets, np.full(offsets.size, NOW), first_offset + len(records))


def test_a_record_that_straddles_a_windows_end_is_counted_whole_before_it_closes():
    stream, tally = stream_of(A), Tally()
    feed(stream, {A: chunk([1], days(0))})
    offer(stream, A, wrapped([[(2, 30), (3, 23)], [(4, 31), (5, 32)]], 1), NOW, tally)

    stream.advance((), tally)

    assert (stream.progress[A].offset, tally.records, tally.rejected) == (2, 2, {})
    assert list(map(users_in, stream.release())) == [2]


RECORDS = st.lists(st.lists(st.integers(0, 100), min_size=1, max_size=4), min_size=1, max_size=12)


@given(RECORDS, RECORDS, st.integers().map(Random))
def test_a_checkpoint_at_any_moment_covers_whole_records(hours_a, hours_b, random):
    stream, tally, users = stream_of(A, B, publish_every="6h"), Tally(), iter(range(1000))
    logs = {
        partition: [[(next(users), hour) for hour in record] for record in sorted(hours)]
        for partition, hours in [(A, hours_a), (B, hours_b)]
    }
    released = []
    while behind := [part for part, log in logs.items() if stream.progress[part].offset < len(log)]:
        stream.read(behind)
        partition = random.choice(behind)
        if partition not in stream.held:
            first = stream.progress[partition].offset
            records = logs[partition][first : first + random.randint(1, 12)]
            offer(stream, partition, wrapped(records, first), NOW, tally)
        stream.advance(behind, tally)
        covered = [
            item for part, log in logs.items() for item in log[: stream.progress[part].offset]
        ]
        assert tally.records == sum(map(len, covered))
        if random.random() < 0.5:
            stream.drop_held()
        released += stream.release()
    released += stream.release(NOW)

    counted = sum(users_in(item) for item in released if item.final)
    assert counted + tally.rejected[Reason.LATE] == next(users)


class AlwaysQueues(Stream):
    """Queues every turn, partition by partition."""

    no_release_before_ms = MIN_MS


@pytest.mark.parametrize("seed", range(30))
def test_a_turn_counts_as_its_chunks_would(seed):
    """With late, early and rejected rows, and a second query that takes some of the late."""
    random, at_once = np.random.default_rng(seed), defaultdict(set)
    week = query(**exact(name="week", window="1w", statistics=["incidence"]))
    together, apart = streams = [
        stream_of(A, B, others=[week], kind=kind) for kind in (Stream, AlwaysQueues)
    ]
    tallies, released = [Tally(), Tally()], [[], []]
    for step in range(60):
        size = int(random.integers(1, 6))
        users = random.integers(1000, size=2 * size)
        jumps = random.choice([0, -2, -20, 1], 2 * size, p=[0.84, 0.07, 0.07, 0.02])
        times_ms = MARCH + step * 3 * HOUR + jumps * DAY
        offsets, rejected = np.tile(10 * step + np.arange(size), 2), random.random(2 * size) < 0.1
        runs = [Run(A, 0, size, 10 * step + 9), Run(B, size, 2 * size, 10 * step + 8)]
        for stream, tally, found in zip(streams, tallies, released, strict=True):
            rows = Chunk(batch(users, times_ms), offsets, times_ms.copy(), 0)
            rows.batch.reasons[rejected] = Reason.MALFORMED
            stream.offer_turn(Turn(rows, np.arange(2 * size), runs), tally, NOW)
            at_once[stream].add(not stream.held)
            found += feed(stream, {}, tally=tally)

        assert (together.progress, tallies[0]) == (apart.progress, tallies[1])
        assert together.take_active() == apart.take_active()

    counts = [[round(users_in(m)) for m in found if m.plan.query == "q"] for found in released]
    assert counts[0] == counts[1]
    assert at_once == {together: {False, True}, apart: {False}}


def test_a_backlog_that_comes_slower_than_checkpoints_is_counted_in_the_end():
    stream, tally, counted = stream_of(A), Tally(), []
    for _ in range(3):
        offer(stream, A, chunk(range(100), MARCH), NOW, tally)
        stream.advance([A], tally, unread=[A])
        counted.append(tally.records)
        stream.drop_held()

    assert counted == [0, 0, 100]
