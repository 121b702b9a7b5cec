"""One state folder that is fed from files and from a topic, as the commands do it, in process."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from panstream.config.model import DaemonConfig
from panstream.core.names import Role
from panstream.numerics.total import rough_total
from panstream.state.recovery import recover
from panstream.state.snapshot import Outbox, capture
from panstream.state.store import Store
from panstream.windows.batch import Reason, Tally
from panstream.windows.files.backfill import Backfill
from panstream.windows.files.overlaps import FileScan
from panstream.windows.partitions import Chunk, Partition, Progress
from panstream.windows.window import OpenUserWindow
from tests.support.core import DAY, MARCH, batch, offer, seeded

NOW = MARCH + 200 * DAY
# So large that a few missing users show, but the arcs and their limits are those of any budget.
AMPLE = {"epsilon": 1e6, "period": "12mo"}


class Log(NamedTuple):
    """Records, each with a user, its own time, when Kafka got it, and why it is rejected, or 0."""

    users: np.ndarray
    times: np.ndarray
    written: np.ndarray
    reasons: np.ndarray

    @classmethod
    def of(cls, times, written=None, first_user=0):
        """Each record has a user of its own."""
        times = np.array(times, np.int64)
        written = times.copy() if written is None else np.array(written, np.int64)
        return cls(first_user + np.arange(times.size), times, written, np.zeros(times.size, "u1"))

    @classmethod
    def even(cls, start_ms, end_ms, count, seed=0, first_user=0):
        times = np.sort(np.random.default_rng(seed).integers(start_ms, end_ms, count))
        return cls.of(times, first_user=first_user)

    def only(self, rows):
        return Log(*(column[rows] for column in self))

    def between(self, start_ms, end_ms):
        return self.only((self.times >= start_ms) & (self.times < end_ms))

    def arriving(self, start_ms, end_ms):
        return self.only((self.written >= start_ms) & (self.written < end_ms))

    def with_others(self, *others):
        """In the order in which they arrive."""
        log = Log(*map(np.concatenate, zip(self, *others, strict=True)))
        return log.only(np.argsort(log.written, kind="stable"))

    def batch(self):
        rows = batch(self.users, np.where(self.reasons == Reason.BAD_TIME, -1, self.times))
        rows.reasons[:] = self.reasons
        return rows


def query(window, users, **settings):
    sketches = {"guards": False, "cells_per_user": 20, "resize": False}
    keys = {"statistics": ["distinct_users"], "sketches": sketches}
    return {"name": window, "window": window, "expected_users": users} | keys | settings


class Site:
    """Every `backfill` and `read` is a process of its own, which starts from the checkpoint."""

    def __init__(self, folder, queries, budget=AMPLE, partitions=1, seed=0):
        self.folder, self.queries, self.budget = folder, queries, budget
        self.entropy, self.tally = seeded(seed), Tally()
        self.logs = {Partition("events", n): Log.of([]) for n in range(partitions)}
        self.measurements, self.notes = [], []
        self.on_commit = lambda: None

    def start(self):
        kafka = {"bootstrap_servers": "localhost", "topics": "events", "group_id": "g"}
        self.config = DaemonConfig.model_validate(
            {"kafka": kafka, "events": {"user": "user"}, "queries": self.queries}
            | {"state": {"dir": self.folder}}
            | ({"budget": self.budget} if self.budget else {})
        )
        self.store = Store(self.config.state)
        self.store.prepare()
        self.stream = recover(self.config, self.store, (), NOW, self.entropy).stream
        return self.stream

    def commit(self):
        self.store.commit(capture(self.stream, self.config.events.id_rules, Outbox()))
        self.on_commit()

    def backfill(self, files, *, finalize=False, now_ms=NOW):
        """`files` has a log for each name."""
        stream, scans = self.start(), []
        run = Backfill(self.config, stream, now_ms, self.entropy)
        for name, log in files.items():
            scans.append(FileScan(name, name, log.users.size, stream.engine.coverage.grain))
            scans[-1].note(log.batch())
        run.admit(scans)
        for scan, log in zip(scans, files.values(), strict=True):
            run.add(scan, log.batch())
        self.measurements += run.measure(finalize=finalize)
        self.notes += run.notes
        self.commit()
        return self

    def read(self, log, *, fetch=700, finalize=False, trimmed=False, idle_at_ms=None):
        """Produces the records, keyed by user, and reads the topic to its end.

        With `idle_at_ms`, the watermarks first follow the clock to that time.
        """
        for partition, known in self.logs.items():
            own = log.only(log.users % len(self.logs) == partition.partition)
            self.logs[partition] = Log(*map(np.concatenate, zip(known, own, strict=True)))
        stream = self.start()
        for partition in self.logs:
            first = Progress(partition, 0, gap_flag="partial" if trimmed else None)
            stream.progress.setdefault(partition, first)
        stream.read(self.logs)
        for partition in self.logs if idle_at_ms else ():
            stream.follow_clock(partition, idle_at_ms)
        positions, before = {part: item.offset for part, item in stream.progress.items()}, None
        while (state := self._turn(positions, fetch)) != before:
            before = state
            if finalize:
                ends = {part: own.users.size for part, own in self.logs.items()}
                stream.finish([p for p in ends if stream.progress[p].offset == ends[p]], NOW)
        if finalize:
            self.measurements += stream.release(NOW)
        self.notes += [item.text for item in stream.engine.opener.notices]
        stream.drop_held()
        self.commit()
        return self

    def _turn(self, positions, fetch):
        stream = self.stream
        for partition, log in self.logs.items():
            first, end = positions[partition], min(positions[partition] + fetch, log.users.size)
            if first < end and partition not in stream.waiting:
                part, offsets = log.only(slice(first, end)), np.arange(first, end)
                rows = Chunk(part.batch(), offsets, part.written, end)
                offer(stream, partition, rows, NOW, self.tally)
                positions[partition] = end
        unread = [part for part, log in self.logs.items() if positions[part] < log.users.size]
        stream.advance(unread, self.tally, unread, NOW)
        if stream.due:
            self.measurements += stream.release()
        if stream.awaits_erasure:
            positions |= {part: stream.progress[part].offset for part in stream.drop_held()}
            self.on_commit()
            stream.engine.opener.unerased.clear()
        marks = [(item.offset, item.watermark_ms) for item in stream.progress.values()]
        return dict(positions), marks, len(self.measurements), stream.due, stream.held

    def finals(self, name=None):
        """By the start of each window."""
        return {
            item.plan.start_ms: item
            for item in self.measurements
            if item.final and item.plan.query == (name or self.queries[0]["name"])
        }

    def users(self, name=None):
        return [rough_total(item).value for _, item in sorted(self.finals(name).items())]

    def flags(self, name=None):
        return [item.flags for _, item in sorted(self.finals(name).items())]


def watch_windows(monkeypatch):
    """For each query, the user of every event that reaches one of its windows from now on."""
    reached, real = defaultdict(list), OpenUserWindow.add

    def add(window, rows_of, rows):
        if window.plan.role is Role.MAIN:
            reached[window.plan.query].append(rows_of.numbers[rows].astype(np.int64))
        real(window, rows_of, rows)

    monkeypatch.setattr(OpenUserWindow, "add", add)
    return reached
