"""Seeded schedules of crashes, replays, config edits, intrusions and lost state, on the real core.

Every event has a user of its own, and cells have next to no noise, so a final release's sums say
exactly how many events were counted once and how many more often.
"""

import contextlib
import itertools
import os
import shutil
from collections import defaultdict
from random import Random

import msgspec
import pytest

from panstream.core import prices as mechanism
from panstream.core.epsilon import to_nanos
from panstream.errors import PanstreamError
from panstream.state import disk, recovery
from panstream.state.snapshot import Outbox
from panstream.state.store import Store
from tests.support.core import HOUR, MARCH, chunk, exact, seed_count
from tests.support.saved import Life

SCHEDULES = seed_count(300, 2000)
EVENTS = 30


class CrashError(Exception):
    pass


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """A crash here is an exception, so nothing need reach the disk."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(autouse=True)
def no_release_noise(monkeypatch):
    """Even at these epsilons, one sum of so many would be off by one."""
    monkeypatch.setattr(mechanism, "two_sided_geometric", lambda *_: 0)


class Schedule:
    def __init__(self, seed, folder, monkeypatch):
        self.random, self.monkeypatch = Random(seed), monkeypatch
        self.folder, self.backup = folder / "state", folder / "backup"
        self.times = sorted(MARCH + self.random.randrange(72) * HOUR for _ in range(EVENTS))
        self.kafka, self.committed, self.published = [], 0, []
        self.lost_state = self.dropped_query = False
        self.lengths = set()
        self.edit()

    def query(self, name):
        window = self.random.choice(["1d", "1d", "12h", "2d"])
        rolls = self.random.random() < 0.25
        self.lengths.add({"12h": 12, "1d": 24, "2d": 48}[window] * HOUR)
        return exact(
            EVENTS,
            name=name,
            window=window,
            slide="12h" if rolls else None,
            epsilon=self.random.choice([100, 100, 90]),
            publish_every=None if rolls else self.random.choice([None, "8h"]),
            statistics=["incidence"],
            interim_statistics=["incidence"],
            max_count=2,
            crop=2,
            sketches={"primes": [23]},
        )

    def edit(self):
        self.queries = [self.query("q" if self.random.random() < 0.85 else "other")]
        self.dropped_query |= self.queries[0]["name"] != "q"
        self.restart()

    def restart(self):
        try:
            self.life = Life(self.folder, self.queries, self.kafka)
        except PanstreamError:
            assert self.lost_state, "good state was refused"
            self.life = Life(self.folder, self.queries, self.kafka, on_missing="start_fresh")
            for progress in self.life.stream.progress.values():
                progress.offset = self.random.choice([0, self.committed])  # 0: offsets were reset
        self.unsent = list(self.life.outbox.measurements)

    def read(self):
        first = self.life.offset
        last = min(first + self.random.randint(1, 12), EVENTS)
        if first < last:
            self.unsent += self.life.offer(chunk(range(first, last), self.times[first:last], first))

    def commit(self):
        """The daemon's order: disk, then Kafka, then the sinks."""
        self.life.stream.engine.honour(self.life.store.announcements())
        self.life.commit(Outbox(tuple(self.unsent)))
        self.committed = self.life.offset
        self.published += self.unsent
        self.unsent = []

    def crash_in_a_commit(self):
        steps, fatal = itertools.count(), self.random.randrange(12)

        def fallible(real):
            def step(*arguments):
                if next(steps) == fatal:
                    raise CrashError
                return real(*arguments)

            return step

        with self.monkeypatch.context() as patch:
            patch.setattr(disk, "write_all", fallible(disk.write_all))
            patch.setattr(disk, "sync", fallible(disk.sync))
            with contextlib.suppress(CrashError):
                self.commit()
        self.restart()

    def intrude(self):
        self.life.store.announce()

    def back_up(self):
        shutil.rmtree(self.backup, ignore_errors=True)
        shutil.copytree(self.folder, self.backup)

    def lose_state(self):
        self.lost_state = True
        if self.random.random() < 0.3:
            self.life.store.key_path.unlink(missing_ok=True)
        else:
            shutil.rmtree(self.folder)
            if self.backup.exists():
                shutil.copytree(self.backup, self.folder)
        self.restart()

    def run(self):
        weights = {
            self.read: 12,
            self.commit: 7,
            self.restart: 2,
            self.crash_in_a_commit: 3,
            self.edit: 2,
            self.intrude: 1,
            self.back_up: 2,
            self.lose_state: 1,
        }
        for action in self.random.choices(list(weights), list(weights.values()), k=12):
            action()
        while self.life.offset < EVENTS:
            self.read()
        self.unsent += self.life.finalize()
        self.commit()

    def check(self):
        contents, windows = defaultdict(set), defaultdict(dict)
        for item in self.published:
            contents[item.id].add(msgspec.json.encode(item))
            plan = item.plan
            windows[plan.query, plan.start_ms, plan.next_ms][item.id] = item
        assert all(len(texts) == 1 for texts in contents.values()), "an id has two contents"
        for one, other in itertools.pairwise(sorted(windows)):
            assert one[0] != other[0] or one[2] <= other[1], "stretches overlap"

        counted = 0
        for (name, start, next_start), by_id in windows.items():
            releases = sorted(by_id.values(), key=lambda item: item.sequence)
            assert len({item.sequence for item in releases}) == len(releases), "a number was reused"
            assert not any(item.final for item in releases[:-1]), "a window was released twice"
            spent = sum(item.sums[0].epsilon_nanos for item in releases)
            last = releases[-1]
            end = last.plan.end_ms  # a window that lost its state goes on as it is now defined
            assert spent + last.plan.layout.state_nanos <= to_nanos(last.plan.epsilon), "overspent"
            if last.final:
                _, once, *more = last.sums[0].values
                truth = sum(start <= time < end for time in self.times)
                flagged = {"partial", "data_loss"} & set(last.flags)
                assert not any(more), "an event was doubled"
                assert once <= truth if flagged else once == truth, "a silent wrong number"
                excused = self.lost_state or self.dropped_query or next_start < end
                excused |= 10 * (self.times[0] - start) > end - start
                # An edit has left it only the end of a longer window.
                excused |= any(end - start < ms and end % ms == 0 for ms in self.lengths)
                assert not flagged or excused, "a needless flag"
                counted += (name == "q") * sum(start <= time < next_start for time in self.times)
        assert counted == EVENTS or self.lost_state or self.dropped_query, "an event was lost"


