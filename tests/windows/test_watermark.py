"""No small share of wrong clocks moves a watermark, and every final release is right or flagged."""

from random import Random

import numpy as np
import pytest

from panstream.config.budget import BudgetConfig
from panstream.windows import stream as stream_module
from panstream.windows import watermark
from panstream.windows.batch import Reason, Tally
from panstream.windows.completeness.records import marked
from panstream.windows.engine import Engine
from panstream.windows.partitions import Partition, Progress
from panstream.windows.stream import Stream
from tests.support.core import (
    DAY,
    HOUR,
    MARCH,
    chunk,
    drawing,
    exact,
    offer,
    query,
    seeded,
    users_in,
)

A, B = Partition("t", 0), Partition("t", 1)
NOW, MINUTE = MARCH + 100 * DAY, 60_000
BUDGET = BudgetConfig(epsilon=1e6, period="1y")


class Reading:
    """Reads logs as the daemon does. A log is its users, their times, and Kafka's times."""

    def __init__(self, *partitions, budgeted=False, size=3000, **settings):
        config = drawing(size, **settings) if budgeted else query(**exact(size, **settings))
        self.engine = Engine([config], entropy=seeded(0), budget=BUDGET if budgeted else None)
        self.stream = Stream(self.engine, [Progress(partition, 0) for partition in partitions])
        self.stream.read(partitions)
        self.tally, self.released, self.most_tables = Tally(), [], 0
        self.positions = dict.fromkeys(partitions, 0)

    def read(self, logs, fetch=500, settled_ms=NOW):
        stream = self.stream
        while True:
            for partition, (users, times, written) in logs.items():
                first = self.positions[partition]
                if partition not in stream.waiting and first < len(users):
                    rows = slice(first, first + fetch)
                    records = chunk(users[rows], times[rows], first, written[rows])
                    offer(stream, partition, records, NOW, self.tally)
                    self.positions[partition] = min(first + fetch, len(users))
            unread = [part for part, log in logs.items() if self.positions[part] < len(log[0])]
            before = (self.tally.records, len(self.released), stream.watermark_ms)
            stream.advance(unread, self.tally, unread, settled_ms)
            tables = len(self.engine.windows) + len(self.engine.opener.unerased)
            self.most_tables = max(self.most_tables, tables)
            self.released += stream.release()
            if stream.awaits_erasure:
                self.engine.opener.unerased.clear()
                self.positions |= {p: stream.progress[p].offset for p in stream.drop_held()}
                continue
            after = (self.tally.records, len(self.released), stream.watermark_ms)
            if before == after and not set(unread) - stream.waiting:
                return self

    def finals(self):
        return [*self.released, *self.stream.release(NOW)]


def backlog(fast):
    """24 windows of five minutes with 3,000 users each. The rows `fast` are 20 minutes ahead."""
    times = MARCH + np.arange(72_000) * 100
    times[fast] += 20 * MINUTE
    return np.arange(72_000) % 3000, times, times


FAST = {
    "scattered": np.arange(100, 72_000, 200),
    "in one burst": np.arange(5000, 5360),
    "one": np.array([2990]),
    "the first": np.array([0]),
}


@pytest.mark.parametrize("budgeted", [False, True])
@pytest.mark.parametrize("fast", FAST)
def test_fast_clocks_do_not_spoil_a_backlog(fast, budgeted):
    reading = Reading(A, budgeted=budgeted, window="5m", grace="10s").read({A: backlog(FAST[fast])})

    found = [users_in(item) for item in reading.finals()[:24]]
    assert reading.tally.rejected[Reason.LATE] == 0
    assert reading.tally.rejected[Reason.FUTURE] == budgeted * FAST[fast].size
    assert len(found) == 24
    assert sum(found) >= 72_000 - FAST[fast].size - 100
    assert not budgeted or reading.most_tables <= 2


def test_that_check_catches_a_watermark_that_believes_any_record(monkeypatch):
    monkeypatch.setattr(watermark, "SURE", 1)

    reading = Reading(A, window="5m", grace="10s").read({A: backlog(FAST["scattered"])})

    assert reading.tally.rejected[Reason.LATE] > 60_000


def log_of(*times):
    return np.arange(len(times)), np.array(times), np.array(times)


def test_a_lone_record_at_the_end_closes_a_window_only_once_it_has_stood():
    log = log_of(MARCH, MARCH + HOUR, MARCH + DAY)
    reading = Reading(A).read({A: log}, settled_ms=NOW - 1)
    assert (reading.released, reading.tally.records) == ([], 2)

    assert list(map(users_in, reading.read({A: log}, settled_ms=NOW).released)) == [2]


def test_a_stray_at_the_end_is_outvoted_by_what_comes_next():
    times = [MARCH, MARCH + 9 * DAY, MARCH + HOUR, MARCH + 2 * HOUR]
    reading = Reading(A, budgeted=True).read({A: log_of(*times[:2])}, settled_ms=NOW - 1)

    reading.read({A: log_of(*times)})

    assert (reading.released, reading.tally.rejected) == ([], {Reason.FUTURE: 1})
    assert list(map(users_in, reading.finals())) == [3]


def test_live_traffic_closes_a_window_with_no_wait():
    log = log_of(NOW - 2000, NOW - 1000, NOW)

    assert len(Reading(A).read({A: log}, settled_ms=NOW - 5000).released) == 1


def test_one_users_times_open_no_more_tables_at_a_first_start():
    days = np.random.default_rng(0).permutation(100) * DAY - 50 * DAY
    times = np.repeat(MARCH, 3000)
    times[1000:2000:10] += days

    reading = Reading(A, B, budgeted=True, grace="1h").read({A: log_of(*times)})

    assert reading.most_tables <= 2


def test_a_late_batch_marks_its_window():
    times = [*[MARCH] * 78, *[MARCH + 3 * DAY] * 1200, *[MARCH + HOUR] * 22]

    reading = Reading(A).read({A: log_of(*times)})

    assert marked([reading.engine.coverage.records]) == {("q", MARCH): 22 / (80 + 22)}


@pytest.mark.parametrize("budgeted", [False, True])
def test_deleted_windows_are_flagged_though_the_next_record_has_a_slow_clock(budgeted):
    days = np.repeat(np.arange(8), 600)
    times = MARCH + days * DAY + np.arange(days.size) % 600 * MINUTE
    times[3300] = MARCH
    log = (np.arange(days.size) % 600, times, times)
    reading = Reading(A, budgeted=budgeted).read({A: tuple(column[:900] for column in log)})
    progress = reading.stream.progress[A]
    progress.offset = reading.positions[A] = 3300
    progress.gap_flag = "data_loss"

    finals = reading.read({A: log}).finals()

    assert [item.plan.start_ms for item in finals] == [MARCH + day * DAY for day in range(8)]
    assert [bool(item.flags) for item in finals] == [False, *[True] * 5, False, False]


def wrong_and_unflagged(seed):
    """Six days on two partitions, with wrong clocks, lost records and stalls."""
    random, generator = Random(seed), np.random.default_rng(seed)
    reading, logs = Reading(A, B, budgeted=random.random() < 0.5, size=1500, grace="1h"), {}
    for partition in (A, B):
        times = MARCH + np.sort(generator.integers(6 * DAY, size=4500))
        odd = generator.random(times.size) < random.choice([0, 0.005])
        times[odd] += generator.integers(-3 * DAY, 3 * DAY, odd.sum())
        logs[partition] = (np.arange(times.size) * 2 % 1500 + partition.partition, times, times)
    ends = dict.fromkeys(logs, 0)
    while min(ends.values()) < 4500:
        partition = random.choice([A, B])
        reading.positions |= {
            p: reading.stream.progress[p].offset for p in reading.stream.drop_held()
        }
        progress = reading.stream.progress[partition]
        if random.random() < 0.1 and 0 < progress.offset < 3000:
            progress.offset = reading.positions[partition] = progress.offset + random.randint(
                1, 1200
            )
            progress.gap_flag = "data_loss"
        ends[partition] = max(ends[partition], progress.offset) + random.randint(1, 900)
        cut = {part: tuple(column[: ends[part]] for column in log) for part, log in logs.items()}
        reading.read(cut, fetch=random.randint(1, 800) + 50, settled_ms=NOW - 1)
    finals, late = reading.read(logs).finals(), marked([reading.engine.coverage.records])

    users, times, _ = map(np.concatenate, zip(*logs.values(), strict=True))
    released = {item.plan.start_ms: item for item in finals}
    for start_ms in range(MARCH, MARCH + 6 * DAY, DAY):
        truth = np.unique(users[(times >= start_ms) & (times < start_ms + DAY)]).size
        item = released.get(start_ms)
        excused = item and (item.flags or ("q", start_ms) in late)
        if not excused and not (item and abs(users_in(item) - truth) <= 0.02 * truth):
            yield seed, start_ms, truth, item and users_in(item)


@pytest.mark.slow
def test_every_final_release_is_right_or_flagged():
    assert [fault for seed in range(40) for fault in wrong_and_unflagged(seed)] == []


def test_that_check_catches_a_gap_that_is_forgotten(monkeypatch):
    monkeypatch.setattr(stream_module.Stream, "_settle_gap", lambda *_, **__: None)

    assert any(fault for seed in range(60) for fault in wrong_and_unflagged(seed))