def simulate(seeds, tmp_path, monkeypatch):
    for seed in seeds:
        schedule = Schedule(seed, tmp_path / "run", monkeypatch)
        try:
            schedule.run()
            schedule.check()
        except Exception as error:
            error.add_note(f"in schedule {seed}")
            raise
        finally:
            shutil.rmtree(tmp_path / "run")


@pytest.mark.slow
def test_the_invariants_hold_in_every_schedule(tmp_path, monkeypatch):
    simulate(range(SCHEDULES), tmp_path, monkeypatch)


def forget_the_offsets(monkeypatch):
    real = recovery.Stream
    monkeypatch.setattr(recovery, "Stream", lambda engine, *_, **__: real(engine))


def trust_a_backup(monkeypatch):
    monkeypatch.setattr(recovery, "_staleness", lambda *_: None)


def hide_a_loss(monkeypatch):
    real = recovery.Gap
    monkeypatch.setattr(recovery, "Gap", lambda flag, *_: real(flag, 0))


def write_over_the_live_checkpoint(monkeypatch):
    monkeypatch.setattr(Store, "_checkpoint", lambda self, _: self.folder / "checkpoint")


@pytest.mark.parametrize(
    "plant", [forget_the_offsets, trust_a_backup, hide_a_loss, write_over_the_live_checkpoint]
)
def test_a_planted_bug_breaks_an_invariant(tmp_path, monkeypatch, plant):
    plant(monkeypatch)

    with pytest.raises(AssertionError, match="in schedule"):
        simulate(range(SCHEDULES), tmp_path, monkeypatch)
